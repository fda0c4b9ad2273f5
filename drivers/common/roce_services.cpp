#include "common/roce_services.h"

#include "common/vlan.h"
#include "pci/device.h"
#include "wire/headers.h"
#include "wire/route.h"

namespace rdmapmd {
namespace {

// An IPv4 header fills the last 20 bytes of the space for the GRH.
wire::Address source_in_grh(const uint8_t* grh) {
  return view<wire::IpHeader>(wire::has_ipv4_header(grh) ? grh + sizeof(wire::Grh) - sizeof(wire::Ipv4) : grh)
      .source();
}

}  // namespace

RoceServices::RoceServices(std::deque<GroupEventQueue>& event_queues, const Addressing& addressing,
                           const wire::Mac& mac, const Log& log)
    : PortServices(event_queues),
      self_(addressing.local_addresses(mac)),
      addressing_(addressing),
      neighbours_(
          self_,
          {[this](const wire::ControlFrame& frame, Time) {
             send_frame(tagged({frame.bytes.data(), frame.size}, addressing_.vlan));
             return true;
           },
           [this](Neighbour&) { std::ranges::for_each(event_queues_, &GroupEventQueue::wake); }, log}) {}

std::array<wire::Mac, 3> RoceServices::macs_to_receive() const {
  const wire::Mac solicited_node =
      view<wire::Ethernet>(wire::NeighbourMessage::request(self_, self_.ip6).bytes.data()).destination;
  return {self_.mac, wire::kBroadcastMac, solicited_node};
}

// A QP cannot enter RTR without its next hop's MAC address. The short wait for it means that most QPs are
// ready when the peer's first packet arrives.
NeighbourRef RoceServices::neighbour_for(const wire::Address& gid, bool may_block) {
  constexpr std::chrono::milliseconds kMaxWait(50);
  const wire::Address next_hop = gid.is_multicast() ? multicast_dgid(gid) : addressing_.next_hop(gid);
  std::unique_lock lock(mutex_);
  const auto found = neighbours_.resolve(next_hop, clock_.now());
  lock.unlock();
  if (!found.second) return found.first;
  event_queues_.front().wake();  // the lead group has a new deadline
  if (may_block) pci::wait_until(kMaxWait, [&] { return process(), found.first->state().resolved; });
  return found.first;
}

void RoceServices::process() {
  const std::scoped_lock lock(mutex_);
  receive();
  if (const Time now = clock_.now(); deadline() <= now) neighbours_.run_timers(now);
}

void RoceServices::on_frame(std::span<const uint8_t> frame) {
  const auto message = wire::NeighbourMessage::parse(untagged(frame, addressing_.vlan));
  if (message) neighbours_.reply_and_update(*message, clock_.now());
}

// A datagram of the wrong size becomes a MAD of zeros, which the CM counts as malformed.
void RoceServices::on_gsi_datagram(std::span<const uint8_t> datagram) {
  if (datagram.size() != sizeof(wire::Grh) + sizeof(cm::Mad)) return deliver({});
  deliver({view<cm::Mad>(&datagram[sizeof(wire::Grh)]), source_in_grh(datagram.data())});
}

}  // namespace rdmapmd
