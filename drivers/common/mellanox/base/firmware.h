// Starting the firmware, and what it says of the card.
#pragma once

#include <deque>

#include "common/mellanox/base/commands.h"
#include "common/mellanox/base/contexts.h"

namespace rdmapmd::mellanox {

// Memory goes to the firmware in pieces of this size, each aligned to it.
inline constexpr size_t kLoanSize = 256 << 10;

// One such piece. `place` is where it lies in context memory.
class Loan : NonMovable {
 public:
  Loan(pci::DmaSpace& space, Commands& commands, Opcode give, uint64_t place = 0);
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }

 private:
  pci::DmaBuffer memory_;
};

// Pages that the firmware uses as it likes, and gives back all at once.
class Area : NonMovable {
 public:
  Area(pci::DmaSpace& space, Commands& commands, Opcode give, Opcode take_back, uint64_t pages);

 private:
  // A member, so that it runs also when the constructor fails halfway.
  struct Loans : std::deque<Loan> {
    Loans(Commands& channel, Opcode opcode) : commands(channel), take_back(opcode) {}
    ~Loans() {
      if (!empty()) commands.insist({take_back});
    }
    Commands& commands;
    Opcode take_back;
  } loans_;
};

struct Capabilities {
  // The firmware keeps the first `reserved` for itself.
  struct Resource {
    uint32_t reserved, most, entry_size;
  };

  Resource qps, srqs, cqs, eqs, keys, mtts, pds, xrc_domains, uars;
  // Of the other tables in context memory. One that the card lacks has 0.
  uint32_t aux_entry_size, alternate_entry_size, fetch_entry_size, control_entry_size, multicast_entry_size;
  uint32_t uar_context_size, uar_scratch_size, ee_entry_size;
  uint32_t qp_entries, srq_entries, cq_entries, send_sges, receive_sges, send_size, fetches_out, fetches_in;
  uint32_t cqe_size;
  uint32_t read_ahead;      // bytes of a send queue, which must hold nothing stale
  uint32_t inline_reach;    // no inline segment crosses a multiple of this
  uint32_t receive_header;  // bytes before the scatter list of a QP's own receive
  uint32_t least_receive_stride;
  uint8_t ports, log_message, ack_delay;
  uint64_t context_bytes;
  bool xrc, atomics, windows, windows_2b;
};

// The answer to QUERY_DEV_CAP.
struct CapabilityPage {
  [[nodiscard]] uint32_t power(size_t at, unsigned mask) const {
    return uint32_t{1} << std::min(bytes[at] & mask, 31U);
  }
  [[nodiscard]] uint32_t half(size_t at) const { return view<Be16>(&bytes[at]); }
  [[nodiscard]] uint32_t high(size_t at) const { return uint32_t{bytes[at]} >> 4; }
  [[nodiscard]] bool has(unsigned feature) const { return (view<Be64>(&bytes[0x40]) >> feature & 1) != 0; }
  // Throws Failure.
  void require(unsigned feature, std::string_view name) const;
  // Those that both families give in the same place.
  [[nodiscard]] Capabilities common() const;

  std::array<uint8_t, 256> bytes;
};

class Firmware : NonMovable {
 public:
  struct Facts {
    Be16 pages, major, subminor, minor;
    Unused<2> unused0;
    Be16 interface;
    Unused<36> unused1;
    Be64 error_offset;
    Be32 error_words;
    uint8_t error_bar;  // halved, in the top two bits
    Unused<3> unused2;
    Be64 eq_arm_offset, eq_consumer_offset;  // of InfiniHost
  };

  Firmware(pci::DmaSpace& space, Commands& commands, Family family);
  [[nodiscard]] std::string version() const;

  const Facts facts;

 private:
  std::unique_ptr<Lease> own_memory_;
  Area area_;

 public:
  const CapabilityPage page;
};

}  // namespace rdmapmd::mellanox
