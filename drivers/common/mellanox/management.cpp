#include "common/mellanox/management.h"

#include "common/mellanox/group.h"

namespace rdmapmd::mellanox {

void Management::send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient /*recipient*/) {
  constexpr size_t kMostWaiting = 1024;
  if (!gid.is_unicast() || !path_back(gid)) return;
  NeighbourRef next_hop = services_.neighbour_for(gid, false);
  if (outbox_.size() >= kMostWaiting && !next_hop->state().found) return;
  outbox_.push_back({mad, gid, std::move(next_hop)});
  // A reply must not overtake the readiness of its QP.
  static_cast<Group&>(agent.group).resume();
}

void Management::resume() {
  std::erase_if(outbox_, [this](const Letter& letter) {
    const Neighbour::State next_hop = letter.next_hop->state();
    if (next_hop.found) try_quietly([&] { services_.send(letter.mad, letter.gid, next_hop.mac); });
    return next_hop.found || next_hop.given_up;
  });
}

}  // namespace rdmapmd::mellanox
