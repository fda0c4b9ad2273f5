#include "common/mellanox/hcr/mcg.h"

namespace rdmapmd::mellanox {

struct McgTable::Mgm {
  static constexpr uint32_t kEthernet = 1 << 30, kValid = 1U << 31, kHeaderWords = 8;

  Be32 next_gid_index;  // shifted left by 6
  Be32 members_count;   // the top two bits are the protocol
  Reserved<8> reserved;
  wire::Address gid;
  std::array<Be32, 256 - kHeaderWords> members;
};

McgTable::Destination McgTable::Destination::of(const wire::Mac& mac, uint8_t port) {
  const auto unicast = static_cast<uint8_t>((mac[0] & 1) == 0 ? 2 : 0);
  return {{{0, 0, 0, 0, 0, port, 0, unicast, 0, 0, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]}}, true};
}

McgTable::Member::Member(McgTable& table, const Destination& destination, uint32_t qp)
    : table_(table),
      destination_(destination),
      qp_(qp),
      hash_(static_cast<uint16_t>(table.hcr_.run(
          {.opcode = Opcode::MGID_HASH, .op_modifier = destination.ethernet}, bytes_of(destination.gid)))) {
  table.attach(hash_, destination, qp);
}

McgTable::Member::~Member() { table_.detach(hash_, destination_, qp_); }

McgTable::McgTable(Hca& hca)
    : max_qps_per_mgm(hca.caps.mgm_entry_size / 4 - Mgm::kHeaderWords),
      hcr_(hca.hcr),
      family_(hca.family),
      amgm_indexes_("multicast groups", hca.profile.mcg.entries / 2, hca.profile.mcg.entries),
      chains_(hca.profile.mcg.entries / 2) {}

// A new MGM is written before the link to it, so that the HCA never follows a link to a stale entry.
void McgTable::attach(uint32_t hash, const Destination& destination, uint32_t qp) {
  const std::scoped_lock lock(mutex_);
  Chain& chain = chains_.at(hash);
  auto entry = std::ranges::find(chain, destination, &Entry::destination);
  if (entry == chain.end())
    entry = chain.insert(
        entry, {destination, {qp}, chain.empty() ? nullptr : std::make_unique<ResourceId>(amgm_indexes_)});
  else if (entry->members.size() < max_qps_per_mgm)
    entry->members.push_back(qp);
  else
    throw Failure(ENOMEM, "the multicast group has its limit of {} QPs", max_qps_per_mgm);
  const auto write = [&](Chain::iterator which) {
    const auto [command, mgm] = write_mcg_for(hash, which);
    hcr_.run(command, bytes_of(mgm));
  };
  try {
    write(entry);
    if (entry->members.size() == 1 && entry != chain.begin()) write(std::prev(entry));
  } catch (...) {
    entry->members.pop_back();
    if (entry->members.empty()) chain.erase(entry);
    throw;
  }
}

void McgTable::detach(uint32_t hash, const Destination& destination, uint32_t qp) noexcept {
  const std::scoped_lock lock(mutex_);
  Chain& chain = chains_[hash];
  auto changed = std::ranges::find(chain, destination, &Entry::destination);
  std::erase(changed->members, qp);
  if (changed->members.empty()) {
    changed = chain.erase(changed);
    if (changed != chain.begin())
      --changed;
    else if (!chain.empty())
      changed->amgm_index.reset();
  }
  const auto [command, mgm] = write_mcg_for(hash, changed);
  hcr_.run_teardown(command, bytes_of(mgm));
}

std::pair<Command, McgTable::Mgm> McgTable::write_mcg_for(uint32_t hash, Chain::const_iterator entry) const {
  const auto end = chains_[hash].end();
  if (entry == end) return {{Opcode::WRITE_MCG, hash}, {}};
  const auto index_of = [hash](const Entry& each) {
    return each.amgm_index ? static_cast<uint32_t>(each.amgm_index->start()) : hash;
  };
  Mgm mgm{.next_gid_index = std::next(entry) == end ? 0 : index_of(*std::next(entry)) << 6,
          .gid = entry->destination.gid};
  // ConnectX has a count of the QPs, and InfiniHost a valid bit in each.
  const bool counts = family_ == Family::connectx;
  if (counts)
    mgm.members_count =
        (entry->destination.ethernet ? Mgm::kEthernet : 0) | static_cast<uint32_t>(entry->members.size());
  std::ranges::transform(entry->members, mgm.members.begin(),
                         [=](uint32_t qp) { return counts ? qp : qp | Mgm::kValid; });
  return {{Opcode::WRITE_MCG, index_of(*entry)}, mgm};
}

}  // namespace rdmapmd::mellanox
