// The firmware's command interface, the HCA command register (HCR). Commands are polled to completion, so
// they need no EQ and no interrupt.
#pragma once

#include <functional>
#include <mutex>

#include "common/mellanox/error_state.h"
#include "common/mellanox/hcr/chip.h"
#include "pci/dma.h"

namespace rdmapmd::mellanox {

// The names are mlx4's, with TO_ERR_QP and TO_RST_QP for 2ERR_QP and 2RST_QP. mthca has other names for some:
// INIT_IB (INIT_PORT), CLOSE_IB (CLOSE_PORT), SET_IB (SET_PORT), WRITE_MGM (WRITE_MCG), RESIZE_CQ
// (MODIFY_CQ).
// clang-format off
#define RDMAPMD_MELLANOX_COMMANDS(X) \
  X(QUERY_DEV_CAP, 0x03) X(QUERY_FW, 0x04) X(INIT_HCA, 0x07) X(CLOSE_HCA, 0x08) X(INIT_PORT, 0x09) \
  X(CLOSE_PORT, 0x0a) X(SET_PORT, 0x0c) X(SW2HW_MPT, 0x0d) X(HW2SW_MPT, 0x0f) X(MAP_EQ, 0x12) X(SW2HW_EQ, 0x13) \
  X(HW2SW_EQ, 0x14) X(SW2HW_CQ, 0x16) X(HW2SW_CQ, 0x17) X(RST2INIT_QP, 0x19) X(INIT2RTR_QP, 0x1a) \
  X(RTR2RTS_QP, 0x1b) X(RTS2RTS_QP, 0x1c) X(SQERR2RTS_QP, 0x1d) X(TO_ERR_QP, 0x1e) X(RTS2SQD_QP, 0x1f) \
  X(SQD2RTS_QP, 0x20) X(TO_RST_QP, 0x21) X(QUERY_QP, 0x22) X(CONF_SPECIAL_QP, 0x23) X(WRITE_MCG, 0x26) \
  X(MGID_HASH, 0x27) X(MODIFY_CQ, 0x2c) X(INIT2INIT_QP, 0x2d) X(DIAG_RPRT, 0x30) X(MOD_STAT_CFG, 0x34) \
  X(SW2HW_SRQ, 0x35) X(HW2SW_SRQ, 0x36) X(QUERY_SRQ, 0x37) X(SQD2SQD_QP, 0x38) X(CONFIG_DEV, 0x3a) \
  X(ARM_SRQ, 0x40) X(QUERY_PORT, 0x43) X(SET_MCAST_FLTR, 0x48) X(QUERY_IF_STAT, 0x54) X(QUERY_FUNC, 0x56) \
  X(RUN_FW, 0xff6) X(UNMAP_ICM, 0xff9) X(MAP_ICM, 0xffa) X(UNMAP_ICM_AUX, 0xffb) X(MAP_ICM_AUX, 0xffc) \
  X(SET_ICM_SIZE, 0xffd) X(UNMAP_FA, 0xffe) X(MAP_FA, 0xfff) X(SYS_DIS, 0x02) X(MAD_IFC, 0x24) \
  X(ENABLE_LAM, 0xff8) X(SET_VLAN_FLTR, 0x47) X(SENSE_PORT, 0x4d) X(GET_OP_REQ, 0x59) X(MAD_DEMUX, 0x203)
// clang-format on

enum class Opcode : uint16_t {
#define RDMAPMD_ENUMERATOR(name, code) name = (code),
  RDMAPMD_MELLANOX_COMMANDS(RDMAPMD_ENUMERATOR)
#undef RDMAPMD_ENUMERATOR
};

// The fields of the HCR that a caller chooses.
struct Command {
  Opcode opcode;
  uint32_t in_modifier = 0;
  uint8_t op_modifier = 0;
  uint64_t in_param = 0;    // an immediate, for a command with no input mailbox
  bool has_outbox = false;  // the command writes an output mailbox, even if the caller ignores it
};

// The bytes of a command's input mailbox. The rest of the mailbox is zero.
using InMailbox = std::span<const std::byte>;

template <class Mailbox>
InMailbox bytes_of(const Mailbox& mailbox) {
  static_assert(sizeof mailbox <= pci::DmaBuffer::kPage);
  return std::as_bytes(std::span(&mailbox, 1));
}

// Runs one command at a time, from any thread. A command that fails throws Failure.
class Hcr : public ErrorState {
 public:
  Hcr(pci::DmaSpace& space, Family family);

  // Returns the immediate output parameter, for the commands that have one.
  uint64_t run(const Command& command, InMailbox input = {}, std::span<std::byte> output = {});

  // Runs a command and returns its output mailbox.
  template <class Output>
  Output query(const Command& command, InMailbox input = {}) {
    Output output;
    run(command, input, std::as_writable_bytes(std::span(&output, 1)));
    return output;
  }

  // Calls `step`, whose commands the firmware may refuse without harm. A refusal only gives a warning.
  void run_optional(const std::function<void()>& step) const;

  // Runs a command that takes a resource back from the HCA, before its memory is freed. If the command fails,
  // the HCA might still use that memory, so this calls fail_device().
  void run_teardown(const Command& command, InMailbox input = {}) noexcept;

  // The firmware reports a catastrophic error in a buffer whose place QUERY_FW gives.
  void set_catas_buffer(pci::Bar* bar, size_t offset) { catas_ = {bar, offset}; }
  // Calls fail_device() if that buffer is not zero, like Linux's poll_catas.
  void poll_catas() noexcept;

 private:
  void post(const Command& command, bool has_input, bool has_output);

  pci::Bar& registers_;
  std::pair<pci::Bar*, size_t> catas_{};
  std::mutex mutex_;
  pci::DmaBuffer in_mailbox_, out_mailbox_;
  bool has_toggle_, toggle_ = false;
};

// A pair of commands, such as SW2HW_CQ and HW2SW_CQ, or INIT_HCA and CLOSE_HCA. The constructor runs the
// first, and the destructor the second.
class ScopedCommand : NonMovable {
 public:
  ScopedCommand(Hcr& hcr, const Command& setup, InMailbox input, const Command& teardown)
      : hcr_(hcr), teardown_(teardown) {
    hcr.run(setup, input);
  }
  ~ScopedCommand() { hcr_.run_teardown(teardown_); }

 private:
  Hcr& hcr_;
  Command teardown_;
};

// The opcode modifier that makes a HW2SW command write no output mailbox.
inline constexpr uint8_t kNoOutbox = 1;

}  // namespace rdmapmd::mellanox
