#pragma once

#include <future>

#include "support/two_nodes.h"

namespace rdmapmd::test {

// Our software adapter on EAL's only ethdev port. It is opened once, because a NIC takes seconds to start
// under emulation.
Node& nic();

// Runs a kernel verbs call while polling our adapter. The call may wait for an ARP reply, which we send only
// when polled.
template <class Call>
auto while_polling(Call call) {
  auto result = std::async(std::launch::async, call);
  repeat_until([] { nic().progress(); },
               [&] { return result.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready; });
  return result.get();
}

}  // namespace rdmapmd::test
