#pragma once

#include "common/mellanox/send_queue.h"
#include "mlx5/adapter.h"

namespace rdmapmd::mlx5 {

// Writes send WQEs. rdma-core's _mlx5_post_send shows their layout.
class SendQueue final : public mellanox::SendQueue {
 public:
  // The control segment and the others that can come before a WQE's data.
  static uint32_t headers_size(ibv_qp_type type);
  // The largest WQE that a QP with these capabilities may need, in whole blocks.
  static uint32_t wqe_size_for(ibv_qp_type type, const ibv_qp_cap& cap, bool has_windows);

  SendQueue(mellanox::Group& group, HwQp& qp, const rdmapmd_qp_init& init);

  // Completes the WQE that starts at `block`, and those before it. It sets wc.wr_id.
  bool complete_block(uint32_t block, ibv_wc& wc) { return complete(wqe_info_[block & block_mask_].wr, wc); }
  // A bind and a local invalidation are both UMR WQEs, and their CQEs look the same.
  [[nodiscard]] ibv_wc_opcode umr_opcode(uint32_t block) const {
    return wqe_info_[block & block_mask_].is_bind ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
  }

  void release_datagrams(bool even_if_unresolved) override;
  void clear() override;

 private:
  // Describes the WQE that starts at a WQEBB, since a CQE gives only that WQEBB's index.
  struct WqeInfo {
    uint16_t wr;  // the low bits of its index in the SendRing
    bool is_bind;
  };
  // A UD WQE that is written, but waits for its next hop's MAC address. No doorbell goes beyond it.
  struct HeldWqe {
    NeighbourRef next_hop;
    BlockRing before;  // the ring as it was without this WQE
  };

  void write_wqe(const ibv_send_wr& wr) override;
  size_t write_fast_path(std::span<const ibv_send_wr> wrs) override;
  void write_doorbell() override;
  template <bool kXrc>
  size_t write_fast_path_for(std::span<const ibv_send_wr> wrs);
  void write_umr(const ibv_send_wr& wr, uint32_t flags);
  uint8_t* write_address(uint8_t* pos, const ibv_send_wr& wr);

  BlockRing& blocks_;
  const uint32_t block_mask_;
  const bool xrc_;
  bool follows_umr_ = false;
  uint32_t doorbell_head_ = 0;  // the BlockRing's head at the last doorbell
  std::vector<WqeInfo> wqe_info_;
  std::vector<HeldWqe> held_wqes_;  // by slot of the SendRing
  uint32_t first_held_ = 0;         // the SendRing index of the oldest held WQE
};

}  // namespace rdmapmd::mlx5
