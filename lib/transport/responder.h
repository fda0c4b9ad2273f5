#pragma once

#include <optional>

#include "transport/fetch_log.h"
#include "transport/receive_queue.h"

namespace rdmapmd::transport {

// The SRQs that the requests of an XRC target can name.
class XrcDomain {
 public:
  struct Srq {
    PdId pd;  // for reads, writes and atomics
    ReceiveQueue& receives;
    CompletionQueue& cq;
  };

  virtual std::optional<Srq> find(uint32_t number) = 0;

 protected:
  ~XrcDomain() = default;
};

// The half of a QP that runs the peer's requests. A reliable one runs each once and in order, and answers
// them.
class Responder {
 public:
  // Why the QP must enter the error state.
  struct Fault {
    wire::Nak nak;
    ibv_wc_status receive_status = IBV_WC_WR_FLUSH_ERR;
    // For a fault that no completion reports.
    std::optional<ibv_event_type> event = std::nullopt;
  };

  // Where it is in the peer's requests.
  struct Position {
    wire::Psn expected;
    uint32_t msn;
  };

  // An XRC initiator has no queues. Nor has a target, which finds them in `domain`.
  Responder(Connection& connection, std::pmr::memory_resource& memory, ReceiveQueue* receives,
            CompletionQueue* cq, XrcDomain* domain)
      : connection_(connection), receives_(receives), cq_(cq), fetches_(memory), domain_(domain) {}

  [[nodiscard]] bool has_output() const { return reply_.has_value() || fetches_.has_output(); }
  // Reads that came before the faulty request are answered first.
  [[nodiscard]] bool failed() const { return faulted_ && !fetches_.has_output(); }
  [[nodiscard]] std::optional<ibv_event_type> fault_event() const {
    return faulted_ ? fault_.event : std::nullopt;
  }
  [[nodiscard]] wire::Psn expected_psn() const { return expected_; }
  [[nodiscard]] Position position() const { return {expected_, msn_}; }
  // It is between messages, and owes no response to a read or an atomic.
  [[nodiscard]] bool at_rest() const {
    return message_ == Message::none && !fetches_.has_output() && !faulted_;
  }
  [[nodiscard]] ReceiveQueue* receives() const { return receives_; }
  [[nodiscard]] CompletionQueue* cq() const { return cq_; }

  // Throws std::bad_alloc, and then changes nothing.
  void start(const ibv_qp_attr& attributes);
  void configure(const ibv_qp_attr& attributes);
  // False, with nothing done, if the packet's ICRC is wrong.
  bool on_request(const wire::Packet& packet);
  void on_unreliable(const wire::Packet& packet);
  // Asks once for the expected packet.
  void report_gap();
  // For an XRC target: another thread has run the requests before `position`.
  void skip_to(Position position);
  // For an XRC target: the SRQ is about to go.
  void forget(const ReceiveQueue& srq);
  void acknowledge_all();
  // With at most `responses` packets for reads and atomics.
  void fill(Batch& batch, uint32_t responses);
  // Acknowledges what was run without a request for an ACK, because there will be no later chance.
  void settle();
  void flush();
  void reset();

 private:
  enum class Message : uint8_t { none, send, write };

  // responder.cpp
  uint8_t* fused_destination(const wire::Packet& packet) const;
  void on_duplicate(const wire::Packet& packet);
  // A NAK that has not left yet is then out of date, but the ACK that it implied may have been asked for.
  void on_awaited() {
    if (std::exchange(awaiting_retry_, false) && reply_) reply_ = wire::Syndrome::ack();
  }
  void not_ready();
  void refuse(const Fault& cause, Stat if_unreliable = Stat::rx_drop_refused);
  void fault(const Fault& fault);
  void accept(const wire::Packet& packet);

  // responder_execute.cpp
  void execute(const wire::Packet& packet, bool placed);
  bool turn_to(uint32_t srq);
  bool in_order(const wire::Packet& packet, Message message) const;
  void on_send(const wire::Packet& packet, bool placed);
  void on_write(const wire::Packet& packet);
  void refuse_write(const wire::Packet& packet);
  void on_read(const wire::Packet& packet);
  void on_atomic(const wire::Packet& packet);
  void on_atomic_write(const wire::Packet& packet);
  uint64_t* word_for(const wire::Packet& packet, uint32_t key, uint64_t address, unsigned access,
                     uint32_t size);
  bool take_receive();
  ibv_wc* complete(const wire::Packet& packet, ibv_wc_opcode opcode);
  bool allows(const wire::Reth& reth, unsigned access) const;
  void refuse_invalid() { refuse({.nak = wire::Nak::invalid_request, .event = IBV_EVENT_QP_REQ_ERR}); }
  void refuse_access() { refuse({.nak = wire::Nak::remote_access, .event = IBV_EVENT_QP_ACCESS_ERR}); }

  // unreliable.cpp
  void on_datagram(const wire::Packet& packet);
  void abandon_message(Stat cause);

  static constexpr uint32_t kNoSrq = UINT32_MAX;

  Connection& connection_;
  ReceiveQueue* receives_;
  CompletionQueue* cq_;
  Receive* held_ = nullptr;
  wire::Psn expected_;
  uint32_t msn_ = 0;
  uint32_t received_ = 0;  // of the message in progress
  uint32_t srq_ = kNoSrq;  // the number of `receives_`, in an XRC target
  Message message_ = Message::none;
  // One reply serves a whole burst: its sequence number is taken when it is sent.
  std::optional<wire::Syndrome> reply_;
  bool awaiting_retry_ = false;  // after a NAK, later packets are dropped in silence
  bool unacknowledged_ = false;
  bool faulted_ = false;
  uint8_t rnr_timer_ = 0;
  uint8_t access_ = 0;
  FetchLog fetches_;
  wire::Reth write_{};  // of the write in progress
  Fault fault_{};
  XrcDomain* domain_;
};

}  // namespace rdmapmd::transport
