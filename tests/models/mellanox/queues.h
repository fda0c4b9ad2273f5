// Event queues, completion queues and shared receive queues.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <set>

#include "models/mellanox/memory.h"

namespace rdmapmd::model::mellanox {

struct Hca;

enum class Event : uint8_t {
  completion = 0x00,
  established = 0x02,
  drained = 0x03,
  cq_error = 0x04,
  qp_fatal = 0x05,
  port_change = 0x09,
  command = 0x0a,
  invalid_request = 0x10,
  access_error = 0x11,
  srq_fatal = 0x12,
  last_wqe = 0x13,
  srq_limit = 0x14,
};

// Reads a counter that the driver keeps in memory.
using Record = std::function<uint32_t()>;

// What EQs and CQs have in common.
struct OwnedRing {
  OwnedRing(const Translation& own_pages, uint32_t log_entries, size_t own_stride, bool counts_passes);
  // `entry` goes into the last 32 bytes of its place.
  void push(Block entry);

  Translation pages;
  uint32_t entries;
  size_t stride;
  // ConnectX gives the driver an entry by the bit of the pass. InfiniHost clears the bit, and wants it set
  // again.
  bool by_pass;
  uint32_t produced = 0;
};

class Eq {
 public:
  Eq(Function& card, const OwnedRing& ring, unsigned vector, bool armed);
  void push(Event type, Block entry);
  void consume(uint32_t index);
  void arm();

 private:
  void notify();

  Function& card_;
  OwnedRing ring_;
  unsigned vector_;
  bool armed_;
  uint32_t consumed_ = 0;
};

class Cq {
 public:
  struct Terms {
    uint32_t number, eq, uar;
    Record consumer;
    // Whether memory has a copy of a doorbell: its top byte, and its index.
    std::function<bool(uint32_t, uint32_t)> is_recorded;
  };

  Cq(Hca& hca, const OwnedRing& ring, Terms own_terms);
  void resize(OwnedRing next);
  void arm(uint32_t uar, uint64_t doorbell);

  // One entry is kept spare.
  [[nodiscard]] bool full() const;
  // False if it has overrun.
  bool push(const Block& entry, bool solicited);
  void overrun();

  const Terms terms;

 private:
  enum class Alarm : uint8_t { off, solicited, any };

  [[nodiscard]] uint32_t since(uint32_t index) const { return (ring_.produced - index) & 0xffffff; }
  void notify();

  Hca& hca_;
  OwnedRing ring_;
  bool broken_ = false;
  Alarm alarm_ = Alarm::off;
  uint32_t sequence_ = 0;
  std::optional<uint32_t> answered_sequence_, after_solicited_;
};

// A posted receive.
struct Receive {
  // Of an entry's segments, up to the one that ends the list.
  static std::vector<ibv_sge> list_in(const Block& entry, size_t offset);

  uint16_t index;
  std::vector<ibv_sge> list;
};

class Srq {
 public:
  struct Terms {
    uint32_t pd;
    Translation pages;
    uint32_t log_stride;
    Record posted;
    // The index of the entry that one links to.
    std::function<uint32_t(const Block&)> next_in;
    uint32_t domain = 0, cq = 0;
  };

  Srq(Hca& hca, const Command& command, const Terms& terms);
  [[nodiscard]] Block query() const;
  void arm(uint32_t limit);

  [[nodiscard]] std::optional<Receive> peek() const;
  void take();
  void complete(uint16_t index) { held_.erase(index); }

  uint32_t pd;
  // For XRC. One that is in no domain has the first number that is not reserved.
  uint32_t domain, cq;
  const uint32_t number;
  const size_t stride;

 private:
  [[nodiscard]] uint32_t waiting() const;

  Hca& hca_;
  Block context_;
  Terms terms_;
  uint32_t entries_;
  uint16_t next_ = 0, taken_ = 0;
  // A slot whose QP is reset stays here: no completion tells the driver of it.
  std::set<uint16_t> held_;
};

}  // namespace rdmapmd::model::mellanox
