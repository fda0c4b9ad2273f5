#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "transport/connection.h"
#include "transport/send_window.h"

namespace rdmapmd::transport {

// The responder resources of a QP: its latest max_dest_rd_atomic RDMA reads and atomics. An entry holds what
// is needed to send the response, and to send it again if the request is retransmitted. A duplicate atomic
// gets its original result, and never executes twice.
//
// Linux's Soft-RoCE has the same in `struct resp_res` and duplicate_request() (rxe_resp.c).
class ResponderResources {
 public:
  explicit ResponderResources(std::pmr::memory_resource& memory) : entries_(&memory) {}

  // Discards all entries and makes room for `depth`. On std::bad_alloc nothing changes.
  void reset(uint8_t depth);

  [[nodiscard]] bool has_output() const { return responding_ != accepted_ || queued_runs_ != 0; }
  // False if the requester has exceeded the number of reads and atomics that it may have outstanding.
  [[nodiscard]] bool has_room() const { return !entries_.empty() && at(accepted_).responded; }

  // If `span` is not 0, only the first `span` response packets are sent.
  void add_read(wire::Psn psn, uint32_t msn, PdId pd, const wire::Reth& reth, uint32_t packets,
                uint32_t span);
  void add_atomic(wire::Psn psn, uint32_t msn, uint64_t original);
  // The response to an atomic write or a FLUSH is that of an RDMA read of no bytes.
  void add_empty_response(wire::Psn psn, uint32_t msn);
  // Queues the response to a duplicate request again. Does nothing if its entry has been reused.
  void replay(const wire::Packet& request, const Connection& connection);

  // Drops the responses that have not been sent.
  void abandon() {
    for (; responding_ != accepted_; ++responding_) at(responding_).pending = false;
    queued_runs_ = 0;
  }

  // Adds up to `limit` response packets. If a read's rkey has become invalid since the request was accepted,
  // stops and returns the PSN to NAK.
  std::optional<wire::Psn> fill(Batch& batch, const Connection& connection, uint32_t limit);

 private:
  enum class Kind : uint8_t { read, atomic, empty };

  struct Entry {
    uint64_t address_or_original = 0;  // where a read begins, or an atomic's result
    PdId pd = 0;
    uint32_t rkey = 0;
    uint32_t length = 0;
    wire::Psn first_psn;
    uint32_t packets = 0;
    wire::Psn next_psn;
    uint32_t msn = 0;
    Kind kind = Kind::read;
    bool pending = false;   // a response is due
    bool started = false;   // the response's first packet has been sent
    bool responded = true;  // the response's last packet has been sent at least once
  };

  // Consecutive response packets of one entry, which a selective requester has asked for. That requester
  // infers loss from the order of responses. So while any run is queued, every later response is queued as a
  // run too.
  struct Run {
    uint32_t entry;
    wire::Psn next_psn;
    uint32_t packets;
  };
  using Runs = std::array<Run, SendWindow::kSize>;

  Entry& at(uint32_t index) { return entries_[index & (entries_.size() - 1)]; }
  [[nodiscard]] const Entry& at(uint32_t index) const { return entries_[index & (entries_.size() - 1)]; }
  void add(const Entry& entry, uint32_t span = 0);
  void queue(uint32_t index, wire::Psn psn, uint32_t span);
  std::optional<wire::Psn> fill_runs(Batch& batch, const Connection& connection, uint32_t limit);
  static bool add_response(Entry& entry, wire::Psn psn, bool first, Batch& batch,
                           const Connection& connection);

  // Both count entries since reset().
  uint32_t accepted_ = 0;
  uint32_t responding_ = 0;  // no earlier entry is pending
  uint32_t queued_runs_ = 0, first_run_ = 0;
  std::pmr::vector<Entry> entries_;
  std::unique_ptr<Runs> runs_;
};

}  // namespace rdmapmd::transport
