// Event queues, completion queues and shared receive queues.
#pragma once

#include <infiniband/verbs.h>

#include <set>

#include "models/connectx3/memory.h"

namespace rdmapmd::model::connectx3 {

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

// What EQs and CQs have in common. An entry is the driver's when its owner bit is that of the pass.
struct OwnedRing {
  // `entry` goes into the last 32 bytes of its place.
  void push(Block entry);

  Translation pages;
  uint32_t entries;
  size_t stride;
  uint32_t produced = 0;
};

class Eq {
 public:
  Eq(Hca& hca, Command& command);
  void push(Event type, Block entry);
  void ring(uint32_t doorbell);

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
  Cq(Hca& hca, Command& command);
  void resize(Command& command);
  void arm(uint32_t uar, uint64_t doorbell);

  // One entry is kept for the mark of a resize.
  [[nodiscard]] bool full() const;
  // False if it has overrun.
  bool push(const Block& entry, bool solicited);
  void overrun();

  uint32_t eq;

 private:
  enum class Alarm : uint8_t { off, solicited, any };

  [[nodiscard]] uint32_t since(uint32_t index) const { return (ring_.produced - index) & 0xffffff; }
  void notify();

  Hca& hca_;
  uint32_t number_;
  OwnedRing ring_;
  uint32_t uar_;
  uint64_t record_;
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
  Srq(Hca& hca, Command& command);
  [[nodiscard]] Block query() const;
  void arm(uint32_t limit);

  [[nodiscard]] std::optional<Receive> peek() const;
  void take();
  void complete(uint16_t index) { held_.erase(index); }

  uint32_t pd;
  // For XRC. One that is in no domain has the first number that is not reserved.
  uint32_t domain, cq;
  const uint32_t number;

 private:
  [[nodiscard]] uint32_t waiting() const;

  Hca& hca_;
  Block context_;
  Translation pages_;
  uint32_t entries_;
  size_t stride_;
  uint16_t next_ = 0, taken_ = 0;
  // A slot whose QP is reset stays here: no completion tells the driver of it.
  std::set<uint16_t> held_;
};

}  // namespace rdmapmd::model::connectx3
