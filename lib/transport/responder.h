#pragma once

#include <memory>
#include <optional>

#include "transport/direct.h"
#include "transport/receive_queue.h"
#include "transport/reorder_buffer.h"
#include "transport/responder_resources.h"
#include "wire/run.h"

namespace rdmapmd::transport {

// An XRC domain as a target QP sees it: the SRQs that an XRCETH can name, by SRQ number.
class XrcDomain {
 public:
  struct Srq {
    PdId pd;  // checked for RDMA reads, RDMA writes and atomics
    ReceiveQueue& receives;
    CompletionQueue& cq;
  };

  virtual std::optional<Srq> find(uint32_t number) = 0;

 protected:
  ~XrcDomain() = default;
};

// The half of a QP that executes the peer's requests. On RC and XRC it executes each once and in PSN order,
// and answers with ACKs, NAKs, and read and atomic responses.
class Responder {
 public:
  // An error that moves the QP to the error state, and how it is reported.
  struct Fault {
    wire::Nak nak;
    Cause cause;
    wire::Operation operation = wire::Operation::send;
    ibv_wc_status receive_status = IBV_WC_WR_FLUSH_ERR;  // for the receive WQE in progress
    // The asynchronous event, for an error that no CQE reports.
    std::optional<ibv_event_type> event = std::nullopt;
  };

  // The expected PSN and the MSN (message sequence number).
  struct Position {
    wire::Psn expected;
    uint32_t msn;
  };

  // An XRC initiator has no receive queue or CQ. Nor has an XRC target, which looks them up in `domain`.
  Responder(Connection& connection, std::pmr::memory_resource& memory, ReceiveQueue* receives,
            CompletionQueue* cq, XrcDomain* domain)
      : connection_(connection), receives_(receives), cq_(cq), resources_(memory), domain_(domain) {}

  [[nodiscard]] bool has_reply() const { return reply_.has_value(); }
  [[nodiscard]] bool has_output() const { return reply_.has_value() || resources_.has_output(); }
  // The QP must enter the error state. The reads and atomics before the bad request are answered first.
  [[nodiscard]] bool failed() const { return faulted_ && !resources_.has_output(); }
  [[nodiscard]] std::optional<ibv_event_type> fault_event() const {
    return faulted_ ? fault_.event : std::nullopt;
  }
  // Call this before flush().
  [[nodiscard]] QpFailure failure() const;
  [[nodiscard]] wire::Psn expected_psn() const { return expected_; }
  [[nodiscard]] Position position() const { return {expected_, msn_}; }
  // True between messages, when no read or atomic response is owed and no error has occurred.
  [[nodiscard]] bool is_idle() const {
    return message_ == Message::none && !resources_.has_output() && !faulted_;
  }
  [[nodiscard]] ReceiveQueue* receives() const { return receives_; }
  [[nodiscard]] CompletionQueue* cq() const { return cq_; }

  // Enters RTR. On std::bad_alloc nothing changes.
  void start(const ibv_qp_attr& attributes);
  void configure(const ibv_qp_attr& attributes);
  // Handles an RC or XRC request. Returns false, and ignores the packet, if its ICRC is wrong.
  bool on_request(const wire::Packet& packet);
  // The fast path of on_request(), in responder_run.h. It executes packets for this QP from `from` on, and
  // returns the first that it has not.
  const wire::Bth* const* execute_run(const wire::Run& run, const wire::Bth* const* from);
  // See QueuePair::on_middle().
  bool execute_middle(const wire::Packet& packet);
  // See the QueuePair's functions of the same names.
  void on_reference(const wire::Packet& packet, const Reference& reference, DirectPath& path);
  void on_transferred(wire::Psn expected);
  // Handles a UC or UD packet whose ICRC has been checked.
  void on_unreliable(const wire::Packet& packet);

  // These are for requests that arrive ahead of the expected PSN. on_request() deals with them, and an XRC
  // target calls these too. buffer_out_of_order() returns the counter that says what became of the packet.
  Stat buffer_out_of_order(const wire::Packet& packet);
  [[nodiscard]] bool has_out_of_order() const { return has_out_of_order_; }
  // Executes the buffered requests that are now in order.
  void execute_buffered();
  void drop_buffered();
  // The expected PSN is taken to be lost. This NAKs it, unless a SACK has reported the gap.
  void report_gap();

  // Tells an XRC target that another shard has executed the requests before `position`.
  void skip_to(Position position);
  // Tells an XRC target that the SRQ is about to be destroyed.
  void detach_srq(const ReceiveQueue& srq);
  // Queues an ACK for the packets that were executed without AckReq, if there are any.
  void acknowledge_all();
  // Adds at most `responses` packets of read and atomic responses, and then the ACK or NAK that is due.
  void fill(Batch& batch, uint32_t responses);
  // Drops the unsent read and atomic responses and acknowledges the rest, because the QP is about to stop.
  void queue_final_ack();
  void flush();
  void reset();

 private:
  // The kind of multi-packet message that is in progress.
  enum class Message : uint8_t { none, send, write };

  // The state that a responder gets when a packet first comes out of order.
  struct Reordering {
    ReorderBuffer requests;
    bool sends_sacks = false;  // the peer supports selective retransmission
    uint32_t duplicates = 0;
    uint64_t echo = 0;
  };

  // responder.cpp
  bool on_unexpected(const wire::Packet& packet);
  // Queues a PSN sequence error NAK, unless a NAK for the expected PSN has been queued before.
  void nak_sequence_error();
  uint8_t* early_copy_destination(const wire::Packet& packet) const {
    return message_ == Message::send ? destination_in_wqe(packet) : nullptr;
  }
  void on_duplicate(const wire::Packet& packet);
  // The expected PSN has arrived, so a NAK that is still queued is out of date. It becomes an ACK, because it
  // may have replaced one that the requester asked for.
  void on_expected_psn() {
    if (std::exchange(nak_sent_, false) && reply_) reply_ = wire::Syndrome::ack();
  }
  void on_receiver_not_ready();
  // A bad request fails a reliable QP with a NAK. An unreliable QP only drops the message, and counts it.
  void refuse(const Fault& cause, Stat if_unreliable = Stat::rx_drop_refused);
  // Fails a QP of any service.
  void fault(const Fault& fault);
  // Advances the expected PSN, and at the end of a message the MSN, past a send or write packet.
  void accept(const wire::Packet& packet);

  // responder_execute.cpp
  void execute(const wire::Packet& packet, bool placed);
  bool select_srq(uint32_t srq);
  bool is_valid_in_message(const wire::Packet& packet, Message message) const;
  void on_send(const wire::Packet& packet, bool placed);
  void on_write(const wire::Packet& packet);
  void refuse_write(const wire::Packet& packet);
  void on_read(const wire::Packet& packet);
  void on_atomic(const wire::Packet& packet);
  void on_atomic_write(const wire::Packet& packet);
  [[nodiscard]] uint8_t* destination_in_wqe(const wire::Packet& packet) const;
  void on_flush(const wire::Packet& packet);
  uint64_t* atomic_target(const wire::Packet& packet, uint32_t key, uint64_t address, unsigned access,
                          uint32_t size);
  bool take_wqe();
  bool invalidate(const wire::Packet& packet);
  ibv_wc* complete(const wire::Packet& packet, ibv_wc_opcode opcode);
  bool allows(const wire::Reth& reth, unsigned access) const;
  void refuse_invalid(const wire::Packet& packet, Cause cause);
  void refuse_access(const wire::Packet& packet, unsigned access);
  Fault access_fault(const wire::Packet& packet, unsigned access);
  void note_range(const wire::Packet& packet);
  [[nodiscard]] Cause fault_in_sequence(const wire::Packet& packet, Message message) const;
  [[nodiscard]] Cause fault_in_rd_atomic(bool is_well_formed, bool is_allowed) const;

  // responder_run.h
  bool place_whole_send(const wire::Run& run, const wire::Bth* const* header, const uint8_t* payload);
  bool place_whole_write(const wire::Reth& reth, const uint8_t* payload, uint32_t size);
  bool place_middle_send(const wire::Packet& packet);
  bool place_middle_write(const wire::Packet& packet);

  // responder_selective.cpp
  bool start_reordering();
  [[nodiscard]] bool sends_sacks() const { return reordering_ && reordering_->sends_sacks; }
  [[nodiscard]] bool may_keep(wire::Psn psn) const;
  void on_selective_probe(uint64_t serial);
  void add_sack(Batch& batch);

  // responder_direct.cpp
  size_t segments_of_send(uint32_t size, wire::Segment* segments) const;
  size_t segments_of_write(uint32_t size, bool last, wire::Segment* segments) const;

  // unreliable.cpp
  void on_ud_send(const wire::Packet& packet);
  void drop_message(Stat cause);

  static constexpr uint32_t kNoSrq = UINT32_MAX;

  Connection& connection_;
  ReceiveQueue* receives_;
  CompletionQueue* cq_;
  RecvWqe* wqe_ = nullptr;  // the receive WQE of the message in progress
  wire::Psn expected_;
  uint32_t msn_ = 0;
  uint32_t received_ = 0;  // the bytes so far of the message in progress
  uint32_t srq_ = kNoSrq;  // in an XRC target, the SRQ number of `receives_`
  Message message_ = Message::none;
  // The ACK or NAK to send. ACKs are coalesced: one serves a whole burst, and takes its PSN when it is sent.
  std::optional<wire::Syndrome> reply_;
  bool nak_sent_ = false;        // later PSNs get no further NAK until the expected one arrives
  bool unacknowledged_ = false;  // a packet has been executed since the last ACK or NAK
  bool faulted_ : 1 = false;
  bool nak_was_rnr_ : 1 = false;
  bool has_out_of_order_ : 1 = false;  // `reordering_` has requests
  bool echo_due_ : 1 = false;          // a probe has asked for a SACK
  uint8_t rnr_timer_ : 5 = 0;
  uint8_t flush_types_ : 2 = 0;  // the placement types that qp_access_flags allows a FLUSH
  uint8_t access_ = 0;           // the low byte of qp_access_flags
  ResponderResources resources_;
  wire::Reth reth_{};  // the RETH of the RDMA write in progress, or the range of the request that was refused
  Fault fault_{};
  XrcDomain* domain_;
  std::unique_ptr<Reordering> reordering_;
};

}  // namespace rdmapmd::transport
