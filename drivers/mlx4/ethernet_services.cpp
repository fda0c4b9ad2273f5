#include "mlx4/ethernet_services.h"

#include "common/mellanox/log.h"
#include "common/vlan.h"
#include "wire/headers.h"
#include "wire/icrc.h"
#include "wire/route.h"

namespace rdmapmd::mlx4 {
namespace {

constexpr uint16_t kRoceV1EtherType = 0x8915;

enum class Role : uint8_t { ethernet, qp1, qp1_v2_sender };

// These QPs need fields of the QPC that no verbs attribute gives.
void transition_mlx_qp(HwQp& qp, ibv_qp_state state, Role role, const EthernetPort& port) {
  constexpr uint8_t kAnyFrameMtuMsgmax = 0xff, kMadMtuMsgmax = IBV_MTU_4096 << 5 | 11;
  const bool ethernet = role == Role::ethernet;
  QpParam param{};
  QpContext& context = param.context;
  if (state == IBV_QPS_INIT && ethernet) {
    context.param3 = QpContext::kKeepVlanTags;
  } else if (state == IBV_QPS_INIT) {
    param.opt_param_mask = optpar::kPkeyIndex | optpar::kQkey;
    context.qkey = cm::kGsiQkey;
  } else if (state == IBV_QPS_RTR) {
    param.opt_param_mask = kOptparCounterIndex;
    context.pri_path = qp.local_path();
    context.pri_path.feup = ethernet ? 0 : QpPath::kNoForcedSourceMac;
    context.roce_mode = role == Role::qp1_v2_sender ? QpContext::kRoceV2 : 0;
  } else if (port.is_roce_v2()) {
    context.roce_entropy = roce_entropy_for(qp.attr.number, 0);
  }
  context.mtu_msgmax = ethernet ? kAnyFrameMtuMsgmax : kMadMtuMsgmax;
  context.pri_path.ackto = ethernet ? QpPath::kLinkTypeEthernet : 0;
  qp.transition_to(to_hw_state(state), param);
}

MlxQp::Attr mlx_qp_attr(Role role, const EthernetPort& port) {
  const auto transition = [role, &port](mellanox::HwQp& qp, ibv_qp_state state) {
    transition_mlx_qp(static_cast<HwQp&>(qp), state, role, port);
  };
  if (role == Role::ethernet) return {{}, 64, port.settings.mtu + EthernetPort::kFrameOverhead, transition};
  if (role == Role::qp1) return {.special = 1, .receives = 256, .transition = transition};
  return {.receives = 1, .transition = transition};
}

}  // namespace

EthernetServices::EthernetServices(HcrAdapter& adapter, const EthernetPort& port)
    : RoceServices(adapter.event_queues, port.settings, port.mac, kLog),
      port_(port),
      ethernet_qp_(adapter, mlx_qp_attr(Role::ethernet, port)),
      qp1_(adapter, mlx_qp_attr(Role::qp1, port)) {
  if (port.is_roce_v2()) v2_sender_.emplace(adapter, mlx_qp_attr(Role::qp1_v2_sender, port));
  for (const wire::Mac& mac : macs_to_receive())
    steering_rules_.emplace_back(adapter.mcg, McgTable::Destination::of(mac, port.number),
                                 ethernet_qp_.number());
}

void EthernetServices::receive() {
  ethernet_qp_.receive([this](std::span<const uint8_t> frame, const ibv_wc&) { on_frame(frame); });
  qp1_.receive([this](std::span<const uint8_t> datagram, const ibv_wc&) { on_gsi_datagram(datagram); });
}

void EthernetServices::arm() {
  const std::scoped_lock lock(mutex_);
  ethernet_qp_.arm();
  qp1_.arm();
}

// The HCA switches a frame by the copy of its destination MAC address in the MLX segment (build_mlx_header).
// A plain Ethernet frame is all payload: only a RoCE packet has `headers`, and an ICRC.
HwQp::MlxPacket EthernetServices::packet_to(const wire::Mac& to, std::span<const uint8_t> headers) const {
  return {.headers = headers,
          .flags = uint32_t{view<Be16>(to.data())} << 16 | (to == self_.mac ? ControlSegment::kLoopback : 0),
          .rlid_word = view<Be32>(&to[2]),
          .has_icrc = !headers.empty()};
}

void EthernetServices::send_frame(std::span<const uint8_t> frame) {
  ethernet_qp_.send(packet_to(view<wire::Ethernet>(frame.data()).destination, {}), frame);
}

void EthernetServices::send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop) {
  const std::scoped_lock lock(mutex_);
  (v2_sender_ ? *v2_sender_ : qp1_)
      .send(packet_to(next_hop, tagged(mad_headers(gid, next_hop), port_.settings.vlan)),
            {reinterpret_cast<const uint8_t*>(&mad), sizeof mad});
}

// Builds a MAD's headers: Ethernet, then IP and UDP (RoCE v2) or a GRH (RoCE v1), then the BTH and the DETH.
std::vector<uint8_t> EthernetServices::mad_headers(const wire::Address& gid, const wire::Mac& next_hop) {
  constexpr uint8_t kNextIsBth = 0x1b;
  constexpr uint16_t kTransportSize =
      sizeof(wire::Bth) + sizeof(wire::Deth) + sizeof(cm::Mad) + wire::kIcrcSize;
  const wire::Route::Options options;
  const wire::Route route(self_, gid, options);
  const size_t bth_offset = port_.is_roce_v2() ? route.size() : sizeof(wire::Ethernet) + sizeof(wire::Ipv6);
  std::vector<uint8_t> headers(bth_offset + sizeof(wire::Bth) + sizeof(wire::Deth));
  if (port_.is_roce_v2()) {
    route.write(headers.data(), bth_offset + kTransportSize);
  } else {
    view<wire::Ethernet>(headers.data()) = {{}, self_.mac, kRoceV1EtherType};
    view<wire::Ipv6>(&headers[sizeof(wire::Ethernet)]) = {wire::Ipv6::kVersion6,
                                                          kTransportSize,
                                                          kNextIsBth,
                                                          options.time_to_live,
                                                          port_.settings.subnet_for(gid)->address,
                                                          gid};
  }
  view<wire::Ethernet>(headers.data()).destination = next_hop;
  view<wire::Bth>(&headers[bth_offset]) = {wire::Opcode::ud_send_only, 0, wire::kDefaultPkey, wire::kGsiQp,
                                           wire::Psn(psn_++).value()};
  view<wire::Deth>(&headers[bth_offset + sizeof(wire::Bth)]) = {cm::kGsiQkey, wire::kGsiQp};
  return headers;
}

}  // namespace rdmapmd::mlx4
