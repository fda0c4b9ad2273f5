#include "common/mellanox/hcr/icm.h"

#include <algorithm>

namespace rdmapmd::mellanox {
namespace {

constexpr uint64_t kCmptEntriesPerType = 1 << 24, kMaxMpts = 1 << 19, kMgmEntries = 512;

}  // namespace

IcmProfile::IcmProfile(const Capabilities& caps, uint32_t queues) {
  const auto table = [](const Capabilities::Resource& resource, uint64_t wanted) {
    return IcmTable{
        std::min<uint64_t>(std::bit_ceil(std::max(wanted, uint64_t{2} * resource.reserved)), resource.max),
        resource.entry_size};
  };
  cmpt = {4 * kCmptEntriesPerType, caps.cmpt_entry_size};
  qps = table(caps.qps, queues);
  auxc = {qps.entries, caps.auxc_entry_size};
  altc = {qps.entries, caps.altc_entry_size};
  rdmarc = {qps.entries, caps.rdmarc_entry_size << kLogRdmarcPerQp};
  srqs = table(caps.srqs, queues);
  cqs = table(caps.cqs, queues);
  eqs = {caps.eqs.max, caps.eqs.entry_size};
  mpts = table(caps.mpts, kMaxMpts);
  mtts = {caps.mtts.max, caps.mtts.entry_size};
  mcg = {kMgmEntries, caps.mgm_entry_size};
  uarc = {caps.uars.max, caps.uarc_size};
  uar_scratch = {caps.uars.max, caps.uar_scratch_size};
  eec = eeec = {1, caps.eec_entry_size};

  const auto size_of = [](const IcmTable* each) {
    return each->entry_size == 0
               ? 0
               : std::max<uint64_t>(each->entries * each->entry_size, pci::DmaBuffer::kPage);
  };
  std::array all{&cmpt, &qps,  &auxc, &altc, &rdmarc,      &srqs, &cqs, &eqs,
                 &mpts, &mtts, &mcg,  &uarc, &uar_scratch, &eec,  &eeec};
  std::ranges::stable_sort(all, std::greater(), size_of);
  for (IcmTable* each : all) each->base = std::exchange(size, size + size_of(each));
  size = (size + kIcmChunkSize - 1) & -kIcmChunkSize;
  if (size > caps.max_icm_size)
    throw Failure(ENOMEM, "the card's ICM is too small for {} QPs: lower qps=", queues);
}

IcmTable IcmProfile::cmpt_of(const IcmTable& table) const {
  const uint64_t quarter = &table == &qps ? 0 : &table == &srqs ? 1 : &table == &cqs ? 2 : 3;
  return {kCmptEntriesPerType, cmpt.entry_size, cmpt.at(quarter * kCmptEntriesPerType)};
}

Icm::Icm(pci::DmaSpace& space, Hcr& hcr, const IcmProfile& profile)
    : space_(space),
      hcr_(hcr),
      icm_aux_(space, hcr, Opcode::MAP_ICM_AUX, Opcode::UNMAP_ICM_AUX,
               hcr.run({.opcode = Opcode::SET_ICM_SIZE, .in_param = profile.size})) {}

void Icm::map(const IcmTable& table, uint64_t first, uint64_t count) {
  if (table.entry_size == 0) return;
  const std::scoped_lock lock(mutex_);
  for (uint64_t icm_address = table.at(first) & -kIcmChunkSize; icm_address < table.at(first + count);
       icm_address += kIcmChunkSize)
    chunks_.try_emplace(icm_address, *this, icm_address);
}

uint8_t* Icm::find(const IcmTable& table, uint64_t index) {
  const std::scoped_lock lock(mutex_);
  return chunks_.at(table.at(index) & -kIcmChunkSize).data() + table.at(index) % kIcmChunkSize;
}

}  // namespace rdmapmd::mellanox
