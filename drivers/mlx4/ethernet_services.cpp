#include "mlx4/ethernet_services.h"

#include "common/mellanox/base/log.h"
#include "common/vlan.h"
#include "wire/headers.h"
#include "wire/icrc.h"
#include "wire/route.h"

namespace rdmapmd::mlx4 {
namespace {

using namespace std::chrono_literals;

constexpr uint16_t kRoceV1Type = 0x8915;

wire::Address sender_in(const uint8_t* grh) {
  return view<wire::IpHeader>(wire::has_ipv4_header(grh) ? grh + sizeof(wire::Grh) - sizeof(wire::Ipv4) : grh)
      .source();
}

// QP 1 takes datagrams of both versions of RoCE, but sends only v1.
enum class Role : uint8_t { ethernet, qp1, qp1_v2_sender };

void move_raw_qp(QueuePair& qp, ibv_qp_state state, Role role, const EthernetPort& port) {
  constexpr uint8_t kAnyFrame = 0xff, kMads = IBV_MTU_4096 << 5 | 11;
  const bool ethernet = role == Role::ethernet;
  QpChange change{};
  QpContext& context = change.context;
  if (state == IBV_QPS_INIT && ethernet) {
    context.ethernet_flags = QpContext::kKeepVlanTags;
  } else if (state == IBV_QPS_INIT) {
    change.optional = option::kPkey | option::kQkey;
    context.qkey = cm::kGsiQkey;
  } else if (state == IBV_QPS_RTR) {
    change.optional = kCounterOption;
    context.path = qp.way_out();
    context.path.forced = ethernet ? 0 : QpPath::kManagement;
    context.roce_mode = role == Role::qp1_v2_sender ? QpContext::kRoceV2 : 0;
  } else if (port.speaks_v2()) {
    context.source_port = source_port_for(qp.ties.number, 0);
  }
  context.mtu_and_log_message = ethernet ? kAnyFrame : kMads;
  context.path.timeout_and_link_type = ethernet ? QpPath::kEthernet : 0;
  qp.move(state_for(state), change);
}

RawQp::Terms terms_of(Role role, const EthernetPort& port) {
  const auto move = [role, &port](mellanox::QueuePair& qp, ibv_qp_state state) {
    move_raw_qp(static_cast<QueuePair&>(qp), state, role, port);
  };
  if (role == Role::ethernet) return {{}, 64, port.settings.mtu + EthernetPort::kFrameOverhead, move};
  if (role == Role::qp1) return {.special = 1, .receives = 256, .move = move};
  return {.receives = 1, .move = move};
}

}  // namespace

EthernetServices::EthernetServices(mellanox::Adapter& adapter, const EthernetPort& port)
    : Services(adapter.inboxes),
      port_(port),
      self_(port.settings.local_addresses(port.mac)),
      ethernet_(adapter, terms_of(Role::ethernet, port)),
      qp1_(adapter, terms_of(Role::qp1, port)),
      neighbours_(self_, {[this](const auto& frame, Time) { return send_frame(frame), true; },
                          [this](Neighbour&) { std::ranges::for_each(inboxes_, &Inbox::poke); }, kLog}) {
  if (port.speaks_v2()) v2_sender_.emplace(adapter, terms_of(Role::qp1_v2_sender, port));
  const wire::Mac solicited =
      view<wire::Ethernet>(wire::NeighbourMessage::request(self_, self_.ip6).bytes.data()).destination;
  for (const wire::Mac& mac : {port.mac, wire::kBroadcastMac, solicited})
    steered_.emplace_back(adapter.steering, Steering::Destination::of(mac, port.number), ethernet_.number());
}

// The wait spares most connections a first packet that finds their QP not yet ready.
NeighbourRef EthernetServices::neighbour_for(const wire::Address& gid, bool patient) {
  const wire::Address next_hop = gid.is_multicast() ? port_.on_wire(gid) : port_.settings.next_hop(gid);
  std::unique_lock lock(mutex_);
  const auto found = neighbours_.resolve(next_hop, clock_.now());
  lock.unlock();
  if (!found.second) return found.first;
  inboxes_.front().poke();  // the lead has a new deadline
  if (patient) pci::wait_until(50ms, [&] { return work(), found.first->state().resolved; });
  return found.first;
}

void EthernetServices::work() {
  const std::scoped_lock lock(mutex_);
  ethernet_.receive([this](std::span<const uint8_t> frame, const ibv_wc&) { on_frame(frame); });
  qp1_.receive([this](std::span<const uint8_t> datagram, const ibv_wc&) { on_datagram(datagram); });
  if (const Time now = clock_.now(); deadline() <= now) neighbours_.run_timers(now);
}

void EthernetServices::arm() {
  const std::scoped_lock lock(mutex_);
  ethernet_.arm();
  qp1_.arm();
}

void EthernetServices::on_frame(std::span<const uint8_t> frame) {
  const auto message = wire::NeighbourMessage::parse(untagged(frame, port_.settings.vlan));
  if (message) neighbours_.reply_and_update(*message, clock_.now());
}

void EthernetServices::on_datagram(std::span<const uint8_t> datagram) {
  if (datagram.size() == sizeof(wire::Grh) + sizeof(cm::Mad))
    deliver({view<cm::Mad>(&datagram[sizeof(wire::Grh)]), sender_in(datagram.data())});
}

// The card switches a frame by the copy of its destination in the control segment. Only RoCE has `headers`
// apart.
QueuePair::Frame EthernetServices::frame_to(const wire::Mac& to, std::span<const uint8_t> headers) const {
  return {.headers = headers,
          .flags = uint32_t{view<Be16>(to.data())} << 16 | (to == self_.mac ? ControlSegment::kLoopback : 0),
          .last_word = view<Be32>(&to[2]),
          .has_icrc = !headers.empty()};
}

void EthernetServices::send_frame(const wire::ControlFrame& frame) {
  ethernet_.send(frame_to(view<wire::Ethernet>(frame.bytes.data()).destination, {}),
                 tagged({frame.bytes.data(), frame.size}, port_.settings.vlan));
}

void EthernetServices::send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) {
  const std::scoped_lock lock(mutex_);
  (v2_sender_ ? *v2_sender_ : qp1_)
      .send(frame_to(next_hop, tagged(headers_to(gid, next_hop), port_.settings.vlan)),
            {reinterpret_cast<const uint8_t*>(&mad), sizeof mad});
}

std::vector<uint8_t> EthernetServices::headers_to(const wire::Address& gid, const wire::Mac& next_hop) {
  constexpr uint8_t kNextIsBth = 0x1b;
  constexpr uint16_t kRest = sizeof(wire::Bth) + sizeof(wire::Deth) + sizeof(cm::Mad) + wire::kIcrcSize;
  const wire::Route::Options options;
  const wire::Route route(self_, gid, options);
  const size_t envelope = port_.speaks_v2() ? route.size() : sizeof(wire::Ethernet) + sizeof(wire::Ipv6);
  std::vector<uint8_t> headers(envelope + sizeof(wire::Bth) + sizeof(wire::Deth));
  if (port_.speaks_v2()) {
    route.write(headers.data(), envelope + kRest);
  } else {
    view<wire::Ethernet>(headers.data()) = {{}, self_.mac, kRoceV1Type};
    view<wire::Ipv6>(&headers[sizeof(wire::Ethernet)]) = {wire::Ipv6::kVersion6,
                                                          kRest,
                                                          kNextIsBth,
                                                          options.time_to_live,
                                                          port_.settings.subnet_for(gid)->address,
                                                          gid};
  }
  view<wire::Ethernet>(headers.data()).destination = next_hop;
  view<wire::Bth>(&headers[envelope]) = {wire::Opcode::datagram, 0, wire::kDefaultPkey, wire::kGsiQp,
                                         wire::Psn(psn_++).value()};
  view<wire::Deth>(&headers[envelope + sizeof(wire::Bth)]) = {cm::kGsiQkey, wire::kGsiQp};
  return headers;
}

}  // namespace rdmapmd::mlx4
