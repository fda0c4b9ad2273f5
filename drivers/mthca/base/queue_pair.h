#pragma once

#include "common/mellanox/base/infiniband_port.h"
#include "common/mellanox/base/queue_pair.h"
#include "mthca/base/entries.h"
#include "mthca/base/hca.h"

namespace rdmapmd::mthca {

// Ends the request at `ring.head`, whose segments end at `end`, by describing it in the one before.
inline void link(SendRing& ring, const uint8_t* start, const uint8_t* end, const uint8_t* base,
                 SendOpcode opcode, uint32_t fence) {
  auto& previous = view<LinkSegment>(ring.at(ring.head++ - 1));
  publish(previous.next_offset_and_opcode,
          static_cast<uint32_t>(start - base) | static_cast<uint32_t>(opcode));
  publish(previous.next_size, LinkSegment::kRung | fence | static_cast<uint32_t>(end - start) / 16);
}

// An empty part is left out, since a length of 0 means 2 GiB.
inline uint8_t* write_pointer(uint8_t* place, const ibv_sge& part) {
  if (part.length == 0) return place;
  view<DataSegment>(place) = {part.length, part.lkey, part.addr};
  return place + sizeof(DataSegment);
}

// For `size` bytes that are in place after the segment's first word.
inline uint8_t* close_inline_segment(uint8_t* place, size_t size) {
  if (size == 0) return place;
  view<Be32>(place) = DataSegment::kInline | static_cast<uint32_t>(size);
  return place + ((sizeof(Be32) + size + 15) & ~size_t{15});
}

class QueuePair final : public mellanox::QueuePair {
 public:
  QueuePair(Hca& hca, const InfinibandPort& port, const Ties& own_ties);
  ~QueuePair() override { reset(); }

  void take(const Step& step, const wire::Mac& next_hop) override;
  void send(const Frame& frame) override;
  [[nodiscard]] uint32_t send_at(uint32_t place) const override {
    return (place - send_offset_) >> log_send_stride_;
  }

  // What the offsets of links count from.
  [[nodiscard]] const uint8_t* base() const { return ring_.data(); }
  // For all that has been linked since the last time.
  void ring();

 private:
  void clear() noexcept override;

  const InfinibandPort& port_;
  const uint32_t log_send_stride_;
  std::unique_ptr<Record> sends_record_;
  uint32_t rung_ = 0;
};

}  // namespace rdmapmd::mthca
