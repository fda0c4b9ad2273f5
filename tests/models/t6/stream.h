#pragma once

#include "models/t6/resources.h"
#include "models/t6/tcp.h"

namespace rdmapmd::model::t6 {

// A connection in RDMA mode: MPA, DDP and RDMAP (RFCs 5044, 5041, 5040 and 7306), with one FPDU to a segment.
// A send or a write completes when TCP has acknowledged it.
class Stream : NonMovable {
 public:
  struct Hooks {
    std::function<void(const Block& completion)> on_fault;
    std::function<void(Bytes message)> on_terminate;
  };

  Stream(Host& host, Resources& resources, Tcp& tcp, const Block& init, Hooks hooks);
  ~Stream() { detach(); }

  // Sends one FPDU, if it can.
  bool step();
  void on_acknowledgement();
  void on_fpdu(const Bytes& bytes);
  void terminate(std::span<const uint8_t> message);
  // It touches no queue from now on.
  void detach();

  [[nodiscard]] bool has_sent() const { return has_sent_; }
  // Of the receive that it has taken from an SRQ and not completed, or 0.
  [[nodiscard]] uint32_t held_index() const { return held_ ? held_->index : 0; }

 private:
  enum Opcode : uint8_t {
    kWrite,
    kReadRequest,
    kReadResponse,
    kSend,
    kSendInvalidate,
    kSendSolicited,
    kSendSolicitedInvalidate,
    kTerminate,
    kImmediate,
    kImmediateSolicited,
    kInvalidate = 0xb
  };

  struct Outgoing {
    Opcode opcode;
    Block request;  // empty for a response
    std::vector<Place> sources{};
    Bytes immediate{};
    Place sink{};
    uint32_t sent = 0;
  };

  // stream.cpp
  void use_queues(int change);
  [[nodiscard]] Block completion(Opcode opcode, bool of_send, uint32_t length = 0) const;
  void fail(Block completion, Fault fault);
  [[nodiscard]] Block untagged(Opcode opcode, uint32_t queue, uint32_t offset, bool last);
  void transmit(Block header, std::span<const uint8_t> payload);

  // stream_send.cpp
  bool begin_request();
  [[nodiscard]] Outgoing parse_request(const Block& request) const;
  void send_part(Outgoing& message);
  void send_read(const Block& request);
  void end_request(const Outgoing& message);

  // stream_receive.cpp
  void execute(Opcode opcode, const Block& fpdu);
  void place_tagged(Opcode opcode, const Block& fpdu);
  void place_untagged(Opcode opcode, const Block& fpdu);
  void take_receive();

  Host& host_;
  Resources& resources_;
  Tcp& tcp_;
  Hooks hooks_;
  uint32_t pd_, qp_, send_queue_, receive_queue_, send_cq_, receive_cq_, most_out_, most_in_;
  SharedQueue* srq_ = nullptr;
  bool attached_ = true, running_ = true, may_send_, has_sent_ = false;
  std::array<uint32_t, 3> sent_sequences_{1, 1, 1}, due_sequences_{1, 1, 1};  // by DDP's queue
  std::optional<Block> fetched_;
  std::optional<Outgoing> request_;
  std::deque<Outgoing> responses_;
  std::deque<Place> reads_;
  std::deque<std::pair<uint32_t, Block>> unacknowledged_;
  std::optional<Receive> held_;
  uint32_t received_ = 0, written_ = 0, last_write_ = 0;
};

}  // namespace rdmapmd::model::t6
