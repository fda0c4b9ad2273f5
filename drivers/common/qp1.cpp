#include "common/qp1.h"

namespace rdmapmd {

Qp1::Qp1(Group& group, const Options& options)
    : agent(group, options.id_prefix, options.routing, options.port_space, *this),
      driver_(options.driver),
      clock_(options.clock),
      max_blocked_(options.max_blocked) {}

void Qp1::send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient recipient) {
  if (!gid.is_unicast() || !agent.routing.path_back(gid)) return driver_.count_drop(Drop::no_route, gid);
  if (queue_.size() == kMaxQueuedMads) return driver_.count_drop(Drop::queue_full, gid);
  TxMad next{mad, gid, now()};
  if (!driver_.address(next, recipient)) return driver_.count_drop(Drop::no_route, gid);
  queue_.push_back(std::move(next));
  driver_.on_queued();
}

}  // namespace rdmapmd
