// A QP, from RST2INIT until it is reset.
#pragma once

#include <memory>

#include "models/mellanox/connection.h"
#include "models/mellanox/qp_context.h"

namespace rdmapmd::model::mellanox {

// A send request, as it was read from the ring.
struct Request {
  [[nodiscard]] bool solicited() const { return entry.has({8, 4, 1, 1}); }
  // The data segments from `offset` on. Inline ones have no key, and point into `entry`.
  [[nodiscard]] std::vector<ibv_sge> segments(size_t offset) const;

  uint16_t index;
  Block entry;
  uint8_t opcode;
  bool signaled, fenced;
  size_t inline_reach;  // no inline segment crosses a multiple of this
};

// What a completion has to say.
struct Outcome {
  ibv_wc wc;  // with the request's index as its id
  std::optional<uint8_t> send_opcode;
  const Arrival* arrival = nullptr;  // of a receive that needs no connection
};

// Reads a transition's mailbox.
Block context_in(Command& command);

class Qp : NonMovable {
 public:
  enum class State : uint8_t { reset, init, rtr, rts, send_error, drained, error, draining };
  // The last four are of the service in which the driver writes the headers.
  enum class Kind : uint8_t { rc, uc, xrc_initiator, xrc_target, ud, qp0, qp1, qp1_v2, ethernet };

  virtual ~Qp() = default;

  void modify(Command& command);
  [[nodiscard]] Block query() const;
  void fail(std::optional<Event> cause);
  [[nodiscard]] bool uses_cq(uint32_t cq) const {
    return context[qpc::kSendCq] == cq || context[qpc::kReceiveCq] == cq;
  }

  // Reads the send queue, or flushes both queues.
  void work();
  void on_packet(const Arrival& arrival, const wire::Packet& packet);

  // For the connection.
  [[nodiscard]] std::optional<Receive> peek_receive() const;
  void take_receive();
  void complete_send(uint16_t index, uint8_t opcode, ibv_wc_status status, uint32_t length);
  // Where `arrival` is null, `wc` has all that is known.
  void complete_receive(const ibv_wc& wc, bool solicited, const Arrival* arrival = nullptr);
  void enter_error();
  [[nodiscard]] uint32_t pd() const { return context[places.pd]; }
  [[nodiscard]] uint32_t receive_pd() const { return srq != nullptr ? srq->pd : pd(); }
  [[nodiscard]] uint32_t receive_cq() const {
    return kind == Kind::xrc_target ? srq->cq : context[qpc::kReceiveCq];
  }
  [[nodiscard]] bool is_xrc() const { return kind == Kind::xrc_initiator || kind == Kind::xrc_target; }
  // For an XRC target: its SRQ is about to go.
  void forget_srq();
  [[nodiscard]] virtual unsigned port() const = 0;
  // Of a connection.
  [[nodiscard]] virtual Path path() const = 0;

  Hca& hca;
  const qpc::Places& places;
  const uint32_t number;
  Block context;
  Kind kind;
  State state = State::init;
  Srq* srq = nullptr;  // an XRC target has the one that was named last

 protected:
  struct Ring {
    [[nodiscard]] uint64_t at(uint32_t index) const { return offset + index % entries * stride; }

    uint64_t offset;
    uint32_t entries;
    size_t stride;
    uint32_t consumed = 0;
  };

  // The family then places the rings.
  Qp(Hca& owner, Command& command, const qpc::Places& own_places, Block given, Kind own_kind,
     const Translation& pages);

  // Takes what is new in a transition.
  virtual void adopt(const Block& given, uint32_t options, Opcode opcode);
  virtual void check_path();
  virtual std::optional<Request> take_send() = 0;
  [[nodiscard]] virtual uint32_t posted_receives() const = 0;
  [[nodiscard]] virtual std::vector<ibv_sge> scatter_list(const Block& entry) const = 0;
  // Fills in what the family has of its own in a datagram's address.
  virtual void finish_path(const Block& request, Path& path) const = 0;
  virtual void send_frame(const Request& request, Bytes frame);
  [[nodiscard]] virtual Block completion_of(const Outcome& outcome) const = 0;

  void note_doorbell(uint32_t uar);
  void scatter(const Bytes& bytes, ibv_wc wc, bool solicited, const Arrival& arrival);

  Translation pages_;
  Ring sends_, receives_;
  std::unique_ptr<Connection> connection_;

 private:
  [[nodiscard]] std::string subject() const;
  void execute(const Request& request);
  std::optional<Bytes> gather(const Request& request, size_t offset);
  void send_datagram(const Request& request, const Bytes& payload);
  void complete(uint32_t cq, const Outcome& outcome, bool solicited);

  bool rung_ = false;
};

uint8_t syndrome_of(ibv_wc_status status);

}  // namespace rdmapmd::model::mellanox
