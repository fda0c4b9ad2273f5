#pragma once

#include "common/mellanox/hcr/infiniband_port.h"
#include "common/mellanox/hcr/qp.h"
#include "mthca/base/descriptors.h"
#include "mthca/base/hca.h"

namespace rdmapmd::mthca {

// Posts the WQE at `ring.head`, which spans `start` to `end`, by linking it from the WQE before it
// (mthca_arbel_post_send).
inline void link_wqe(SendRing& ring, const uint8_t* start, const uint8_t* end, const uint8_t* wqe_base,
                     SendOpcode opcode, uint32_t fence) {
  auto& previous = view<NextSegment>(ring.at(ring.head++ - 1));
  publish(previous.nda_op, static_cast<uint32_t>(start - wqe_base) | static_cast<uint32_t>(opcode));
  publish(previous.ee_nds, NextSegment::kDbd | fence | static_cast<uint32_t>(end - start) / 16);
}

// Skips an empty SGE, since a byte count of 0 means 2 GiB.
inline uint8_t* write_data_segment(uint8_t* pos, const ibv_sge& sge) {
  if (sge.length == 0) return pos;
  view<DataSegment>(pos) = {sge.length, sge.lkey, sge.addr};
  return pos + sizeof(DataSegment);
}

// Writes the header of an inline segment whose `size` bytes are in place. Returns the segment's end.
inline uint8_t* close_inline_segment(uint8_t* pos, size_t size) {
  if (size == 0) return pos;
  view<Be32>(pos) = DataSegment::kInline | static_cast<uint32_t>(size);
  return pos + ((sizeof(Be32) + size + 15) & ~size_t{15});
}

// An InfiniHost QP: its QPC, its linked WQEs and its send doorbell.
class HwQp final : public HcrQp {
 public:
  HwQp(Hca& hca, const InfinibandPort& port, const Attr& qp_attr);
  ~HwQp() override { reset(); }

  void modify(const QpModify& change, const wire::Mac& next_hop) override;
  void send(const MlxPacket& packet) override;
  [[nodiscard]] uint32_t send_wqe_index(uint32_t wqe_id) const override {
    return (wqe_id - sq_offset_) >> log_sq_stride_;
  }

  // The address that the offsets in WQE links and CQEs count from.
  [[nodiscard]] const uint8_t* wqe_base() const { return buffer_.data(); }
  // Rings for all the WQEs that were linked since the last call.
  void ring_doorbell();

 private:
  void init_wqes() noexcept override;

  const InfinibandPort& port_;
  const uint32_t log_sq_stride_;
  std::unique_ptr<DoorbellRecord> sq_db_;
  uint32_t doorbell_head_ = 0;  // the SQ's head at the last doorbell
};

}  // namespace rdmapmd::mthca
