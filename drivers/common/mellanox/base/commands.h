// Firmware commands. They are polled for, so they need neither events nor interrupts.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "common/mellanox/base/chip.h"
#include "pci/dma.h"

namespace rdmapmd::mellanox {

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
  X(ENABLE_LAM, 0xff8)
// clang-format on

enum class Opcode : uint16_t {
#define RDMAPMD_ENUMERATOR(name, code) name = (code),
  RDMAPMD_MELLANOX_COMMANDS(RDMAPMD_ENUMERATOR)
#undef RDMAPMD_ENUMERATOR
};

struct Command {
  Opcode opcode;
  uint32_t modifier = 0;
  uint8_t variant = 0;
  uint64_t immediate = 0;  // in place of an input
  bool answers = false;    // also where the answer is not wanted
};

using Input = std::span<const std::byte>;

template <class Layout>
Input bytes_of(const Layout& layout) {
  static_assert(sizeof layout <= pci::DmaBuffer::kPage);
  return std::as_bytes(std::span(&layout, 1));
}

// Any thread may use it. A command that fails throws Failure.
class Commands : NonMovable {
 public:
  Commands(pci::DmaSpace& space, Family family);

  // Returns the immediate output, of a command that has one.
  uint64_t run(const Command& command, Input input = {}, std::span<std::byte> output = {});

  template <class Answer>
  Answer ask(const Command& command, Input input = {}) {
    Answer answer;
    run(command, input, std::as_writable_bytes(std::span(&answer, 1)));
    return answer;
  }

  // For a command that takes something back from the card. If it fails, the card is given up.
  void insist(const Command& command, Input input = {}) noexcept;

  // The firmware reports its death in a register that it names.
  void watch(pci::Bar& bar, size_t offset) { health_ = {&bar, offset}; }
  void check_health() noexcept;
  // Ends all DMA, so that memory can be freed. Every later command fails.
  void give_up(std::string_view cause) noexcept;
  [[nodiscard]] bool has_given_up() const { return given_up_.load(std::memory_order_acquire); }

 private:
  void post(const Command& command, bool has_input, bool has_output);

  pci::Device& device_;
  pci::Bar& registers_;
  std::pair<pci::Bar*, size_t> health_{};
  std::mutex mutex_;
  pci::DmaBuffer inbox_, outbox_;
  bool has_toggle_, toggle_ = false;
  std::once_flag giving_up_;
  std::array<char, 128> cause_{};
  std::atomic<bool> given_up_ = false;
};

// Gives the card something, and takes it back at the end.
class Lease : NonMovable {
 public:
  Lease(Commands& commands, const Command& give, Input input, const Command& take_back)
      : commands_(commands), take_back_(take_back) {
    commands.run(give, input);
  }
  ~Lease() { commands_.insist(take_back_); }

 private:
  Commands& commands_;
  Command take_back_;
};

// The variant of a HW2SW command that writes no context back.
inline constexpr uint8_t kNoAnswer = 1;

}  // namespace rdmapmd::mellanox
