#pragma once

#include <poll.h>

#include "support/two_nodes.h"

namespace rdmapmd::test {

// Until there is work, as a process among many must.
inline void nap(Node& node) {
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(node.group, &wait);
  pollfd watched{wait.fd, POLLIN};
  const timespec timeout{0,
                         wait.timeout_ns < 0 ? 50'000'000 : std::min<int64_t>(wait.timeout_ns, 50'000'000)};
  ppoll(&watched, 1, &timeout, nullptr);
}

inline void drive_until(Node& node, const std::function<bool()>& done) {
  repeat_until([&node] { nap(node), node.progress(); }, done);
}

inline ibv_wc next_completion(Node& node) {
  ibv_wc wc{};
  drive_until(node, [&] { return rdmapmd_poll_cq(node.cq, &wc, 1) == 1; });
  return wc;
}

}  // namespace rdmapmd::test
