#pragma once

#include <optional>
#include <vector>

#include "transport/connection.h"

namespace rdmapmd::transport {

// The latest reads and atomics that a responder accepted: those still to be answered, and those that the
// requester may ask for again. A repeated atomic gets its first answer, and is never run twice.
class FetchLog {
 public:
  explicit FetchLog(std::pmr::memory_resource& memory) : entries_(&memory) {}

  // Forgets everything. Throws std::bad_alloc, and then changes nothing.
  void reset(uint8_t depth);

  [[nodiscard]] bool has_output() const { return answering_ != accepted_; }
  // False if the requester has more outstanding than it was allowed.
  [[nodiscard]] bool has_room() const { return !entries_.empty() && at(accepted_).answered; }

  void add_read(wire::Psn psn, uint32_t msn, PdId pd, const wire::Reth& reth, uint32_t packets);
  void add_atomic(wire::Psn psn, uint32_t msn, uint64_t original);
  void add_atomic_write(wire::Psn psn, uint32_t msn);
  // Answers a duplicate request again, if it is still known.
  void repeat(const wire::Packet& request, const Connection& connection);

  void abandon() { answering_ = accepted_; }

  // Adds up to `limit` responses. If a read's key has gone since it was accepted, stops and says where.
  std::optional<wire::Psn> fill(Batch& batch, const Connection& connection, uint32_t limit);

 private:
  enum class Kind : uint8_t { read, atomic, atomic_write };

  struct Entry {
    uint64_t address_or_original = 0;
    PdId pd = 0;
    uint32_t rkey = 0;
    uint32_t length = 0;  // still to send
    wire::Psn first;
    uint32_t packets = 0;
    wire::Psn next;
    uint32_t msn = 0;
    Kind kind = Kind::read;
    bool pending = false;
    bool started = false;
    bool answered = true;  // its last packet was sent at least once
  };

  Entry& at(uint32_t index) { return entries_[index & (entries_.size() - 1)]; }
  [[nodiscard]] const Entry& at(uint32_t index) const { return entries_[index & (entries_.size() - 1)]; }
  void add(const Entry& entry);
  static bool answer(Entry& entry, Batch& batch, const Connection& connection);

  uint32_t accepted_ = 0;
  uint32_t answering_ = 0;  // no earlier entry is pending
  std::pmr::vector<Entry> entries_;
};

}  // namespace rdmapmd::transport
