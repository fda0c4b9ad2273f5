#include "common/mellanox/management.h"

#include "common/mellanox/group.h"

namespace rdmapmd::mellanox {

void Management::send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient /*recipient*/) {
  constexpr size_t kMostWaiting = 1024;
  NeighbourRef next_hop = gid.is_unicast() && path_back(gid) ? services_.neighbour_for(gid, false) : nullptr;
  if (!next_hop || (outbox_.size() >= kMostWaiting && !next_hop->state().found)) {
    ++services_.mads_without_neighbour;
    return;
  }
  outbox_.push_back({mad, gid, std::move(next_hop)});
  // A reply must not overtake the readiness of its QP.
  static_cast<Group&>(agent.group).resume();
}

void Management::resume() {
  std::erase_if(outbox_, [this](const Letter& letter) {
    const Neighbour::State next_hop = letter.next_hop->state();
    if (next_hop.found)
      try_quietly([&] { services_.send(letter.mad, letter.gid, next_hop.mac); });
    else if (next_hop.given_up)
      ++services_.mads_without_neighbour;
    return next_hop.found || next_hop.given_up;
  });
}

}  // namespace rdmapmd::mellanox
