// Starts the firmware, and reads the HCA's capabilities.
#pragma once

#include <deque>

#include "common/mellanox/hcr/contexts.h"
#include "common/mellanox/hcr/hcr.h"

namespace rdmapmd::mellanox {

// Host memory is given to the firmware in chunks of this size, each aligned to its size.
inline constexpr size_t kIcmChunkSize = 256 << 10;

// One chunk. `setup` maps it, and is MAP_FA, MAP_ICM_AUX or MAP_ICM (mlx4_map_cmd). Only MAP_ICM has an
// `icm_address`.
class IcmChunk : NonMovable {
 public:
  IcmChunk(pci::DmaSpace& space, Hcr& hcr, Opcode setup, uint64_t icm_address = 0);
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }

 private:
  pci::DmaBuffer memory_;
};

// Memory for the firmware's private use: the firmware area (MAP_FA) or the auxiliary ICM (MAP_ICM_AUX). It is
// mapped a chunk at a time, and one `teardown` command unmaps all of it.
class FirmwareArea : NonMovable {
 public:
  FirmwareArea(pci::DmaSpace& space, Hcr& hcr, Opcode setup, Opcode teardown, uint64_t pages);

 private:
  // The unmapping is in a member's destructor, so that it also happens when the constructor fails halfway.
  struct Chunks : std::deque<IcmChunk> {
    Chunks(Hcr& owner, Opcode opcode) : hcr(owner), teardown(opcode) {}
    ~Chunks() {
      if (!empty()) hcr.run_teardown({teardown});
    }
    Hcr& hcr;
    Opcode teardown;
  } chunks_;
};

// The HCA's limits, from QUERY_DEV_CAP and from what the driver knows of its family.
struct Capabilities {
  // A kind of numbered object. The firmware keeps the numbers below `reserved` for itself.
  struct Resource {
    uint32_t reserved, max, entry_size;
  };

  Resource qps, srqs, cqs, eqs, mpts, mtts, pds, xrc_domains, uars;
  // The entry sizes of the other ICM tables (see IcmProfile). A table that the family lacks has 0.
  uint32_t auxc_entry_size, altc_entry_size, rdmarc_entry_size, cmpt_entry_size, mgm_entry_size;
  uint32_t uarc_size, uar_scratch_size, eec_entry_size;
  uint32_t max_wqes, max_srq_wqes, max_cqes, max_sq_sges, max_rq_sges, max_send_wqe_size, max_recv_wqe_size,
      max_init_rd_atom, max_dest_rd_atom;
  uint32_t cqe_size;
  uint32_t sq_prefetch;      // how far ahead the HCA reads a send queue, in bytes
  uint32_t inline_boundary;  // no inline segment may cross a multiple of this
  uint32_t recv_wqe_header;  // bytes before the scatter list in an RQ's WQE
  uint32_t min_rq_stride;
  uint8_t ports, log_max_msg, ack_delay;
  uint64_t max_icm_size;
  uint64_t card_events;  // a bit for each EqeType that only some cards have
  bool xrc, atomics, windows, windows_2b;
};

// The output of QUERY_DEV_CAP, which mthca calls QUERY_DEV_LIM. mlx4_QUERY_DEV_CAP and mthca_QUERY_DEV_LIM
// show the offsets.
struct DevCap {
  // Bit numbers in the 64 bits of capability flags. kDpdp and those from kIboe on are ConnectX's alone.
  enum Flag : uint8_t {
    kRc = 0,
    kUc = 1,
    kUd = 2,
    kXrc = 3,
    kSrq = 6,
    kDpdp = 12,  // the two ports may have different link layers
    kMemWindow = 16,
    kAtomic = 18,
    kIboe = 30,
    kUcSteering = 41,
    kMcSteering = 42,
    kCounters = 48,
    kSense = 55,
    kPortManagementEvents = 59,
    kCqe64 = 62,
  };

  // Reads a limit that is stored as its log2.
  [[nodiscard]] uint32_t pow2_at(size_t offset, unsigned mask) const {
    return uint32_t{1} << std::min(bytes[offset] & mask, 31U);
  }
  [[nodiscard]] uint32_t be16_at(size_t offset) const { return view<Be16>(&bytes[offset]); }
  [[nodiscard]] uint32_t high_nibble_at(size_t offset) const { return uint32_t{bytes[offset]} >> 4; }
  [[nodiscard]] bool has(Flag flag) const { return (view<Be64>(&bytes[0x40]) >> flag & 1) != 0; }
  // Throws Failure if the flag is clear.
  void require(Flag flag, std::string_view name) const;
  // Parses the fields that have the same offset in both families.
  [[nodiscard]] Capabilities common() const;

  std::array<uint8_t, 256> bytes;
};

// The running firmware. The constructor issues these commands, as mlx4_init_fw and mthca_init_arbel do:
// 1. QUERY_FW, for the version, the size of the firmware area and the catastrophic error buffer.
// 2. ENABLE_LAM, on InfiniHost.
// 3. MAP_FA and RUN_FW (mlx4_load_fw, mthca_load_fw).
// 4. MOD_STAT_CFG, on ConnectX, to select pages of 4 KiB.
// 5. QUERY_DEV_CAP.
class Firmware : NonMovable {
 public:
  // The output of QUERY_FW (mlx4_QUERY_FW, mthca_QUERY_FW).
  struct Info {
    Be16 pages, major, subminor, minor;
    Reserved<2> reserved0;
    Be16 cmd_interface;
    Reserved<36> reserved1;
    Be64 catas_offset;
    Be32 catas_words;
    uint8_t catas_bar;  // the top two bits are half of the BAR's number
    Reserved<3> reserved2;
    Be64 eq_arm_offset, eq_set_ci_offset;  // InfiniHost's EQ registers
  };

  Firmware(pci::DmaSpace& space, Hcr& hcr, Family family);
  [[nodiscard]] std::string version() const;

  const Info info;

 private:
  std::unique_ptr<ScopedCommand> lam_;
  FirmwareArea fw_area_;

 public:
  const DevCap dev_cap;
};

}  // namespace rdmapmd::mellanox
