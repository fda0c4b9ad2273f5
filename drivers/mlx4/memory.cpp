#include "mlx4/memory.h"

namespace rdmapmd::mlx4 {
namespace {

using K = KeyContext;

uint32_t rights_of(unsigned access) {
  const auto right = [access](unsigned wanted, uint32_t bit) { return (access & wanted) != 0 ? bit : 0; };
  return K::kLocalRead | right(IBV_ACCESS_LOCAL_WRITE, K::kLocalWrite) |
         right(IBV_ACCESS_REMOTE_READ, K::kRemoteRead) | right(IBV_ACCESS_REMOTE_WRITE, K::kRemoteWrite) |
         right(IBV_ACCESS_REMOTE_ATOMIC, K::kAtomic) | right(IBV_ACCESS_MW_BIND, K::kBind);
}

struct Pages {
  Pages(Hca& hca, const Registration& registration)
      : mapping(hca.dma, registration.address, registration.length,
                (registration.access & IBV_ACCESS_LOCAL_WRITE) != 0),
        shift(mapping.page_shift_as(registration.iova, 30)),
        table(hca, mapping.address(), registration.length, shift),
        context{.flags = K::kOwnedByDriver | K::kMemoryIo | K::kRegion | rights_of(registration.access),
                .pd = Pd::number_of(registration.pd),
                .start = registration.iova,
                .length = registration.length,
                .mtt = table.offset(),
                .page_shift = shift} {}

  pci::DmaSpace::Mapping mapping;
  unsigned shift;
  Translation table;
  KeyContext context;
};

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Hca& hca, const Registration& first)
      : rdmapmd::Mr(first), hca_(hca), pages_(std::make_unique<Pages>(hca, first)), key_(hca) {
    key_.enable(pages_->context);
    lkey = rkey = key_.value();
  }

  Result<> change(const Registration& next) override {
    auto pages = std::make_unique<Pages>(hca_, next);
    key_.disable();
    Result<> changed = attempt([&] { key_.enable(pages->context); });
    if (changed)
      pages_ = std::move(pages);
    else
      key_.enable(pages_->context);
    return changed;
  }

  Result<> revoke() override {
    return attempt([this] { key_.disable(); });
  }

 private:
  Hca& hca_;
  std::unique_ptr<Pages> pages_;
  Key key_;
};

class Mw final : public rdmapmd::Mw {
 public:
  Mw(Pd& owner, Hca& hca, ibv_mw_type kind) : rdmapmd::Mw(owner, kind), key_(hca) {
    const uint32_t domain = Pd::number_of(&owner);
    key_.enable(kind == IBV_MW_TYPE_1
                    ? K{.pd = domain}
                    : K{.flags = K::kFree, .qp = K::kBoundToQp, .pd = domain | K::kInvalidation});
    rkey = key_.value();
  }

 private:
  Key key_;
};

}  // namespace

Made<rdmapmd::Mr> Pd::register_memory(const Registration& registration) {
  return std::make_unique<Mr>(adapter_.hca, registration);
}

Made<rdmapmd::Mw> Pd::alloc_window(ibv_mw_type type) {
  if (type == IBV_MW_TYPE_2 && !adapter_.hca.can.windows_2b)
    return fail(EOPNOTSUPP, "this card has no windows of type 2");
  return std::make_unique<Mw>(*this, adapter_.hca, type);
}

Made<rdmapmd::Ah> Pd::create_address_handle(const ibv_ah_attr& attributes) {
  const Port& port = adapter_.port;
  RDMAPMD_TRY(port.settings.check(attributes));
  const auto gid = wire::Address::of(attributes.grh.dgid);
  const uint32_t vlan = port.settings.vlan;
  const uint32_t priority = attributes.sl & 7U;
  const DatagramSegment segment{.port_and_pd = (vlan != 0 ? DatagramSegment::kTagged : 0) |
                                               uint32_t{port.number} << 24 | number_of(this),
                                .global = DatagramSegment::kGlobal,
                                .lid = gid.is_multicast() ? DatagramSegment::kMulticastLid : uint16_t{0},
                                .gid_index = attributes.grh.sgid_index,
                                .rate = rate_of(attributes),
                                .hop_limit = hop_limit_of(attributes.grh),
                                .class_and_flow = priority << 29 | class_and_flow_of(attributes.grh),
                                .gid = port.on_wire(gid),
                                .vlan = static_cast<uint16_t>(vlan != 0 ? priority << 13 | vlan : 0)};
  return std::make_unique<Ah>(*this, segment, adapter_.services.neighbour_for(gid, false));
}

uint8_t hop_limit_of(const ibv_global_route& route) { return route.hop_limit != 0 ? route.hop_limit : 64; }

uint32_t class_and_flow_of(const ibv_global_route& route) {
  return uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xfffff);
}

// The card knows those up to 40 Gb/s. Any other is no limit for it.
uint8_t rate_of(const ibv_ah_attr& attributes) {
  const bool limits =
      attributes.static_rate >= IBV_RATE_2_5_GBPS && attributes.static_rate <= IBV_RATE_40_GBPS;
  return limits ? static_cast<uint8_t>(attributes.static_rate + 5) : 0;
}

}  // namespace rdmapmd::mlx4
