#include "common/mellanox/adapter.h"

#include "common/mellanox/log.h"
#include "common/sleep.h"

namespace rdmapmd::mellanox {
namespace {

// One EQ is for asynchronous events, and each poll group needs another.
uint32_t group_count(uint32_t eqs, uint32_t wanted) {
  constexpr uint32_t kDefaultGroups = 8;
  const uint32_t most = std::max(eqs, 1U) - 1;
  if (std::max(wanted, 1U) > most)
    throw Failure(EINVAL, "devarg groups is {}, and the card has EQs for {}", std::max(wanted, 1U), most);
  return wanted != 0 ? wanted : std::min(kDefaultGroups, most);
}

}  // namespace

HwEvent event_of(EqeType type) {
  switch (type) {
    case EqeType::completion: return HwEvent::completion;
    case EqeType::cq_error: return HwEvent::cq_error;
    case EqeType::comm_est: return HwEvent::comm_est;
    case EqeType::sq_drained: return HwEvent::sq_drained;
    case EqeType::wq_inval_req_error: return HwEvent::qp_req_error;
    case EqeType::wq_access_error: return HwEvent::qp_access_error;
    case EqeType::last_wqe: return HwEvent::last_wqe;
    case EqeType::srq_catas_error: return HwEvent::srq_error;
    case EqeType::srq_limit: return HwEvent::srq_limit;
    case EqeType::port_change:
    case EqeType::port_management: return HwEvent::port_change;
    default: return HwEvent::qp_fatal;
  }
}

Adapter::Adapter(pci::DmaSpace& space, ErrorState& state, const Limits& own_limits, uint32_t groups,
                 uint32_t eqs)
    : dma(space),
      error_state(state),
      limits(own_limits),
      event_queues(make_interrupt_targets<GroupEventQueue>(dma.device, group_count(eqs, groups))) {}

void Adapter::wait_for_port(uint32_t seconds) {
  const Clock clock = Clock::of_eal();
  ibv_port_state state{};
  const auto is_active = [&] {
    async_events().poll();
    services->poll(clock.now());
    return (state = port->query().state) == IBV_PORT_ACTIVE;
  };
  if (seconds == 0 || pci::wait_until(std::chrono::seconds(seconds), is_active)) return;
  if (state == IBV_PORT_DOWN)
    kLog(RTE_LOG_WARNING, "port {} has no link: check its cable, and that it is the port that you mean",
         port->number);
  else
    kLog(RTE_LOG_WARNING,
         "port {} has a link, but no subnet manager has configured it: run opensm on another host",
         port->number);
}

}  // namespace rdmapmd::mellanox
