// Starting the firmware, and what it says of the card.
#pragma once

#include <deque>

#include "mlx4/base/commands.h"

namespace rdmapmd::mlx4 {

// Memory goes to the firmware in pieces of this size, each aligned to it.
inline constexpr size_t kLoanSize = 256 << 10;

// One such piece. `place` is where it lies in context memory.
class Loan : Pinned {
 public:
  Loan(pci::DmaSpace& space, Commands& commands, Opcode give, uint64_t place = 0);
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }

 private:
  pci::DmaBuffer memory_;
};

// Pages that the firmware uses as it likes, and gives back all at once.
class Area : Pinned {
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
  uint32_t aux_entry_size, alternate_entry_size, fetch_entry_size, control_entry_size;
  uint32_t system_eqs;  // 0 with firmware that counts EQs for each function
  uint32_t qp_entries, srq_entries, cq_entries, send_sges, receive_sges, send_size, fetches_out, fetches_in;
  uint8_t ports, log_message, ack_delay;
  uint32_t blue_flame_size;  // of one buffer, or 0
  uint64_t context_bytes;
  bool xrc, atomics, windows, windows_2b, counters, wide_cqes, roce_v2;
};

class Firmware : Pinned {
  struct Facts;

 public:
  Firmware(pci::DmaSpace& space, Commands& commands);

  const std::string version;

 private:
  Firmware(pci::DmaSpace& space, Commands& commands, const Facts& facts);

  Area area_;

 public:
  const Capabilities capabilities;
};

}  // namespace rdmapmd::mlx4
