#include "common/mellanox/memory.h"

namespace rdmapmd::mellanox {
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
                .length = registration.length} {}

  pci::DmaSpace::Mapping mapping;
  unsigned shift;
  Translation table;
  KeyContext context;
};

// A region of no bytes has no pages, and its key stays disabled.
std::unique_ptr<Pages> pages_of(Hca& hca, const Registration& registration) {
  return registration.length != 0 ? std::make_unique<Pages>(hca, registration) : nullptr;
}

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Hca& hca, const Registration& first)
      : rdmapmd::Mr(first), hca_(hca), pages_(pages_of(hca, first)), key_(hca) {
    enable(pages_.get());
    lkey = rkey = key_.value();
  }

  Result<> change(const Registration& next) override {
    auto pages = pages_of(hca_, next);
    key_.disable();
    Result<> changed = attempt([&] { enable(pages.get()); });
    if (changed)
      pages_ = std::move(pages);
    else
      enable(pages_.get());
    return changed;
  }

  Result<> revoke() override {
    return attempt([this] { key_.disable(); });
  }

 private:
  void enable(const Pages* pages) {
    if (pages != nullptr) key_.enable(pages->context, &pages->table, pages->shift);
  }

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
  if (!adapter_.hca.can.windows) return unsupported("windows");
  if (type == IBV_MW_TYPE_2 && !adapter_.hca.can.windows_2b)
    return fail(EOPNOTSUPP, "this card has no windows of type 2");
  return std::make_unique<Mw>(*this, adapter_.hca, type);
}

Made<rdmapmd::Ah> Pd::create_address_handle(const ibv_ah_attr& attributes) {
  RDMAPMD_TRY(adapter_.port->check(attributes));
  return std::make_unique<Ah>(
      *this, adapter_.segment_for(attributes, number_of(this)),
      adapter_.services->neighbour_for(wire::Address::of(attributes.grh.dgid), false));
}

}  // namespace rdmapmd::mellanox
