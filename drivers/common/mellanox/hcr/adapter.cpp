#include "common/mellanox/hcr/adapter.h"

#include "common/mellanox/hcr/infiniband_services.h"

namespace rdmapmd::mellanox {
namespace {

Adapter::Limits limits_of(const Hca& hca) {
  return {.qps = static_cast<uint32_t>(hca.profile.qps.entries),
          .srqs = static_cast<uint32_t>(hca.profile.srqs.entries),
          .min_srq_stride = hca.caps.min_rq_stride,
          .log_max_msg = hca.caps.log_max_msg,
          .names_srq_wqes_by_offset = hca.family == Family::infinihost};
}

struct PdNumber final : Resource {
  explicit PdNumber(Hca& hca) : id(hca.pds) { number = static_cast<uint32_t>(id.start()); }

  ResourceId id;
};

struct PhysicalKey final : Resource {
  PhysicalKey(Hca& hca, uint32_t pd) : mpt(hca, pd) { number = mpt.key(); }

  PhysicalMpt mpt;
};

struct Attachment final : Resource {
  Attachment(McgTable& table, const wire::Address& mgid, uint32_t qpn) : member(table, {mgid}, qpn) {}

  McgTable::Member member;
};

class HcrXrcDomain final : public HwXrcDomain {
 public:
  explicit HcrXrcDomain(HcrAdapter& adapter)
      : adapter_(adapter),
        id_(adapter.hca.xrc_domains),
        cq_(adapter.hca, 1, {adapter.driver_uar(), adapter.async_eq.eqn(), adapter.async_eq.eqn()}) {
    number = static_cast<uint32_t>(id_.start());
  }

  std::unique_ptr<HwQp> make_target_qp() override {
    return adapter_.make_hw_qp(adapter_.with_qpn({.type = IBV_QPT_XRC_RECV,
                                                  .pd = adapter_.driver_pd,
                                                  .uar = adapter_.driver_uar(),
                                                  .send_cq = cq_.number(),
                                                  .recv_cq = cq_.number(),
                                                  .sq = sq_size_for(adapter_.hca.caps, 0, kMinSendWqeSize),
                                                  .xrc_domain = number}));
  }

 private:
  HcrAdapter& adapter_;
  const ResourceId id_;
  // A target QP's context must name a CQ, though its CQEs go to the CQs of the SRQs.
  const HcrCq cq_;
};

}  // namespace

HcrAdapter::HcrAdapter(std::unique_ptr<Hca> running, const HcrSettings& settings)
    : Adapter(running->dma, running->hcr, limits_of(*running), settings.groups, running->usable_eqs),
      owned_hca_(std::move(running)),
      catas_watch_(*owned_hca_),
      driver_uar_(owned_hca_->uars),
      hca(*owned_hca_),
      async_eq(hca),
      driver_mpt_(hca, hca.driver_pd()),
      mcg(hca) {
  driver_pd = hca.driver_pd();
  driver_lkey = driver_mpt_.key();
}

void HcrAdapter::init_ib_port(const HcrSettings& settings) {
  init_port<InfinibandPort, InfinibandServices>(hca, settings.port);
}

HcrQp::Attr HcrAdapter::with_qpn(HcrQp::Attr attr) {
  attr.index = std::make_shared<ResourceId>(hca.qps);
  attr.number = static_cast<uint32_t>((qp_generation_++ * hca.profile.qps.entries | attr.index->start()) %
                                      kXrcTargetBit);
  if (attr.type == IBV_QPT_XRC_RECV) attr.number |= kXrcTargetBit;
  return attr;
}

std::unique_ptr<Resource> HcrAdapter::alloc_pd() { return std::make_unique<PdNumber>(hca); }

std::unique_ptr<Resource> HcrAdapter::make_physical_key(uint32_t pd) {
  return std::make_unique<PhysicalKey>(hca, pd);
}

std::unique_ptr<Resource> HcrAdapter::attach_multicast(const wire::Address& mgid, uint32_t qpn) {
  return std::make_unique<Attachment>(mcg, mgid, qpn);
}

std::unique_ptr<HwXrcDomain> HcrAdapter::make_xrc_domain() { return std::make_unique<HcrXrcDomain>(*this); }

}  // namespace rdmapmd::mellanox
