// EQs, CQs and SRQs.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <set>

#include "models/mellanox/icm.h"

namespace rdmapmd::model::mellanox {

struct Hca;

// The types of EQE.
enum class Event : uint8_t {
  completion = 0x00,
  comm_established = 0x02,
  sq_drained = 0x03,
  cq_error = 0x04,
  qp_fatal = 0x05,
  port_change = 0x09,
  command = 0x0a,
  page_request = 0x0b,
  invalid_request = 0x10,
  access_error = 0x11,
  srq_fatal = 0x12,
  last_wqe = 0x13,
  srq_limit = 0x14,
  operation_required = 0x1a,
  fatal_warning = 0x1b,
  port_management = 0x1d,
  recoverable_error = 0x3e,
};

// A doorbell record, which the driver keeps in host memory. Its first word is a counter.
struct DoorbellRecord {
  [[nodiscard]] uint32_t counter() const { return read()[{0, 4}]; }
  [[nodiscard]] Extent extent() const { return {address, 4}; }
  // This does not use `read`, which on InfiniHost checks a tag that rdma-core writes only later.
  void require_zero(Function& card) const {
    require(!card.dma_read(address, 4).has({0, 4}), "the doorbell record of a new queue is not 0");
  }
  // For a new queue: checks that nothing is counted yet, and follows the order of the stores to the counter.
  [[nodiscard]] Watch start(Function& card) const {
    require_zero(card);
    return {card, extent()};
  }

  uint64_t address;
  std::function<Block()> read;
};

// The ring of an EQ or a CQ, whose entries pass between card and driver by an ownership bit.
struct EntryRing {
  EntryRing(const MttRange& own_pages, uint32_t log_entries, size_t own_stride, bool toggles);
  // For a new ring: every entry must be the card's.
  void take_over() const;
  // Writes the 32 bytes of `entry` at the end of the next slot, which has 32 or 64 bytes.
  void push(Block entry);

  MttRange pages;
  uint32_t entries;
  size_t stride;
  // On ConnectX the ownership bit toggles with each pass over the ring. InfiniHost clears the bit, and the
  // driver must set it again to return the entry.
  bool owner_toggles;
  uint32_t produced = 0;
};

// An event queue. While it is armed, an unconsumed EQE raises its MSI-X vector and disarms it.
class Eq {
 public:
  Eq(Function& card, const EntryRing& ring, unsigned vector, bool armed);
  void push(Event type, Block entry);
  void consume(uint32_t index);
  void arm();

 private:
  void notify();

  Function& card_;
  EntryRing ring_;
  unsigned vector_;
  bool armed_;
  uint32_t consumed_ = 0;
};

// A completion queue. The card reads its consumer index from a doorbell record.
class Cq {
 public:
  struct Attributes {
    uint32_t number, eq, uar;
    DoorbellRecord consumer;
    // Whether the arm doorbell record matches an arm doorbell's command byte and consumer index.
    std::function<bool(uint32_t, uint32_t)> matches_arm_record;
  };

  Cq(Hca& hca, const EntryRing& ring, Attributes own_attributes);
  void resize(EntryRing next);
  void arm(uint32_t uar, uint64_t doorbell);

  // A CQ is full when only one entry is free.
  [[nodiscard]] bool full() const;
  // Writes a CQE. Returns false if the CQ has overrun.
  bool push(const Block& entry, bool solicited);
  void overrun();

  const Attributes attributes;

 private:
  enum class ArmMode : uint8_t { off, solicited, any };

  [[nodiscard]] uint32_t since(uint32_t index) const { return (ring_.produced - index) & 0xffffff; }
  void notify();

  Hca& hca_;
  EntryRing ring_;
  bool broken_ = false;
  ArmMode arm_mode_ = ArmMode::off;
  uint32_t sequence_ = 0;
  std::optional<uint32_t> fired_sequence_, after_solicited_;
};

// A WQE that has been read from an RQ or an SRQ.
struct ReceiveWqe {
  // Returns the data segments from `offset` on, up to the invalid lkey that ends the list.
  static std::vector<ibv_sge> parse_sges(const Block& entry, size_t offset);

  uint16_t index;
  std::vector<ibv_sge> list;
};

// A shared receive queue. Its WQEs form a linked list, and a doorbell record counts those posted.
class Srq {
 public:
  struct Attributes {
    uint32_t pd;
    MttRange pages;
    uint32_t log_stride;
    DoorbellRecord posted;
    // Returns the index of the next WQE, from a WQE's next segment.
    std::function<uint32_t(const Block&)> next_index;
    uint32_t domain = 0, cq = 0;
  };

  Srq(Hca& hca, const Command& command, const Attributes& attributes);
  [[nodiscard]] Block query() const;
  void arm(uint32_t limit);

  [[nodiscard]] std::optional<ReceiveWqe> peek() const;
  void take();
  void complete(uint16_t index) { held_.erase(index); }

  uint32_t pd;
  // The XRC domain and the CQ of an XRC SRQ. A basic SRQ has domain 0.
  uint32_t domain, cq;
  const uint32_t number;
  const size_t stride;

 private:
  [[nodiscard]] uint32_t waiting() const;

  Hca& hca_;
  Block context_;
  Attributes attributes_;
  uint32_t entries_;
  Watch wqes_watch_, record_watch_;
  uint16_t next_ = 0, taken_ = 0;
  // The WQEs that have been taken but not completed. One whose QP is reset stays here, because no CQE returns
  // it to the driver.
  std::set<uint16_t> held_;
};

}  // namespace rdmapmd::model::mellanox
