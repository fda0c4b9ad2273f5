#include "mlx5/adapter.h"

#include "mlx5/ethernet_services.h"

namespace rdmapmd::mlx5 {
namespace {

Adapter::Limits limits_of(const Hca& hca, uint32_t wanted) {
  const uint32_t queues = std::bit_ceil(wanted);
  return {.qps = std::min(queues, hca.caps.max_qps),
          .srqs = std::min(queues, hca.caps.max_srqs),
          .min_srq_stride = HwSrq::kMinStride,
          .log_max_msg = hca.caps.log_max_msg};
}

// A QP's membership of a multicast group. The vport must accept the group's MAC address, and ATTACH_TO_MCG
// steers the group's packets to the QP.
struct Attachment final : Resource {
  Attachment(Adapter& adapter, const wire::Address& mgid, uint32_t qpn)
      : mac(adapter.roce_port, mgid.multicast_mac()),
        attached(adapter.hca.commands, command(Op::ATTACH_TO_MCG, mgid, qpn),
                 command(Op::DETACH_FROM_MCG, mgid, qpn)) {}

  static Mailbox<0x20> command(Op opcode, const wire::Address& mgid, uint32_t qpn) {
    return Mailbox<0x20>(opcode).set(kObjectNumber, qpn).copy(0x80, mgid.bytes);
  }

  Port::MulticastMac mac;
  CommandPair<0x20> attached;
};

class Domain final : public HwXrcDomain {
 public:
  explicit Domain(Adapter& adapter)
      : adapter_(adapter), xrcd_(adapter.hca.commands, Op::ALLOC_XRCD, Op::DEALLOC_XRCD) {
    number = xrcd_.number;
  }

  std::unique_ptr<mellanox::HwQp> make_target_qp() override {
    return adapter_.make_hw_qp(adapter_.driver_uar,
                               {.type = IBV_QPT_XRC_RECV, .pd = adapter_.driver_pd, .xrc_domain = number});
  }

 private:
  Adapter& adapter_;
  const Object xrcd_;
};

}  // namespace

Result<Settings> Settings::read(Devargs& devargs) {
  Settings settings;
  settings.ethernet.roce = 2;
  RDMAPMD_TRY(settings.read_common(devargs));
  RDMAPMD_TRY(settings.ethernet.read_addresses(devargs));
  RDMAPMD_TRY(devargs.take_number("mtu", 1280, 9978, settings.ethernet.mtu));
  RDMAPMD_TRY(devargs.refuse_unknown());
  return settings;
}

Adapter::Placeholders::Placeholders(Adapter& adapter)
    : cq(adapter.hca, 1, adapter.driver_uar, adapter.async_eq.eq),
      srq(adapter.hca, {.size = {2, HwSrq::kMinStride}, .pd = adapter.driver_pd_.number}) {
  if (!adapter.hca.caps.xrc) return;
  srq_domain.emplace(adapter.hca.commands, Op::ALLOC_XRCD, Op::DEALLOC_XRCD);
  other_domain.emplace(adapter.hca.commands, Op::ALLOC_XRCD, Op::DEALLOC_XRCD);
  xrc_srq.emplace(
      adapter.hca,
      HwSrq::Attr{{2, HwSrq::kMinStride}, adapter.driver_pd_.number, {{srq_domain->number, cq.number()}}});
}

Adapter::Adapter(std::unique_ptr<Hca> running, const Settings& settings)
    : mellanox::Adapter(running->dma, running->health, limits_of(*running, settings.queues), settings.groups,
                        std::min(running->caps.max_eqs, running->dma.device.interrupt_vectors() + 1)),
      owned_hca_(std::move(running)),
      hca(*owned_hca_),
      driver_uar(hca),
      async_eq(hca, driver_uar, limits.qps),
      counter_set(hca.commands, Op::ALLOC_Q_COUNTER, Op::DEALLOC_Q_COUNTER),
      driver_pd_(hca.commands, Op::ALLOC_PD, Op::DEALLOC_PD),
      driver_key_(hca, Mkey::Physical{driver_pd_.number}),
      unbindable_key(hca, Mkey::Window{driver_pd_.number, IBV_MW_TYPE_1}),
      roce_port(hca, settings.ethernet),
      placeholders_(*this) {
  driver_pd = driver_pd_.number;
  driver_lkey = driver_key_.number;
  port = &roce_port;
  services = (owned_services_ = std::make_unique<EthernetServices>(*this)).get();
  wait_for_port(settings.wait);
}

std::unique_ptr<HwQp> Adapter::make_hw_qp(const Uar& uar, HwQp::Attr attr) {
  const Placeholders& dummy = placeholders_;
  const bool is_target = attr.type == IBV_QPT_XRC_RECV;
  attr.counter_set = counter_set.number;
  if (dummy.xrc_srq && !is_target)
    attr.xrc_domain = (attr.uses_srq ? dummy.srq_domain : dummy.other_domain)->number;
  if (is_target) attr.send_cq = dummy.cq.number();
  if (is_target || attr.type == IBV_QPT_XRC_SEND) {
    attr.recv_cq = dummy.cq.number();
    attr.srq = dummy.xrc_srq->number();
    attr.uses_srq = true;
  } else if (!attr.uses_srq) {
    attr.srq = dummy.srq.number();
  }
  return std::make_unique<HwQp>(hca, roce_port, uar, attr);
}

std::unique_ptr<Resource> Adapter::alloc_pd() {
  return std::make_unique<Object>(hca.commands, Op::ALLOC_PD, Op::DEALLOC_PD);
}

std::unique_ptr<Resource> Adapter::make_physical_key(uint32_t pd) {
  return std::make_unique<Mkey>(hca, Mkey::Physical{pd});
}

AddressVector Adapter::address_vector(const ibv_ah_attr& address, uint32_t /*pd*/) const {
  return std::bit_cast<AddressVector>(roce_port.address_segment(address));
}

std::unique_ptr<Resource> Adapter::attach_multicast(const wire::Address& mgid, uint32_t qpn) {
  return std::make_unique<Attachment>(*this, mgid, qpn);
}

std::unique_ptr<HwXrcDomain> Adapter::make_xrc_domain() { return std::make_unique<Domain>(*this); }

}  // namespace rdmapmd::mlx5
