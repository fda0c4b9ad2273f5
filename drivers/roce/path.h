#pragma once

#include "support/list.h"
#include "transport/queue_pair.h"
#include "wire/frame.h"

namespace rdmapmd::roce {

// A QP's way to its peer. It is in the list of its next hop.
struct Path : wire::Route, rdmapmd::Link<Path> {
  enum class Exit : uint8_t { port, loopback, nowhere };

  explicit Path(transport::QueuePair& owner) : qp(owner) {}

  void set_route(const wire::Route& route) { static_cast<wire::Route&>(*this) = route; }

  void open(Exit way, const wire::Mac& next_hop) {
    exit = way;
    set_next_hop(next_hop);
    qp.set_route(this);
  }

  Exit exit = Exit::nowhere;
  transport::QueuePair& qp;
};

}  // namespace rdmapmd::roce
