#include "roce/port/link_state.h"

#include <rte_alarm.h>

#include <thread>

namespace rdmapmd::roce {

int LinkState::update(uint16_t port_id, LinkState* self) {
  rte_eth_link link{};
  const int status = rte_eth_link_get_nowait(port_id, &link);
  self->up_ = status == 0 && link.link_status == RTE_ETH_LINK_UP;
  return status;
}

bool LinkState::query() { return ethdev_.call(update, this) == 0 && up_; }

bool LinkState::last_known() {
  if (ethdev_.removed()) return false;
  if (!query_pending_.exchange(true) && rte_eal_alarm_set(1, on_alarm, this) != 0) query_pending_ = false;
  return up_;
}

// This runs on EAL's interrupt thread. It must not wait for another control call, because on a PMD such as
// iavf that call's reply arrives through the same thread.
void LinkState::on_alarm(void* self) {
  auto* state = static_cast<LinkState*>(self);
  state->ethdev_.try_call(update, state);
  state->query_pending_ = false;
}

bool LinkState::wait(std::chrono::milliseconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!query() && !ethdev_.removed() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return up_;
}

void LinkState::stop() { rte_eal_alarm_cancel(on_alarm, this); }

}  // namespace rdmapmd::roce
