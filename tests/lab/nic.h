#pragma once

#include <future>

#include "support/two_nodes.h"

namespace rdmapmd::test {

// Our adapter on EAL's only port. It is opened once, since a NIC takes seconds to start under emulation.
Node& nic();

// The kernel's calls wait for ARP, which our side answers only while it is polled.
template <class Call>
auto while_polling(Call call) {
  auto result = std::async(std::launch::async, call);
  repeat_until([] { nic().progress(); },
               [&] { return result.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready; });
  return result.get();
}

}  // namespace rdmapmd::test
