#pragma once

#include <algorithm>
#include <optional>

#include "common/mellanox/work_queues.h"
#include "support/non_movable.h"

namespace rdmapmd::mellanox {

// Encodes the first word of a free WQE, which links it to the WQE at `index`. See Srq.
inline uint32_t srq_link_to(uint32_t index, uint32_t wqe_id_shift) {
  return index << wqe_id_shift | (wqe_id_shift != 0 ? 1 : 0);
}

// Links the WQEs of a new SRQ in order, and gives each an empty scatter list.
inline void link_srq_wqes(uint8_t* wqe, WqSize size, uint32_t wqe_id_shift) {
  for (uint32_t next = 1; next <= size.entries; ++next, wqe += size.stride) {
    view<Be32>(wqe) = next == size.entries ? 0 : srq_link_to(next, wqe_id_shift);
    std::fill_n(&view<DataSegment>(wqe + kWqeHeaderSize), size.stride / 16 - 1,
                DataSegment{0, DataSegment::kInvalidLkey, 0});
  }
}

// The hardware side of an SRQ: a buffer of WQEs, a doorbell record and a context.
class HwSrq : NonMovable {
 public:
  struct Attr {
    struct Xrc {
      uint32_t domain, cq;
    };

    WqSize size;
    uint32_t pd;
    std::optional<Xrc> xrc;
  };

  virtual ~HwSrq() = default;

  [[nodiscard]] virtual uint32_t number() const = 0;
  [[nodiscard]] virtual uint8_t* wqes() const = 0;
  [[nodiscard]] virtual Be32& doorbell_record() const = 0;
  // Requests an event when fewer than `limit` WQEs are posted.
  virtual void arm(uint32_t limit) = 0;
  // Returns the armed limit, or 0 once the limit event has been raised.
  virtual uint32_t query_limit() = 0;
};

}  // namespace rdmapmd::mellanox
