#pragma once

#include <poll.h>

#include "support/two_nodes.h"

namespace rdmapmd::test {

// Sleeps until the node's poll group has work, for 50 ms at most. Tests with many processes cannot afford to
// busy-poll.
inline void wait_for_work(Node& node) {
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(node.group, &wait);
  pollfd watched{wait.fd, POLLIN};
  const timespec timeout{0,
                         wait.timeout_ns < 0 ? 50'000'000 : std::min<int64_t>(wait.timeout_ns, 50'000'000)};
  ppoll(&watched, 1, &timeout, nullptr);
}

// Polls a node, sleeping between polls, until `done` returns true.
inline void poll_until(Node& node, const std::function<bool()>& done) {
  repeat_until([&node] { wait_for_work(node), node.progress(); }, done);
}

inline ibv_wc next_completion(Node& node) {
  ibv_wc wc{};
  poll_until(node, [&] { return rdmapmd_poll_cq(node.cq, &wc, 1) == 1; });
  return wc;
}

}  // namespace rdmapmd::test
