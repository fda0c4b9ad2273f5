#include "cxgb4/network.h"

#include "common/vlan.h"
#include "cxgb4/base/log.h"
#include "wire/tcp.h"

namespace rdmapmd::cxgb4 {

Network::Network(Hca& hca, Port& port, Control& control, std::function<void()> on_change)
    : hca_(hca),
      port_(port),
      control_(control),
      on_change_(std::move(on_change)),
      self_(port.settings.local_addresses(port.mac)),
      arrivals_(hca, port, IngressQueue::Role::with_buffers, 0),
      departures_(hca, port, Opcode::EQ_ETH, arrivals_),
      stop_port_(port.start(arrivals_.absolute_number())),
      neighbours_(self_, {[this](const auto& frame, Time) { return send(frame), true; },
                          [this](Neighbour&) { refresh_routes(); }, kLog}) {}

std::shared_ptr<const Route> Network::route_to(const wire::Address& address) {
  const std::scoped_lock lock(mutex_);
  const wire::Address next_hop = port_.settings.next_hop(address);
  const NeighbourRef neighbour = neighbours_.resolve(next_hop, clock_.now()).first;
  std::shared_ptr<Route> route = routes_[next_hop].lock();
  if (route && route->is_ready) return route;
  if (!route) routes_[next_hop] = route = std::make_shared<Route>(hca_, neighbour);
  refresh_routes();
  return route;
}

// An entry that the card refuses is tried again at the next change. Its connections time out meanwhile.
void Network::refresh_routes() {
  std::erase_if(routes_, [](const auto& each) { return each.second.expired(); });
  for (const auto& [address, held] : routes_) {
    const std::shared_ptr<Route> route = held.lock();
    const Neighbour::State state = route ? route->neighbour->state() : Neighbour::State{};
    if (!state.resolved || state.mac == route->written) continue;
    const int error = try_quietly([&, &to = address] {
      write_route(control_, port_, static_cast<uint32_t>(route->index.start()), to, state.mac);
    });
    if (error != 0) continue;
    route->written = state.mac;
    route->is_ready = true;
  }
  on_change_();
}

void Network::work() {
  const std::scoped_lock lock(mutex_);
  while (const auto message = arrivals_.next()) {
    if (message->kind == Message::frame)
      try_quietly([&] { on_frame(untagged(message->bytes, port_.settings.vlan)); });
  }
  if (const Time now = clock_.now(); deadline() <= now) neighbours_.run_timers(now);
}

void Network::on_frame(std::span<const uint8_t> frame) {
  if (const auto discovery = wire::NeighbourMessage::parse(frame))
    neighbours_.reply_and_update(*discovery, clock_.now());
  else if (const auto reset = wire::refuse_tcp(frame, self_))
    send(*reset);
}

void Network::arm() {
  const std::scoped_lock lock(mutex_);
  arrivals_.arm();
}

void Network::send(const wire::ControlFrame& frame) {
  constexpr uint32_t kSendsFrame = 0xeeU << 24;
  constexpr uint64_t kNoChecksums = uint64_t{3} << 62;
  struct Request {
    RequestHead head;
    Be64 unused;
    Be32 exit, length;
    Be64 offloads;
    std::array<uint8_t, wire::ControlFrame::kMaxSize + 4> frame;
  };
  const std::vector<uint8_t> bytes = tagged({frame.bytes.data(), frame.size}, port_.settings.vlan);
  const size_t size = offsetof(Request, frame) + bytes.size();
  Request request{RequestHead::of(RequestHead::frame, size, size - offsetof(Request, exit)), 0,
                  kSendsFrame | uint32_t{port_.channel} << 16 | Head::kOwnFunction,
                  static_cast<uint32_t>(bytes.size()), kNoChecksums};
  std::ranges::copy(bytes, request.frame.begin());
  departures_.post(bytes_of(request).first(size));
}

}  // namespace rdmapmd::cxgb4
