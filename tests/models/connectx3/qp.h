// A QP, from RST2INIT until it is reset.
#pragma once

#include <memory>

#include "models/connectx3/connection.h"
#include "models/connectx3/qp_context.h"

namespace rdmapmd::model::connectx3 {

// A send request, as it was read from the ring.
struct Request {
  [[nodiscard]] uint8_t opcode() const { return static_cast<uint8_t>(entry[{3, 1, 0, 5}]); }
  [[nodiscard]] bool signaled() const { return entry[{8, 4, 2, 2}] == 3; }
  [[nodiscard]] bool solicited() const { return entry.has({8, 4, 1, 1}); }
  // The data segments from `offset` on. Inline ones have no key, and point into `entry`.
  [[nodiscard]] std::vector<ibv_sge> segments(size_t offset) const;

  uint16_t index;
  Block entry;
};

class Qp : Pinned {
 public:
  enum class State : uint8_t { reset, init, rtr, rts, send_error, drained, error, draining };
  // The last three are of the service in which the driver writes the headers.
  enum class Kind : uint8_t { rc, uc, xrc_initiator, xrc_target, ud, qp1, qp1_v2, ethernet };

  Qp(Hca& owner, Command& command);

  void modify(Command& command);
  [[nodiscard]] Block query() const;
  void fail(std::optional<Event> cause);
  [[nodiscard]] bool uses_cq(uint32_t cq) const {
    return context[qpc::kSendCq] == cq || context[qpc::kReceiveCq] == cq;
  }

  // `copy` is what came through BlueFlame.
  void ring(uint32_t uar, const Block* copy);
  // Reads the send queue, or flushes both queues.
  void work();
  void on_packet(const Arrival& arrival, const wire::Packet& packet);
  void on_frame(const Arrival& arrival);

  // For the connection.
  [[nodiscard]] std::optional<Receive> peek_receive() const;
  void take_receive();
  void complete_send(uint16_t index, uint8_t opcode, ibv_wc_status status, uint32_t length);
  // Where `arrival` is null, `wc` has all that is known.
  void complete_receive(const ibv_wc& wc, bool solicited, const Arrival* arrival = nullptr);
  void enter_error();
  [[nodiscard]] uint32_t receive_pd() const { return srq != nullptr ? srq->pd : context[qpc::kPd]; }
  [[nodiscard]] uint32_t receive_cq() const {
    return kind == Kind::xrc_target ? srq->cq : context[qpc::kReceiveCq];
  }
  [[nodiscard]] bool is_xrc() const { return kind == Kind::xrc_initiator || kind == Kind::xrc_target; }
  // For an XRC target: its SRQ is about to go.
  void forget_srq();
  [[nodiscard]] unsigned port() const { return context[qpc::kPort] + 1; }

  Hca& hca;
  const uint32_t number;
  Block context;
  Kind kind;
  State state = State::init;
  Srq* srq = nullptr;  // an XRC target has the one that was named last

 private:
  struct Ring {
    uint64_t offset;
    uint32_t entries;
    size_t stride;
    uint32_t consumed = 0;
  };

  // qp.cpp
  [[nodiscard]] std::string subject() const;
  void adopt(const Block& given, uint32_t options, Opcode opcode);
  void check_path();
  // qp_send.cpp
  [[nodiscard]] bool is_posted(uint32_t index) const;
  [[nodiscard]] std::optional<Request> peek_send() const;
  void check_headroom() const;
  void execute(const Request& request);
  std::optional<Bytes> gather(const Request& request, size_t offset);
  void send_datagram(const Request& request, const Bytes& payload);
  void send_frame(const Request& request, Bytes frame);
  // qp_receive.cpp
  void scatter(const Bytes& bytes, ibv_wc wc, bool solicited, const Arrival& arrival);
  void complete(uint32_t cq, Block entry, ibv_wc_status status, bool solicited);

  Translation pages_;
  Ring sends_, receives_;
  bool rung_ = false;
  std::unique_ptr<Connection> connection_;
};

}  // namespace rdmapmd::model::connectx3
