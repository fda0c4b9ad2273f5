#pragma once

#include "common/mellanox/work_queues.h"
#include "support/non_movable.h"
#include "wire/address.h"

namespace rdmapmd::mellanox {

// The values are those of the QPC's state field.
enum class QpState : uint8_t { reset, init, rtr, rts, sqe, sqd, error, sq_draining };
QpState to_hw_state(ibv_qp_state state);
ibv_qp_state to_verbs_state(QpState state);

// The arguments of one ibv_modify_qp.
struct QpModify {
  ibv_qp_attr next;
  int mask;
};

// Bits of the optional parameter mask. A transition takes an optional field only if its bit is set. SRA and
// RRA are the numbers of RDMA reads and atomics as requester and as responder.
namespace optpar {
inline constexpr uint32_t kRreRaeRwe = 0xe, kPkeyIndex = 1 << 4, kQkey = 1 << 5, kRnrTimeout = 1 << 6,
                          kPrimaryAddrPath = 1 << 7;
inline constexpr uint32_t kSraMax = 1 << 8, kRraMax = 1 << 9, kRetryCount = 1 << 12, kAckTimeout = 1 << 14;
inline constexpr uint32_t kSchedQueue = 1 << 16;
}  // namespace optpar

// The hardware side of a QP: a QPN, an SQ, an RQ and a state. One thread at a time uses it.
class HwQp : NonMovable {
 public:
  struct Psns {
    uint32_t send, receive;
  };

  virtual ~HwQp() = default;

  // Moves the QP to any state but RESET. Only RoCE uses `next_hop`.
  virtual void modify(const QpModify& change, const wire::Mac& next_hop) = 0;
  // Moves the QP to RESET, and empties its queues.
  virtual void reset() noexcept = 0;
  // Issues QUERY_QP. This also updates state(), since the HCA enters SQD, SQE and ERR by itself.
  virtual Psns query() = 0;
  [[nodiscard]] QpState state() const { return state_; }
  [[nodiscard]] uint32_t number() const { return number_; }

  const ibv_qp_type type;
  SendRing sq{};
  ReceiveRing rq;

 protected:
  // The derived class's constructor sets the QPN and the two rings.
  explicit HwQp(ibv_qp_type qp_type) : type(qp_type) {}

  uint32_t number_ = 0;
  QpState state_ = QpState::reset;
};

}  // namespace rdmapmd::mellanox
