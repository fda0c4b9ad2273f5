#include "mlx4/services.h"

#include "common/vlan.h"
#include "mlx4/base/log.h"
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

}  // namespace

Services::Services(Hca& hca, const Port& port, const PrivateDomain& domain, EventRouter& events,
                   Steering& steering, std::deque<Inbox>& inboxes)
    : port_(port),
      inboxes_(inboxes),
      self_(port.settings.station(port.mac)),
      uar_(hca.uars),
      home_{hca, port, domain, events, inboxes.front(), static_cast<uint32_t>(uar_.start())},
      ethernet_(home_, RawQp::Role::ethernet),
      qp1_(home_, RawQp::Role::qp1),
      neighbours_(self_, {[this](const auto& frame) { send_frame(frame); },
                          [this] { std::ranges::for_each(inboxes_, &Inbox::poke); }, kLog}) {
  if (port.speaks_v2()) v2_sender_.emplace(home_, RawQp::Role::qp1_v2_sender);
  const wire::Mac solicited =
      view<wire::Ethernet>(wire::Discovery::question(self_, self_.ip6).bytes.data()).destination;
  for (const wire::Mac& mac : {port.mac, wire::kBroadcastMac, solicited})
    steered_.emplace_back(steering, Steering::Destination::of(mac, port.number), ethernet_.number());
}

// The wait spares most connections a first packet that finds their QP not yet ready.
NeighbourRef Services::neighbour_for(const wire::Address& gid, bool patient) {
  const wire::Address next_hop = gid.is_multicast() ? port_.on_wire(gid) : port_.settings.next_hop(gid);
  std::unique_lock lock(mutex_);
  const auto found = neighbours_.look_for(next_hop, clock_.now());
  lock.unlock();
  if (!found.second) return found.first;
  inboxes_.front().poke();  // the lead has a new deadline
  if (patient) pci::wait_until(50ms, [&] { return work(), found.first->state().found; });
  return found.first;
}

void Services::work() {
  const std::scoped_lock lock(mutex_);
  ethernet_.receive([this](std::span<const uint8_t> frame) { on_frame(frame); });
  qp1_.receive([this](std::span<const uint8_t> datagram) { on_datagram(datagram); });
  if (const Time now = clock_.now(); deadline() <= now) neighbours_.run_timers(now);
}

void Services::arm() {
  const std::scoped_lock lock(mutex_);
  ethernet_.arm();
  qp1_.arm();
}

void Services::on_frame(std::span<const uint8_t> frame) {
  const auto message = wire::Discovery::parse(untagged(frame, port_.settings.vlan));
  if (message) neighbours_.on_message(*message, clock_.now());
}

// What names no group goes to the lead, which refuses it.
void Services::on_datagram(std::span<const uint8_t> datagram) {
  if (datagram.size() != sizeof(wire::Grh) + sizeof(cm::Mad)) return;
  const auto& mad = view<cm::Mad>(&datagram[sizeof(wire::Grh)]);
  const uint32_t slot = table.slot_for(mad).value_or(0);
  const bool exists = slot < inboxes_.size() && inboxes_[slot].readers.count() != 0;
  const Inbox::Letter letter{mad, sender_in(datagram.data())};
  inboxes_[exists ? slot : 0].put(letter);
  for (size_t other = 1; cm::Recipient::is_unknown(mad) && other < inboxes_.size(); ++other)
    if (inboxes_[other].readers.count() != 0) inboxes_[other].put(letter);
}

void Services::send_frame(const wire::Discovery::Frame& frame) {
  ethernet_.send(view<wire::Ethernet>(frame.bytes.data()).destination, {},
                 tagged({frame.bytes.data(), frame.size}, port_.settings.vlan));
}

void Services::send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) {
  const std::scoped_lock lock(mutex_);
  (v2_sender_ ? *v2_sender_ : qp1_)
      .send(next_hop, tagged(headers_to(gid, next_hop), port_.settings.vlan),
            {reinterpret_cast<const uint8_t*>(&mad), sizeof mad});
}

std::vector<uint8_t> Services::headers_to(const wire::Address& gid, const wire::Mac& next_hop) {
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
  view<wire::Bth>(&headers[envelope]) = {wire::Opcode::datagram, 0, wire::kDefaultPkey, wire::kManagementQp,
                                         wire::Psn(psn_++).value()};
  view<wire::Deth>(&headers[envelope + sizeof(wire::Bth)]) = {cm::kManagementQkey, wire::kManagementQp};
  return headers;
}

}  // namespace rdmapmd::mlx4
