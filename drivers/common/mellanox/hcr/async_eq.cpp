#include "common/mellanox/hcr/async_eq.h"

#include "wire/headers.h"

namespace rdmapmd::mellanox {
namespace {

constexpr uint32_t kUnmapEq = 1U << 31;  // in the input modifier of MAP_EQ

}  // namespace

AsyncEq::AsyncEq(Hca& hca)
    : card_events_(hca.caps.card_events),
      eq_(hca, kAsyncEqesPerQp * hca.profile.qps.entries, 0),
      map_eq_(hca.hcr, {Opcode::MAP_EQ, eqn(), 0, kAsyncEventMask | card_events_}, {},
              {Opcode::MAP_EQ, kUnmapEq | eqn(), 0, kAsyncEventMask | card_events_}) {}

void AsyncEq::drain() {
  const std::scoped_lock lock(mutex_);
  eq_.drain([this](const Eqe& eqe) {
    const bool is_card_event =
        eqe.type <= EqeType::recoverable_error && (card_events_ & bit_of(eqe.type)) != 0;
    if (is_card_event && on_card_event) on_card_event(eqe);
    if (!is_card_event || eqe.type == EqeType::port_management)
      dispatch(event_of(eqe.type), eqe.number & wire::kQpNumberMask);
  });
}

void AsyncEq::arm() {
  const std::scoped_lock lock(mutex_);
  eq_.arm();
}

}  // namespace rdmapmd::mellanox
