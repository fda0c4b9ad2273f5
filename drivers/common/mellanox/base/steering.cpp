#include "common/mellanox/base/steering.h"

namespace rdmapmd::mellanox {

struct Steering::Image {
  static constexpr uint32_t kEthernet = 1 << 30, kValid = 1U << 31, kHeaderWords = 8;

  Be32 next;  // an index, times 64
  Be32 protocol_and_count;
  Unused<8> unused;
  wire::Address gid;
  std::array<Be32, 256 - kHeaderWords> members;
};

Steering::Destination Steering::Destination::of(const wire::Mac& mac, uint8_t port) {
  const auto unicast = static_cast<uint8_t>((mac[0] & 1) == 0 ? 2 : 0);
  return {{{0, 0, 0, 0, 0, port, 0, unicast, 0, 0, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]}}, true};
}

Steering::Member::Member(Steering& steering, const Destination& destination, uint32_t qp)
    : steering_(steering),
      destination_(destination),
      qp_(qp),
      bucket_(static_cast<uint16_t>(steering.commands_.run(
          {.opcode = Opcode::MGID_HASH, .variant = destination.ethernet}, bytes_of(destination.gid)))) {
  steering.join(bucket_, destination, qp);
}

Steering::Member::~Member() { steering_.leave(bucket_, destination_, qp_); }

Steering::Steering(Hca& hca)
    : most_members(hca.can.multicast_entry_size / 4 - Image::kHeaderWords),
      commands_(hca.commands),
      family_(hca.family),
      overflow_("multicast groups", hca.layout.multicast.entries / 2, hca.layout.multicast.entries),
      chains_(hca.layout.multicast.entries / 2) {}

// An entry is written before the link to it.
void Steering::join(uint32_t bucket, const Destination& destination, uint32_t qp) {
  const std::scoped_lock lock(mutex_);
  Chain& chain = chains_.at(bucket);
  auto entry = std::ranges::find(chain, destination, &Entry::destination);
  if (entry == chain.end())
    entry = chain.insert(entry,
                         {destination, {qp}, chain.empty() ? nullptr : std::make_unique<Number>(overflow_)});
  else if (entry->members.size() < most_members)
    entry->members.push_back(qp);
  else
    throw Failure(ENOMEM, "the multicast group has its limit of {} QPs", most_members);
  const auto write = [&](Chain::iterator which) {
    const auto [command, image] = image_of(bucket, which);
    commands_.run(command, bytes_of(image));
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

void Steering::leave(uint32_t bucket, const Destination& destination, uint32_t qp) noexcept {
  const std::scoped_lock lock(mutex_);
  Chain& chain = chains_[bucket];
  auto changed = std::ranges::find(chain, destination, &Entry::destination);
  std::erase(changed->members, qp);
  if (changed->members.empty()) {
    changed = chain.erase(changed);
    if (changed != chain.begin())
      --changed;
    else if (!chain.empty())
      changed->overflow.reset();
  }
  const auto [command, image] = image_of(bucket, changed);
  commands_.insist(command, bytes_of(image));
}

std::pair<Command, Steering::Image> Steering::image_of(uint32_t bucket, Chain::const_iterator entry) const {
  const auto end = chains_[bucket].end();
  if (entry == end) return {{Opcode::WRITE_MCG, bucket}, {}};
  const auto index_of = [bucket](const Entry& each) {
    return each.overflow ? static_cast<uint32_t>(each.overflow->start()) : bucket;
  };
  Image image{.next = std::next(entry) == end ? 0 : index_of(*std::next(entry)) << 6,
              .gid = entry->destination.gid};
  // ConnectX counts the members, and InfiniHost marks each.
  const bool counts = family_ == Family::connectx;
  if (counts)
    image.protocol_and_count =
        (entry->destination.ethernet ? Image::kEthernet : 0) | static_cast<uint32_t>(entry->members.size());
  std::ranges::transform(entry->members, image.members.begin(),
                         [=](uint32_t qp) { return counts ? qp : qp | Image::kValid; });
  return {{Opcode::WRITE_MCG, index_of(*entry)}, image};
}

}  // namespace rdmapmd::mellanox
