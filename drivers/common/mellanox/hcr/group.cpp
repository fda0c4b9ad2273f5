#include "common/mellanox/hcr/group.h"

#include "common/mellanox/qp.h"
#include "wire/headers.h"

namespace rdmapmd::mellanox {
namespace {

// An armed CQ raises one event, so the EQ needs one entry for each CQ.
struct HcrCompEq final : CompEq {
  HcrCompEq(Hca& hca, uint32_t vector) : uar(hca.uars), eq(hca, hca.profile.cqs.entries, vector) {}

  [[nodiscard]] bool has_eqe() const override { return eq.has_eqe(); }
  void drain(const std::function<void(uint32_t, EqeType)>& handle) override {
    eq.drain([&](const Eqe& eqe) { handle(eqe.number & wire::kQpNumberMask, eqe.type); });
  }
  void arm() override { eq.arm(); }

  ResourceId uar;
  Eq eq;
};

class HcrSrq final : public HwSrq {
 public:
  HcrSrq(HcrAdapter& adapter, uint32_t uar, const Attr& attr)
      : hca_(adapter.hca),
        buffer_(hca_, attr.size.size(), attr.pd, QueueBuffer::Writer::driver),
        number_(hca_.srqs),
        db_(hca_.alloc_db_record(DoorbellRecord::Kind::srq, uar, number())),
        hw_owned_(sw2hw(uar, adapter.async_eq.eqn(), attr)) {}

  [[nodiscard]] uint32_t number() const override { return static_cast<uint32_t>(number_.start()); }
  [[nodiscard]] uint8_t* wqes() const override { return buffer_.data(); }
  [[nodiscard]] Be32& doorbell_record() const override { return *db_->words; }
  void arm(uint32_t limit) override { hca_.hcr.run({Opcode::ARM_SRQ, number(), 0, limit}); }
  uint32_t query_limit() override {
    struct Context {
      Reserved<0x1c> reserved;
      Be16 limit;
    };
    return hca_.hcr.query<Context>({Opcode::QUERY_SRQ, number()}).limit;
  }

 private:
  ScopedCommand sw2hw(uint32_t uar, uint32_t eq, const Attr& attr) {
    const Attr::Xrc xrc = attr.xrc.value_or(Attr::Xrc{});
    link_srq_wqes(wqes(), attr.size, hca_.family == Family::connectx ? 0 : log2_of(attr.size.stride));
    hca_.map_contexts(hca_.profile.srqs, number());
    return hca_.sw2hw(SrqAttr{number(), attr.size.entries, attr.size.stride, buffer_, uar, attr.pd, eq,
                              xrc.domain, xrc.cq, *db_});
  }

  Hca& hca_;
  QueueBuffer buffer_;
  ResourceId number_;
  std::unique_ptr<DoorbellRecord> db_;
  ScopedCommand hw_owned_;
};

}  // namespace

HcrGroup::HcrGroup(Device& owner, uint32_t slot)
    : Group(owner, slot, std::make_unique<HcrCompEq>(static_cast<HcrAdapter&>(*owner.adapter).hca, slot)),
      hcr_adapter_(static_cast<HcrAdapter&>(adapter)) {}

uint32_t HcrGroup::uar() const {
  return static_cast<uint32_t>(static_cast<HcrCompEq&>(comp_eq()).uar.start());
}

std::unique_ptr<HwQp> HcrGroup::make_hw_qp(rdmapmd_qp_init& init) {
  const Capabilities& caps = hcr_adapter_.hca.caps;
  const ibv_device_attr& limits = device.info.attr;
  ibv_qp_cap& cap = init.cap;
  WqSize rq{};
  if (init.srq == nullptr && init.type != IBV_QPT_XRC_SEND) {
    rq = rq_size_for(caps, cap.max_recv_wr, cap.max_recv_sge);
    cap.max_recv_wr = std::min(rq.entries, static_cast<uint32_t>(limits.max_qp_wr));
    cap.max_recv_sge =
        std::min((rq.stride - caps.recv_wqe_header) / 16, static_cast<uint32_t>(limits.max_sge));
  }
  return hcr_adapter_.make_hw_qp(hcr_adapter_.with_qpn(
      {.type = init.type,
       .pd = Pd::number_of(init.pd),
       .uar = uar(),
       .send_cq = static_cast<Cq*>(init.send_cq)->hw->number(),
       .recv_cq = static_cast<Cq*>(init.recv_cq)->hw->number(),
       .sq = size_send_queue(caps, device.info, init),
       .rq = rq,
       .srq = init.srq != nullptr ? std::optional(static_cast<Srq*>(init.srq)->number()) : std::nullopt}));
}

std::unique_ptr<HwSrq> HcrGroup::make_hw_srq(const HwSrq::Attr& attr) {
  return std::make_unique<HcrSrq>(hcr_adapter_, uar(), attr);
}

std::unique_ptr<HcrCq> HcrGroup::make_hw_cq(uint32_t entries) {
  const HcrCq::Attr attr{uar(), static_cast<HcrCompEq&>(comp_eq()).eq.number(), hcr_adapter_.async_eq.eqn(),
                         adapter.port->is_infiniband};
  return std::make_unique<HcrCq>(hcr_adapter_.hca, entries, attr);
}

}  // namespace rdmapmd::mellanox
