#include "common/mellanox/hcr/infiniband_services.h"

#include "wire/headers.h"
#include "wire/icrc.h"
#include "wire/network.h"

namespace rdmapmd::mellanox {
namespace {

struct UdHeaders {
  Lrh lrh;
  wire::Bth bth;
  wire::Deth deth;
};

MlxQp::Attr special_qp_attr(uint32_t special) {
  return {.special = special,
          .receives = special == 0 ? 64U : 256U,
          .transition = [special](HwQp& qp, ibv_qp_state state) {
            const int mask = state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0;
            qp.modify({{.qp_state = state, .qkey = special == 0 ? 0 : cm::kGsiQkey}, mask}, {});
          }};
}

cm::LidAddress sender_of(const ibv_wc& wc) { return {wc.slid, wc.pkey_index, wc.sl}; }

}  // namespace

InfinibandServices::InfinibandServices(HcrAdapter& adapter, InfinibandPort& port)
    : PortServices(adapter.event_queues),
      port_(port),
      router_(adapter.async_eq),
      qp0_(adapter, special_qp_attr(0)),
      qp1_(adapter, special_qp_attr(1)),
      init_port_(port.start()) {}

void InfinibandServices::arm() {
  const std::scoped_lock lock(mutex_);
  qp0_.arm();
  qp1_.arm();
}

// A MAD that the firmware rejects gets no response. If the device has failed, the health check reports it.
void InfinibandServices::process() {
  const std::scoped_lock lock(mutex_);
  const auto receive = [this](MlxQp& qp, auto handle) {
    qp.receive([&](std::span<const uint8_t> datagram, const ibv_wc& wc) {
      // With immediate data, the CQE would have no P_Key index.
      if (datagram.size() != sizeof(wire::Grh) + sizeof(Smp) || (wc.wc_flags & IBV_WC_WITH_IMM) != 0) return;
      (this->*handle)(view<Smp>(&datagram[sizeof(wire::Grh)]), wc);
    });
  };
  receive(qp0_, &InfinibandServices::on_smp);
  receive(qp1_, &InfinibandServices::on_gmp);
}

// Filters SMPs as mthca_process_mad does. An HCA forwards nothing, so a directed route must end here, and the
// SMA gets it with the hop pointer advanced (see __smi_handle_dr_smp_recv).
void InfinibandServices::on_smp(Smp smp, const ibv_wc& wc) {
  const bool directed = smp.mgmt_class == Smp::kDirectedRoute;
  if ((!directed && smp.mgmt_class != Smp::kLidRouted) || smp.attr_id == Smp::kSmInfo) return;
  // The firmware's own traps arrive from LID 0, and are forwarded to the SM.
  if (const ibv_port_attr own = port_.attributes();
      smp.method == Smp::kTrap && wc.slid == 0 && own.sm_lid != 0)
    return send(0, smp, {own.sm_lid, 0, own.sm_sl}, 0);
  if (smp.method != Smp::kGet && smp.method != Smp::kSet && smp.method != Smp::kTrapRepress) return;
  if (directed) {
    if ((smp.status & Smp::kDirectionBit) != 0 || smp.hop_pointer != smp.hop_count ||
        smp.hop_count >= smp.initial_path.size() || smp.dr_dlid != kPermissiveLid)
      return;
    if (smp.hop_count != 0) smp.return_path[smp.hop_count] = port_.number;
    ++smp.hop_pointer;
  }
  Smp response = port_.process_mad(smp, wc);
  if (smp.method == Smp::kSet) router_.raise_port_change();
  if (directed) {
    response.status = response.status | Smp::kDirectionBit;
    response.hop_pointer = smp.hop_count;
  }
  if (smp.method != Smp::kTrapRepress) send(0, response, {wc.slid, 0, wc.sl}, 0);
}

// Handles a general management packet, which is a MAD on QP1.
void InfinibandServices::on_gmp(const Smp& mad, const ibv_wc& wc) {
  if (mad.mgmt_class != Smp::kPerfMgmt)
    return deliver({std::bit_cast<cm::Mad>(mad), sender_of(wc).address()});
  if (mad.method == Smp::kGet || mad.method == Smp::kSet)
    send(1, port_.process_mad(mad, wc), sender_of(wc), wc.src_qp);
}

void InfinibandServices::send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& /*next_hop*/) {
  const std::scoped_lock lock(mutex_);
  send(1, std::bit_cast<Smp>(mad), cm::LidAddress::of(to), wire::kGsiQp);
}

// Builds the headers for the MLX transport, like build_mlx_header. The HCA adds the port's LID to the SLID,
// unless the SLR flag is set.
void InfinibandServices::send(uint32_t from_qp, const Smp& mad, const cm::LidAddress& to, uint32_t to_qp) {
  constexpr uint32_t kMlxVl15 = 1 << 17, kMlxSlr = 1 << 16;
  const uint8_t vl = from_qp == 0 ? Lrh::kVl15 : port_.sl_to_vl(to.sl);
  if (from_qp != 0 && vl == Lrh::kVl15) return;  // the SM has mapped this SL to VL15, which means drop
  const bool permissive = to.lid == kPermissiveLid;
  const UdHeaders headers{
      {static_cast<uint8_t>(vl << 4), static_cast<uint8_t>(to.sl << 4 | Lrh::kLnhIbaLocal), to.lid,
       (sizeof(UdHeaders) + sizeof mad + wire::kIcrcSize) / 4, permissive ? kPermissiveLid : uint16_t{0}},
      {wire::Opcode::ud_send_only, 0, from_qp == 0 ? wire::kDefaultPkey : port_.pkeys().at(to.pkey_index),
       to_qp, wire::Psn(psn_++).value()},
      {from_qp == 0 ? 0 : cm::kGsiQkey, from_qp}};
  (from_qp == 0 ? qp0_ : qp1_)
      .send({.headers = {reinterpret_cast<const uint8_t*>(&headers), sizeof headers},
             .flags = (from_qp == 0 ? kMlxVl15 : 0) | (permissive ? kMlxSlr : 0) | uint32_t{to.sl} << 8,
             .rlid_word = uint32_t{to.lid} << 16,
             .has_icrc = true},
            {reinterpret_cast<const uint8_t*>(&mad), sizeof mad});
}

}  // namespace rdmapmd::mellanox
