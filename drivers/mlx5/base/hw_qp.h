#pragma once

#include "common/mellanox/hw_qp.h"
#include "mlx5/base/port.h"

namespace rdmapmd::mlx5 {

// The QP type of QP1. Its send WQEs have the same format as a UD QP's.
inline constexpr ibv_qp_type kGsiQpType = IBV_QPT_DRIVER;

// A QP, from CREATE_QP to DESTROY_QP. Its buffer has the RQ and then the SQ.
class HwQp final : public mellanox::HwQp {
 public:
  // The attributes that are fixed at creation.
  struct Attr {
    ibv_qp_type type;
    uint32_t pd, send_cq, recv_cq, counter_set;
    uint32_t send_wrs, send_blocks, max_wqe_size;  // all are 0 for an XRC target
    WqSize rq;
    // A context always names an SRQ and an XRC domain, even if the QP uses neither.
    uint32_t srq, xrc_domain;
    bool uses_srq;
  };

  HwQp(Hca& hca, const Port& port, const Uar& uar, const Attr& attr);
  ~HwQp() override { reset(); }

  void modify(const QpModify& change, const wire::Mac& next_hop) override;
  void reset() noexcept override;
  Psns query() override;

  // Rings for the WQEs up to `posted.head`. `posted` is `blocks`, or an earlier copy of it if the later WQEs
  // are held back.
  void ring_doorbell(const BlockRing& posted) const { ring_send_doorbell(posted, db_record_, uar_); }

  BlockRing blocks{};

 private:
  using Input = Mailbox<0x110>;

  [[nodiscard]] Input input_for(Op opcode) const;
  [[nodiscard]] size_t queues_size() const {
    return sq_offset_ + size_t{attr_.send_blocks} * BlockRing::kBlock;
  }
  Object create();
  void set_path(Input& input, const ibv_qp_attr& next, const wire::Mac& next_hop) const;
  void set_attributes(Input& input, const QpModify& change) const;

  Hca& hca_;
  const Port& port_;
  const Uar& uar_;
  const Attr attr_;
  const size_t sq_offset_;
  std::optional<QueueMemory> memory_;  // an XRC target has none
  DoorbellRecord db_record_;
  const Object object_;
};

}  // namespace rdmapmd::mlx5
