#include "common/mellanox/subnet_services.h"

#include "wire/headers.h"
#include "wire/icrc.h"
#include "wire/network.h"

namespace rdmapmd::mellanox {
namespace {

struct Headers {
  Lrh lrh;
  wire::Bth bth;
  wire::Deth deth;
};

RawQp::Terms terms_of(uint32_t special) {
  return {.special = special,
          .receives = special == 0 ? 64U : 256U,
          .move = [special](QueuePair& qp, ibv_qp_state state) {
            const int mask = state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0;
            qp.take({{.qp_state = state, .qkey = special == 0 ? 0 : cm::kGsiQkey}, mask}, {});
          }};
}

cm::LidAddress sender_of(const ibv_wc& wc) { return {wc.slid, wc.pkey_index, wc.sl}; }

}  // namespace

SubnetServices::SubnetServices(Adapter& adapter, InfinibandPort& port)
    : Services(adapter.inboxes),
      port_(port),
      router_(adapter.router),
      qp0_(adapter, terms_of(0)),
      qp1_(adapter, terms_of(1)),
      running_(port.start()) {}

void SubnetServices::arm() {
  const std::scoped_lock lock(mutex_);
  qp0_.arm();
  qp1_.arm();
}

// A request that the agent refuses gets no answer, and a card that has failed is noticed elsewhere.
void SubnetServices::work() {
  const std::scoped_lock lock(mutex_);
  const auto receive = [this](RawQp& qp, auto handle) {
    qp.receive([&](std::span<const uint8_t> datagram, const ibv_wc& wc) {
      // Immediate data would take the place of the P_Key index.
      if (datagram.size() != sizeof(wire::Grh) + sizeof(Smp) || (wc.wc_flags & IBV_WC_WITH_IMM) != 0) return;
      (this->*handle)(view<Smp>(&datagram[sizeof(wire::Grh)]), wc);
    });
  };
  receive(qp0_, &SubnetServices::on_subnet_datagram);
  receive(qp1_, &SubnetServices::on_general_datagram);
}

// A port forwards nothing, so a directed route must end here. The agent sees it one hop further on.
void SubnetServices::on_subnet_datagram(Smp smp, const ibv_wc& wc) {
  const bool directed = smp.management_class == Smp::kDirected;
  if ((!directed && smp.management_class != Smp::kLidRouted) || smp.attribute == Smp::kSmInfo) return;
  // The card's own traps come from LID 0.
  if (const ibv_port_attr own = port_.attributes();
      smp.method == Smp::kTrap && wc.slid == 0 && own.sm_lid != 0)
    return send(0, smp, {own.sm_lid, 0, own.sm_sl}, 0);
  if (smp.method != Smp::kGet && smp.method != Smp::kSet && smp.method != Smp::kTrapRepress) return;
  if (directed) {
    if ((smp.status & Smp::kReturning) != 0 || smp.hop_pointer != smp.hop_count ||
        smp.hop_count >= smp.path.size() || smp.directed_destination != kPermissiveLid)
      return;
    if (smp.hop_count != 0) smp.return_path[smp.hop_count] = port_.number;
    ++smp.hop_pointer;
  }
  Smp answer = port_.answer(smp, wc);
  if (smp.method == Smp::kSet) router_.note_port_change();
  if (directed) {
    answer.status = answer.status | Smp::kReturning;
    answer.hop_pointer = smp.hop_count;
  }
  if (smp.method != Smp::kTrapRepress) send(0, answer, {wc.slid, 0, wc.sl}, 0);
}

void SubnetServices::on_general_datagram(const Smp& mad, const ibv_wc& wc) {
  if (mad.management_class != Smp::kPerformance)
    return deliver({std::bit_cast<cm::Mad>(mad), sender_of(wc).address()});
  if (mad.method == Smp::kGet || mad.method == Smp::kSet)
    send(1, port_.answer(mad, wc), sender_of(wc), wc.src_qp);
}

void SubnetServices::send(const cm::Mad& mad, const wire::Address& to, const wire::Mac& /*next_hop*/) {
  const std::scoped_lock lock(mutex_);
  send(1, std::bit_cast<Smp>(mad), cm::LidAddress::of(to), wire::kGsiQp);
}

// The card adds the port's LID to the source, unless it is told to leave that alone.
void SubnetServices::send(uint32_t from_qp, const Smp& mad, const cm::LidAddress& to, uint32_t to_qp) {
  constexpr uint32_t kOnManagementLane = 1 << 17, kKeepSource = 1 << 16;
  const uint8_t lane = from_qp == 0 ? Lrh::kManagementLane : port_.lane_of(to.level);
  if (from_qp != 0 && lane == Lrh::kManagementLane) return;  // the manager has closed this level
  const bool permissive = to.lid == kPermissiveLid;
  const Headers headers{
      {static_cast<uint8_t>(lane << 4), static_cast<uint8_t>(to.level << 4 | Lrh::kNextIsBth), to.lid,
       (sizeof(Headers) + sizeof mad + wire::kIcrcSize) / 4, permissive ? kPermissiveLid : uint16_t{0}},
      {wire::Opcode::datagram, 0, from_qp == 0 ? wire::kDefaultPkey : port_.pkeys().at(to.pkey_index), to_qp,
       wire::Psn(psn_++).value()},
      {from_qp == 0 ? 0 : cm::kGsiQkey, from_qp}};
  (from_qp == 0 ? qp0_ : qp1_)
      .send({.headers = {reinterpret_cast<const uint8_t*>(&headers), sizeof headers},
             .flags = (from_qp == 0 ? kOnManagementLane : 0) | (permissive ? kKeepSource : 0) |
                      uint32_t{to.level} << 8,
             .last_word = uint32_t{to.lid} << 16,
             .has_icrc = true},
            {reinterpret_cast<const uint8_t*>(&mad), sizeof mad});
}

}  // namespace rdmapmd::mellanox
