// The host memory in which the card keeps its tables (ICM).
#pragma once

#include <map>

#include "common/mellanox/base/firmware.h"

namespace rdmapmd::mellanox {

struct Table {
  [[nodiscard]] uint64_t at(uint64_t index) const { return base + index * entry_size; }
  // As INIT_HCA takes it: the low five bits are the log of the size.
  [[nodiscard]] uint64_t base_and_size() const { return base | log2_of(entries); }

  uint64_t entries, entry_size;
  uint64_t base = 0;
};

// Where each table lies. Sizes are powers of two, so with the largest first each is aligned to its size.
struct Layout {
  static constexpr unsigned kLogFetches = 4;  // that a QP answers at once

  Layout(const Capabilities& card, uint32_t queues);
  // Each QP, SRQ, CQ and EQ has an entry in a quarter of `control` too.
  [[nodiscard]] Table control_of(const Table& table) const;

  Table qps, aux, fetches, srqs, cqs, eqs, keys, mtts, multicast;
  Table control, alternate;                      // of ConnectX
  Table uar_contexts, uar_scratch, ees, ee_aux;  // of InfiniHost
  uint64_t size = 0;
};

// It grows as entries are used, and shrinks only at the end. Any thread may use it.
class ContextMemory : NonMovable {
 public:
  ContextMemory(pci::DmaSpace& space, Commands& commands, const Layout& layout);

  void provide(const Table& table, uint64_t first, uint64_t count = 1);
  // Of an entry that is provided.
  uint8_t* find(const Table& table, uint64_t index);

 private:
  struct Piece : Loan {
    Piece(ContextMemory& owner, uint64_t at)
        : Loan(owner.space_, owner.commands_, Opcode::MAP_ICM, at), commands(owner.commands_), place(at) {}
    ~Piece() { commands.insist({Opcode::UNMAP_ICM, kLoanSize / pci::DmaBuffer::kPage, 0, place}); }

    Commands& commands;
    uint64_t place;
  };

  pci::DmaSpace& space_;
  Commands& commands_;
  Area aux_;
  std::mutex mutex_;
  std::map<uint64_t, Piece> pieces_;
};

}  // namespace rdmapmd::mellanox
