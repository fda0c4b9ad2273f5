#include "common/mellanox/base/context_memory.h"

#include <algorithm>

namespace rdmapmd::mellanox {
namespace {

constexpr uint64_t kControlEntries = 1 << 24, kMostKeys = 1 << 19, kMulticastEntries = 512;

}  // namespace

Layout::Layout(const Capabilities& card, uint32_t queues) {
  const auto table = [](const Capabilities::Resource& resource, uint64_t wanted) {
    return Table{
        std::min<uint64_t>(std::bit_ceil(std::max(wanted, uint64_t{2} * resource.reserved)), resource.most),
        resource.entry_size};
  };
  control = {4 * kControlEntries, card.control_entry_size};
  qps = table(card.qps, queues);
  aux = {qps.entries, card.aux_entry_size};
  alternate = {qps.entries, card.alternate_entry_size};
  fetches = {qps.entries, card.fetch_entry_size << kLogFetches};
  srqs = table(card.srqs, queues);
  cqs = table(card.cqs, queues);
  eqs = {card.eqs.most, card.eqs.entry_size};
  keys = table(card.keys, kMostKeys);
  mtts = {card.mtts.most, card.mtts.entry_size};
  multicast = {kMulticastEntries, card.multicast_entry_size};
  uar_contexts = {card.uars.most, card.uar_context_size};
  uar_scratch = {card.uars.most, card.uar_scratch_size};
  ees = ee_aux = {1, card.ee_entry_size};

  const auto size_of = [](const Table* each) {
    return each->entry_size == 0
               ? 0
               : std::max<uint64_t>(each->entries * each->entry_size, pci::DmaBuffer::kPage);
  };
  std::array all{&control, &qps,  &aux,       &alternate,    &fetches,     &srqs, &cqs,   &eqs,
                 &keys,    &mtts, &multicast, &uar_contexts, &uar_scratch, &ees,  &ee_aux};
  std::ranges::stable_sort(all, std::greater(), size_of);
  for (Table* each : all) each->base = std::exchange(size, size + size_of(each));
  size = (size + kLoanSize - 1) & -kLoanSize;
  if (size > card.context_bytes) throw Failure(ENOMEM, "the card has no room for {} QPs: lower qps=", queues);
}

Table Layout::control_of(const Table& table) const {
  const uint64_t quarter = &table == &qps ? 0 : &table == &srqs ? 1 : &table == &cqs ? 2 : 3;
  return {kControlEntries, control.entry_size, control.at(quarter * kControlEntries)};
}

ContextMemory::ContextMemory(pci::DmaSpace& space, Commands& commands, const Layout& layout)
    : space_(space),
      commands_(commands),
      aux_(space, commands, Opcode::MAP_ICM_AUX, Opcode::UNMAP_ICM_AUX,
           commands.run({.opcode = Opcode::SET_ICM_SIZE, .immediate = layout.size})) {}

void ContextMemory::provide(const Table& table, uint64_t first, uint64_t count) {
  if (table.entry_size == 0) return;
  const std::scoped_lock lock(mutex_);
  for (uint64_t place = table.at(first) & -kLoanSize; place < table.at(first + count); place += kLoanSize)
    pieces_.try_emplace(place, *this, place);
}

uint8_t* ContextMemory::find(const Table& table, uint64_t index) {
  const std::scoped_lock lock(mutex_);
  return pieces_.at(table.at(index) & -kLoanSize).data() + table.at(index) % kLoanSize;
}

}  // namespace rdmapmd::mellanox
