#include "common/mellanox/hcr/mr.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint64_t kMttAlignment = 8, kMttPresent = 1;
constexpr unsigned kMinPageShift = 12;

using M = MptEntry;
constexpr uint32_t kReadableRegion = M::kSwOwns | M::kMio | M::kRegion | M::kLocalRead;

uint64_t pages_in(uint64_t address, uint64_t size, unsigned shift) {
  return ((address + size - 1) >> shift) - (address >> shift) + 1;
}

}  // namespace

Mtt::Mtt(Hca& hca, uint64_t address, uint64_t size, unsigned page_shift)
    : entries_(hca.mtts, (pages_in(address, size, page_shift) + kMttAlignment - 1) & -kMttAlignment,
               kMttAlignment) {
  const uint64_t pages = pages_in(address, size, page_shift);
  hca.icm.map(hca.profile.mtts, entries_.start(), pages);
  for (uint64_t i = 0; i < pages; ++i)
    view<Be64>(hca.icm.find(hca.profile.mtts, entries_.start() + i)) =
        ((address >> page_shift) + i) << page_shift | kMttPresent;
}

Mpt::Mpt(Hca& hca)
    : hca_(hca),
      index_(hca.mpts),
      key_(std::rotl(index() | (arc4random() & -static_cast<uint32_t>(hca.profile.mpts.entries)), 8)) {
  hca.icm.map(hca.profile.mpts, index());
}

Mpt::~Mpt() {
  if (enabled_) hca_.hcr.run_teardown({Opcode::HW2SW_MPT, index(), kNoOutbox});
}

void Mpt::enable(MptEntry entry, const Mtt* mtt, unsigned page_shift) {
  const bool connectx = hca_.family == Family::connectx;
  if (mtt != nullptr) entry.mtt_addr = mtt->offset() + (connectx ? 0 : hca_.profile.mtts.base);
  if (connectx)
    entry.entity_size = page_shift;
  else
    entry.qpn = page_shift - kMinPageShift;
  entry.key = std::rotr(key_, 8);
  hca_.hcr.run({Opcode::SW2HW_MPT, index()}, bytes_of(entry));
  enabled_ = true;
}

// A failed device does no DMA, so its MPT entries count as disabled.
void Mpt::disable() {
  try {
    if (enabled_) hca_.hcr.run({Opcode::HW2SW_MPT, index(), kNoOutbox});
  } catch (const Failure&) {
    if (!hca_.hcr.has_failed()) throw;
  }
  enabled_ = false;
}

PhysicalMpt::PhysicalMpt(Hca& hca, uint32_t pd) : Mpt(hca) {
  enable({.flags = kReadableRegion | M::kPhysical | M::kLocalWrite, .pd = pd, .length = UINT64_MAX}, nullptr,
         kMinPageShift);
}

QueueBuffer::QueueBuffer(Hca& hca, size_t size, uint32_t pd, Writer writer)
    : memory_(hca.dma, size), mtt_(hca, memory_.address(), memory_.size(), kMinPageShift) {
  if (hca.family == Family::connectx) return;
  mpt_ = std::make_unique<Mpt>(hca);
  mpt_->enable(
      {.flags = kReadableRegion | (writer == Writer::card ? M::kLocalWrite : 0), .pd = pd, .length = size},
      &mtt_, kMinPageShift);
}

std::unique_ptr<QueueBuffer> make_hw_owned_buffer(Hca& hca, uint32_t entries, size_t stride) {
  auto buffer =
      std::make_unique<QueueBuffer>(hca, entries * stride, hca.driver_pd(), QueueBuffer::Writer::card);
  if (hca.family == Family::infinihost)
    for (size_t i = 1; i <= entries; ++i) return_to_hw(buffer->data()[i * stride - 1]);
  return buffer;
}

}  // namespace rdmapmd::mellanox
