#pragma once

#include "common/mellanox/base/qp_change.h"
#include "common/mellanox/base/translation.h"
#include "common/mellanox/base/work_rings.h"

namespace rdmapmd::mellanox {

// The type of a QP whose headers the driver writes.
inline constexpr ibv_qp_type kRawQp = IBV_QPT_DRIVER;

// How many entries of a send queue must stay free.
inline uint32_t headroom(const Capabilities& card, uint32_t stride) {
  return card.read_ahead == 0 ? 0 : card.read_ahead / stride + 1;
}
Shape send_shape(const Capabilities& card, uint32_t requests, uint32_t size);
Shape receive_shape(const Capabilities& card, uint32_t requests, uint32_t parts);

// A QP as the card has it: a number, two rings and a state. One thread at a time uses it. A family's
// destructor resets it.
class QueuePair : NonMovable {
 public:
  // What never changes.
  struct Ties {
    uint32_t number;
    ibv_qp_type type;
    uint32_t pd, uar, send_cq, receive_cq;
    Shape send, receive;
    std::optional<uint32_t> srq;
    uint32_t xrc_domain = 0;
  };

  // The one kind of request of a raw QP. It is signaled.
  struct Frame {
    std::span<const uint8_t> headers;
    ibv_sge copy_of_headers, payload;
    uint32_t flags, last_word;  // of the first segment
    bool has_icrc;
  };

  struct Psns {
    uint32_t send, receive;
  };

  virtual ~QueuePair() = default;

  // To any state but RESET.
  virtual void take(const Step& step, const wire::Mac& next_hop) = 0;
  virtual void send(const Frame& frame) = 0;
  // The index of the send that a completion names so.
  [[nodiscard]] virtual uint32_t send_at(uint32_t place) const { return place; }
  void reset() noexcept;
  // Also learns of the states that the card enters by itself.
  Psns query();
  [[nodiscard]] QpState state() const { return state_; }
  void publish_receives() { receives_record_->set(receives.head & 0xffff); }

  const Ties ties;

 protected:
  // The ring that comes second is aligned to its stride.
  QueuePair(Hca& hca, const Ties& own_ties, bool receives_first);

  // Makes the rings as a new QP has them, but for their counters.
  virtual void clear() noexcept = 0;

  // Adds the ties that the families' contexts share.
  template <class Context>
  void move(QpState to, QpChange<Context>& change, bool tells_of_drain) {
    constexpr uint16_t kMigrated = 3 << 11;
    constexpr uint32_t kNoCredits = 1 << 4, kHasSrq = 1 << 24;
    Context& context = change.context;
    context.state = static_cast<uint8_t>(static_cast<uint8_t>(to) << 4);
    context.service = service();
    context.flags = context.flags | kMigrated;
    context.pd = ties.pd;
    context.receive_shape = ties.receive.code();
    context.send_shape = ties.send.code();
    context.uar = ties.uar;
    context.number = ties.number;
    context.send_cq = ties.send_cq;
    context.receive_cq = ties.receive_cq;
    if (ties.srq) {
      set_bits(context.responder, kNoCredits);
      context.srq = kHasSrq | *ties.srq;
    }
    run(to, bytes_of(change), tells_of_drain);
  }

  Hca& hca_;
  const uint32_t send_offset_, receive_offset_;
  Ring ring_;
  std::unique_ptr<Record> receives_record_;

 public:
  SendRing sends;
  ReceiveRing receives;

 private:
  [[nodiscard]] uint8_t service() const;
  void run(QpState to, Input change, bool tells_of_drain);

  QpState state_ = QpState::reset;
};

}  // namespace rdmapmd::mellanox
