// A QP, from RST2INIT_QP until it returns to the reset state.
#pragma once

#include <deque>
#include <memory>

#include "models/mellanox/connection.h"
#include "models/mellanox/layout.h"
#include "models/mellanox/qp_context.h"

namespace rdmapmd::model::mellanox {

// A WQE that has been read from the send queue.
struct SendWqe {
  [[nodiscard]] bool solicited() const { return entry.has(send_wqe::kSolicited); }
  // Returns the data segments from `offset` on. An inline segment has lkey 0, and points into `entry`.
  [[nodiscard]] std::vector<ibv_sge> segments(size_t offset) const;

  uint16_t index;
  Block entry;
  uint8_t opcode;
  bool signaled, fenced;
  size_t inline_boundary;  // no inline segment crosses a multiple of this
};

// The contents of a CQE, before a family encodes them.
struct Completion {
  ibv_wc wc;  // wr_id is the WQE index
  std::optional<uint8_t> send_opcode;
  const RxFrame* rx = nullptr;  // set for UD, special and raw Ethernet QPs
};

// Reads the QPC from the mailbox of a QP transition command.
Block read_qpc(Command& command);

// The QP behaviour that both families share. Each derives from it for its own WQE and CQE formats.
class Qp : NonMovable {
 public:
  // The values are those of the QPC's state field.
  enum class State : uint8_t { reset, init, rtr, rts, sqe, sqd, error, draining };
  // The last four use the MLX transport, in which the driver writes the packet's headers.
  enum class Kind : uint8_t { rc, uc, xrc_initiator, xrc_target, ud, qp0, qp1, qp1_v2, ethernet };

  virtual ~Qp() = default;

  void modify(Command& command);
  [[nodiscard]] Block query() const;
  void fail(std::optional<Event> cause);
  [[nodiscard]] bool uses_cq(uint32_t cq) const {
    return context[qpc::kSendCq] == cq || context[qpc::kReceiveCq] == cq;
  }

  // Executes the posted send WQEs. In the error state it flushes both queues.
  void work();
  void on_packet(const RxFrame& rx, const wire::Packet& packet);

  // The interface for Connection.
  [[nodiscard]] std::optional<ReceiveWqe> peek_receive() const;
  void take_receive();
  void complete_send(uint16_t index, uint8_t opcode, ibv_wc_status status, uint32_t length);
  // `rx` supplies the source address fields of a datagram's CQE, and is null for a connected QP.
  void complete_receive(const ibv_wc& wc, bool solicited, const RxFrame* rx = nullptr);
  void enter_error();
  [[nodiscard]] uint32_t pd() const { return context[layout.pd]; }
  [[nodiscard]] uint32_t receive_pd() const { return srq != nullptr ? srq->pd : pd(); }
  [[nodiscard]] uint32_t receive_cq() const {
    return kind == Kind::xrc_target ? srq->cq : context[qpc::kReceiveCq];
  }
  [[nodiscard]] bool is_xrc() const { return kind == Kind::xrc_initiator || kind == Kind::xrc_target; }
  // Detaches an XRC target from an SRQ that is about to be destroyed.
  void forget_srq();
  [[nodiscard]] virtual unsigned port() const = 0;
  // Returns the primary path of a connected QP.
  [[nodiscard]] virtual Path path() const = 0;

  Hca& hca;
  const qpc::FamilyLayout& layout;
  const uint32_t number;
  Block context;
  Kind kind;
  State state = State::init;
  Srq* srq = nullptr;  // for an XRC target, the SRQ that the last XRCETH named

 protected:
  // The send queue or the receive queue, within the QP's buffer.
  struct WorkQueue {
    [[nodiscard]] uint64_t at(uint32_t index) const { return offset + index % entries * stride; }

    uint64_t offset;
    uint32_t entries;
    size_t stride;
    uint32_t consumed = 0;
  };

  // The derived constructor must set the offsets of the two work queues and `rq_record_`.
  Qp(Hca& owner, Command& command, const qpc::FamilyLayout& own_layout, Block given, Kind own_kind,
     const MttRange& pages);

  // Copies the fields that a transition requires, and those in its optional parameter mask, into the QPC.
  virtual void apply_transition(const Block& given, uint32_t optpar, Opcode opcode);
  virtual void check_path();
  virtual std::optional<SendWqe> fetch_send_wqe() = 0;
  [[nodiscard]] virtual std::vector<ibv_sge> scatter_list(const Block& entry) const = 0;
  // Fills in the family's own fields of a UD WQE's address vector.
  virtual void finish_path(const Block& wqe, Path& path) const = 0;
  virtual void send_frame(const SendWqe& wqe, Bytes frame);
  [[nodiscard]] virtual Block encode_cqe(const Completion& completion) const = 0;

  void watch_queues();
  void note_doorbell(uint32_t uar);
  void scatter(const Bytes& bytes, ibv_wc wc, bool solicited, const RxFrame& rx);

  MttRange pages_;
  WorkQueue sq_, rq_;
  DoorbellRecord rq_record_{};
  std::unique_ptr<Connection> connection_;

 private:
  // The kind of QP, as the trace labels it.
  [[nodiscard]] std::string subject() const;
  void check_mailbox(const Block& given, State to) const;
  void check_unchanged_until(uint16_t index);
  void execute(const SendWqe& wqe);
  std::optional<Bytes> gather(const SendWqe& wqe, size_t offset);
  void send_datagram(const SendWqe& wqe, const Bytes& payload);
  void complete(uint32_t cq, const Completion& completion, bool solicited);

  bool doorbell_pending_ = false;
  std::array<Watch, 3> watches_;
  std::deque<SendWqe> outstanding_;  // a connected QP's WQEs that were read and that no CQE covers yet
};

// Returns the syndrome that an error CQE has for this status.
uint8_t syndrome_of(ibv_wc_status status);

}  // namespace rdmapmd::model::mellanox
