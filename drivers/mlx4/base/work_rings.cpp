#include "mlx4/base/work_rings.h"

namespace rdmapmd::mlx4 {

uint8_t* write_inline(uint8_t* place, std::span<const ibv_sge> parts) {
  const auto offset_in = [](const uint8_t* at, size_t unit) {
    return reinterpret_cast<uintptr_t>(at) % unit;
  };
  uint8_t* end = place + sizeof(Be32);
  const auto close_segment = [&] {
    publish(view<Be32>(place), DataSegment::kInline | static_cast<uint32_t>(end - place - sizeof(Be32)));
    place = end;
  };
  for (const ibv_sge& part : parts) {
    for (std::span rest(reinterpret_cast<const uint8_t*>(part.addr), part.length); !rest.empty();) {
      const size_t size = std::min(rest.size(), kChunk - offset_in(end, kChunk));
      end = std::copy_n(rest.begin(), size, end);
      rest = rest.subspan(size);
      if (offset_in(end, kChunk) != 0) continue;
      close_segment();
      end += sizeof(Be32);
    }
  }
  if (end != place + sizeof(Be32)) close_segment();
  return place + (-offset_in(place, sizeof(DataSegment)) % sizeof(DataSegment));
}

void SendRing::clear() {
  head = tail = 0;
  for (uint32_t index = 0; index < shape.entries; ++index) {
    view<ControlSegment>(at(index)) = {.owner_and_opcode = 1U << 31,
                                       .size = std::min(shape.stride / 16, 0x3fU)};
    stamp(index);
  }
}

}  // namespace rdmapmd::mlx4
