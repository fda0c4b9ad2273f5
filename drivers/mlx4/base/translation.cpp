#include "mlx4/base/translation.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr uint64_t kMttAlignment = 8, kPresent = 1;

uint64_t pages_in(uint64_t address, uint64_t size, unsigned shift) {
  return ((address + size - 1) >> shift) - (address >> shift) + 1;
}

}  // namespace

Translation::Translation(Hca& hca, uint64_t address, uint64_t size, unsigned page_shift)
    : entries_(hca.mtts, (pages_in(address, size, page_shift) + kMttAlignment - 1) & -kMttAlignment,
               kMttAlignment) {
  const uint64_t pages = pages_in(address, size, page_shift);
  hca.memory.provide(hca.layout.mtts, entries_.start(), pages);
  for (uint64_t i = 0; i < pages; ++i)
    view<Be64>(hca.memory.find(hca.layout.mtts, entries_.start() + i)) =
        ((address >> page_shift) + i) << page_shift | kPresent;
}

Key::Key(Hca& hca)
    : commands_(hca.commands),
      index_(hca.keys),
      value_(std::rotl(index() | (arc4random() & -static_cast<uint32_t>(hca.layout.keys.entries)), 8)) {
  hca.memory.provide(hca.layout.keys, index());
}

Key::~Key() {
  if (enabled_) commands_.insist({Opcode::HW2SW_MPT, index(), kNoAnswer});
}

void Key::enable(KeyContext context) {
  context.key = std::rotr(value_, 8);
  commands_.run({Opcode::SW2HW_MPT, index()}, bytes_of(context));
  enabled_ = true;
}

// A card that is given up touches nothing.
void Key::disable() {
  try {
    if (enabled_) commands_.run({Opcode::HW2SW_MPT, index(), kNoAnswer});
  } catch (const Failure&) {
    if (!commands_.has_given_up()) throw;
  }
  enabled_ = false;
}

PhysicalKey::PhysicalKey(Hca& hca, uint32_t pd) : Key(hca) {
  using K = KeyContext;
  enable(
      {.flags = K::kOwnedByDriver | K::kMemoryIo | K::kRegion | K::kPhysical | K::kLocalRead | K::kLocalWrite,
       .pd = pd,
       .length = UINT64_MAX,
       .page_shift = 12});
}

}  // namespace rdmapmd::mlx4
