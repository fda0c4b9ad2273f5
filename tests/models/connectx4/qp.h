// A QP, from CREATE_QP to DESTROY_QP.
#pragma once

#include "models/connectx4/counters.h"
#include "models/connectx4/receive_queue.h"
#include "models/connectx4/send_queue.h"
#include "models/mellanox/roce.h"
#include "models/mellanox/transport_qp.h"

namespace rdmapmd::model::connectx4 {

using mellanox::Path;
using mellanox::RxFrame;

// The QP context. The fields from kPkeyIndex to kPort are those of its primary path.
namespace qpc {
inline constexpr size_t kInCommand = 0x18, kSize = 0xe8, kRemoteGid = 0x28, kRemoteMac = 0x3e;
inline constexpr Field kState = bits(0, 4), kServiceType = bits(8, 8), kPathMigration = bits(0x13, 2),
                       kEndPadding = bits(0x1c, 2), kBlockLoopback = bits(0x21, 1),
                       kLatencySensitive = bits(0x23, 1), kPd = bits(0x28, 24), kMtu = bits(0x40, 3),
                       kLogMsgMax = bits(0x43, 5), kLogRqSize = bits(0x49, 4), kLogRqStride = bits(0x4d, 3),
                       kNoSq = bits(0x50, 1), kLogSqSize = bits(0x51, 4), kTimestampFormat = bits(0x58, 2),
                       kReservedLkey = bits(0x5b, 1), kCounterSet = bits(0x60, 8), kUar = bits(0x68, 24),
                       kUserIndex = bits(0x88, 24), kLogPageSize = bits(0xa3, 5), kRemoteQpn = bits(0xa8, 24);
inline constexpr Field kPkeyIndex = bits(0xd0, 16), kAckTimeout = bits(0x100, 5), kGidIndex = bits(0x108, 8),
                       kStaticRate = bits(0x114, 4), kHopLimit = bits(0x118, 8),
                       kTrafficClass = bits(0x124, 8), kFlowLabel = bits(0x12c, 20), kDscp = bits(0x1ca, 6),
                       kUdpSourcePort = bits(0x1d0, 16), kPriority = bits(0x1e1, 3), kPort = bits(0x1e8, 8);
// kLogSraMax and kLogRraMax are the log2 of max_rd_atomic and max_dest_rd_atomic.
inline constexpr Field kLogAckFrequency = bits(0x380, 4), kLogSraMax = bits(0x388, 3),
                       kRetryCount = bits(0x38d, 3), kRnrRetry = bits(0x390, 3),
                       kFastRegistration = bits(0x394, 1), kSendPsn = bits(0x3c8, 24),
                       kSendCq = bits(0x3e8, 24), kLogRraMax = bits(0x488, 3), kAtomicMode = bits(0x48c, 4),
                       kRead = bits(0x490, 1), kWrite = bits(0x491, 1), kAtomic = bits(0x492, 1),
                       kPageOffset = bits(0x494, 6), kMinRnrTimer = bits(0x4a3, 5),
                       kReceivePsn = bits(0x4a8, 24), kXrcd = bits(0x4c8, 24), kReceiveCq = bits(0x4e8, 24),
                       kRecord = bits(0x500, 64), kQkey = bits(0x540, 32), kRqType = bits(0x565, 3),
                       kSrq = bits(0x568, 24);

inline constexpr uint32_t kMigrated = 3;  // in kPathMigration
}  // namespace qpc

class Qp final : public ListNode<Qp>, transport::XrcDomain {
 public:
  // The values are those of the context's state field.
  enum class State : uint8_t { reset, init, rtr, rts, sqe, error = 6 };
  // Linux changes mkeys through a UMR QP, which has no path.
  enum class Kind : uint8_t { rc, uc, xrc_initiator, xrc_target, ud, qp1, umr };

  // qp.cpp
  Qp(uint32_t own_number, Hca& hca, Command& command);
  [[nodiscard]] std::string subject() const;

  // qp_modify.cpp
  void modify(Command& command);
  void query(Command& command) const;
  void fail(std::optional<Event> cause);

  // qp_send.cpp
  SendQueue& ring(uint32_t uar, const Block& doorbell);
  // Starts the WQEs that have been rung. In the error state it flushes both queues.
  void work();

  // qp_receive.cpp
  void on_packet(const RxFrame& rx, const wire::Packet& packet);
  // Writes the CQEs and EQEs for what the transport has completed or raised.
  void write_completions(bool is_solicited = false);
  // Detaches an XRC target from an SRQ that is about to be destroyed.
  void forget(const connectx4::Srq& srq);
  [[nodiscard]] bool receives_from(const connectx4::Srq& srq) const { return srq_ == &srq; }

  [[nodiscard]] State state() const { return state_; }

  const uint32_t number;
  const Kind kind;

 private:
  [[nodiscard]] bool is_xrc() const { return kind == Kind::xrc_initiator || kind == Kind::xrc_target; }
  [[nodiscard]] bool is_connected() const { return kind < Kind::ud; }
  [[nodiscard]] uint32_t pd() const { return context_[qpc::kPd]; }

  // qp.cpp
  void make_queues(const Input& in);

  // qp_modify.cpp
  void check_modify(const Input& given) const;
  void take_fields(const Input& given, Opcode opcode, uint32_t optional);
  void take_path(const Input& given);
  void start();
  void update_transport();
  void reset();
  void enter_error();

  // qp_send.cpp
  void post(const SendWqe& wqe);
  ibv_wc_status send_datagram(const SendWqe& wqe);
  void complete_send(ibv_wc_status status, uint32_t length = 0);

  // qp_receive.cpp
  std::optional<XrcDomain::Srq> find(uint32_t srq) override;
  [[nodiscard]] connectx4::Srq* find_xrc_srq(uint32_t srq) const;
  [[nodiscard]] ReceiveQueue* receives();
  [[nodiscard]] Cq& receive_cq_of(const connectx4::Srq* srq) const {
    return kind == Kind::xrc_target ? *srq->cq : *receive_cq_;
  }
  void on_connected_packet(const RxFrame& rx, const wire::Packet& packet);
  void on_datagram(const RxFrame& rx, const wire::Packet& packet);
  void complete_receive(const ibv_wc& wc, bool is_solicited, const RxFrame* datagram = nullptr);

  Hca& hca_;
  Block context_{qpc::kSize};
  State state_ = State::reset;
  Ref<Handle> pd_, xrcd_;
  Ref<Cq> send_cq_, receive_cq_;
  Ref<connectx4::Srq> named_srq_;
  connectx4::Srq* srq_ = nullptr;  // for an XRC target, the SRQ that the last XRCETH named
  Ref<CounterSet> counters_;
  std::optional<uint32_t> user_index_;
  std::optional<Buffer> buffer_;
  std::optional<SendQueue> sq_;
  std::optional<ReceiveRing> rq_;
  Path path_{};
  bool follows_umr_ = false;
  uint32_t transport_entries_ = 0;
  std::unique_ptr<mellanox::TransportQp> transport_;  // of a connected QP that has left the reset state
};

}  // namespace rdmapmd::model::connectx4
