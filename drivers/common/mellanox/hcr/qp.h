#pragma once

#include "common/mellanox/hcr/mr.h"
#include "common/mellanox/hcr/qp_context.h"
#include "rdmapmd.h"

namespace rdmapmd::mellanox {

// A QP of the MLX transport, which sends packets whose headers the driver has built. QP0 and QP1 are such
// QPs.
inline constexpr ibv_qp_type kMlxQpType = IBV_QPT_DRIVER;

// The number of send WQEs that must stay free, because the HCA prefetches them (Linux's sq_spare_wqes).
inline uint32_t sq_headroom(const Capabilities& caps, uint32_t stride) {
  return caps.sq_prefetch == 0 ? 0 : caps.sq_prefetch / stride + 1;
}
WqSize sq_size_for(const Capabilities& caps, uint32_t wrs, uint32_t size);
WqSize rq_size_for(const Capabilities& caps, uint32_t wrs, uint32_t sges);

// The inline data that a WQE of `size` bytes holds.
uint32_t max_inline_for(const Capabilities& caps, ibv_qp_type type, uint32_t size);
// Chooses the SQ's size for `init.cap`, and writes the actual capabilities back.
WqSize size_send_queue(const Capabilities& caps, const rdmapmd_device_info& info, rdmapmd_qp_init& init);

// A QP of mlx4 or mthca, whose SQ and RQ are in one buffer. The destructor of a family's class must call
// reset().
class HcrQp : public HwQp {
 public:
  // The attributes that are fixed at creation.
  struct Attr {
    std::shared_ptr<const ResourceId> index;  // in the QP table; null for QP0 and QP1
    uint32_t number;
    ibv_qp_type type;
    uint32_t pd, uar, send_cq, recv_cq;
    WqSize sq, rq;
    std::optional<uint32_t> srq;
    uint32_t xrc_domain = 0;
  };

  // A send on an MLX QP. It is always signaled.
  struct MlxPacket {
    std::span<const uint8_t> headers;  // ConnectX sends them inline, and InfiniHost from `headers_sge`
    ibv_sge headers_sge, payload;
    uint32_t flags, rlid_word;  // the last two words of the MLX segment (struct mlx4_wqe_mlx_seg)
    bool has_icrc;
  };

  virtual void send(const MlxPacket& packet) = 0;
  // Converts the `wqe_id` of a send CQE to an index in the SQ.
  [[nodiscard]] virtual uint32_t send_wqe_index(uint32_t wqe_id) const { return wqe_id; }
  void reset() noexcept final;
  Psns query() final;

  const Attr attr;

 protected:
  // The queue that comes second in the buffer is aligned to its stride.
  HcrQp(Hca& hca, const Attr& qp_attr, bool rq_first);

  // Writes the initial contents of the WQEs. It leaves the head and tail counters alone.
  virtual void init_wqes() noexcept = 0;

  // Fills in the QPC's fields that come from `attr` and that both families have, and runs the transition's
  // command. `sqd_event` requests an event when the SQ has drained.
  template <class Context>
  void transition_to(QpState to, QpParam<Context>& param, bool sqd_event) {
    constexpr uint16_t kPmMigrated = 3 << 11;
    // With an SRQ, RIC makes the responder report invalid end-to-end credits.
    constexpr uint32_t kRic = 1 << 4, kSrqEnable = 1 << 24;
    Context& context = param.context;
    context.state = static_cast<uint8_t>(static_cast<uint8_t>(to) << 4);
    context.service_type = service_type();
    context.flags = context.flags | kPmMigrated;
    context.pd = attr.pd;
    context.rq_size_stride = size_stride(attr.rq);
    context.sq_size_stride = size_stride(attr.sq);
    context.usr_page = attr.uar;
    context.local_qpn = attr.number;
    context.cqn_send = attr.send_cq;
    context.cqn_recv = attr.recv_cq;
    if (attr.srq) {
      set_bits(context.params2, kRic);
      context.srqn = kSrqEnable | *attr.srq;
    }
    run(to, bytes_of(param), sqd_event);
  }

  Hca& hca_;
  const uint32_t sq_offset_, rq_offset_;
  QueueBuffer buffer_;
  std::unique_ptr<DoorbellRecord> rq_db_;

 private:
  // The encoding of the QPC's sq_size_stride and rq_size_stride.
  static uint8_t size_stride(WqSize size) {
    if (size.entries == 0) return 0;
    return static_cast<uint8_t>(log2_of(size.entries) << 3 | log2_of(size.stride / sizeof(DataSegment)));
  }
  [[nodiscard]] uint8_t service_type() const;
  void run(QpState to, InMailbox param, bool sqd_event);
};

}  // namespace rdmapmd::mellanox
