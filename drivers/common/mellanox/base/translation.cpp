#include "common/mellanox/base/translation.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint64_t kMttAlignment = 8, kPresent = 1;
constexpr unsigned kLeastPageShift = 12;

using K = KeyContext;
constexpr uint32_t kReadableRegion = K::kOwnedByDriver | K::kMemoryIo | K::kRegion | K::kLocalRead;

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
    : hca_(hca),
      index_(hca.keys),
      value_(std::rotl(index() | (arc4random() & -static_cast<uint32_t>(hca.layout.keys.entries)), 8)) {
  hca.memory.provide(hca.layout.keys, index());
}

Key::~Key() {
  if (enabled_) hca_.commands.insist({Opcode::HW2SW_MPT, index(), kNoAnswer});
}

void Key::enable(KeyContext context, const Translation* pages, unsigned page_shift) {
  const bool connectx = hca_.family == Family::connectx;
  if (pages != nullptr) context.mtt = pages->offset() + (connectx ? 0 : hca_.layout.mtts.base);
  if (connectx)
    context.page_shift = page_shift;
  else
    context.qp = page_shift - kLeastPageShift;
  context.key = std::rotr(value_, 8);
  hca_.commands.run({Opcode::SW2HW_MPT, index()}, bytes_of(context));
  enabled_ = true;
}

// A card that is given up touches nothing.
void Key::disable() {
  try {
    if (enabled_) hca_.commands.run({Opcode::HW2SW_MPT, index(), kNoAnswer});
  } catch (const Failure&) {
    if (!hca_.commands.has_given_up()) throw;
  }
  enabled_ = false;
}

PhysicalKey::PhysicalKey(Hca& hca, uint32_t pd) : Key(hca) {
  enable({.flags = kReadableRegion | K::kPhysical | K::kLocalWrite, .pd = pd, .length = UINT64_MAX}, nullptr,
         kLeastPageShift);
}

Ring::Ring(Hca& hca, size_t size, uint32_t pd, Writer writer)
    : memory_(hca.dma, size), pages_(hca, memory_.address(), memory_.size(), kLeastPageShift) {
  if (hca.family == Family::connectx) return;
  key_ = std::make_unique<Key>(hca);
  key_->enable(
      {.flags = kReadableRegion | (writer == Writer::card ? K::kLocalWrite : 0), .pd = pd, .length = size},
      &pages_, kLeastPageShift);
}

std::unique_ptr<Ring> make_ring_for_card(Hca& hca, uint32_t entries, size_t stride) {
  auto ring = std::make_unique<Ring>(hca, entries * stride, hca.own_pd(), Ring::Writer::card);
  if (hca.family == Family::infinihost)
    for (size_t i = 1; i <= entries; ++i) give_back(ring->data()[i * stride - 1]);
  return ring;
}

}  // namespace rdmapmd::mellanox
