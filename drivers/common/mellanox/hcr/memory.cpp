// The MRs and MWs of mlx4 and mthca.
#include "common/mellanox/memory.h"

#include "common/mellanox/hcr/adapter.h"

namespace rdmapmd::mellanox {
namespace {

using M = MptEntry;

uint32_t mpt_access_flags(unsigned access) {
  const auto flag = [access](unsigned wanted, uint32_t bit) { return (access & wanted) != 0 ? bit : 0; };
  return M::kLocalRead | flag(IBV_ACCESS_LOCAL_WRITE, M::kLocalWrite) |
         flag(IBV_ACCESS_REMOTE_READ, M::kRemoteRead) | flag(IBV_ACCESS_REMOTE_WRITE, M::kRemoteWrite) |
         flag(IBV_ACCESS_REMOTE_ATOMIC, M::kAtomic) | flag(IBV_ACCESS_MW_BIND, M::kBindEnable);
}

// The memory of an MR: its DMA mapping, its MTT entries, and the MPT entry that describes it.
struct PinnedPages {
  PinnedPages(Hca& hca, const Registration& registration)
      : mapping(hca.dma, registration.address, registration.length,
                (registration.access & IBV_ACCESS_LOCAL_WRITE) != 0),
        shift(mapping.page_shift_as(registration.iova, 30)),
        mtt(hca, mapping.address(), registration.length, shift),
        mpt_entry{.flags = M::kSwOwns | M::kMio | M::kRegion | mpt_access_flags(registration.access),
                  .pd = Pd::number_of(registration.pd),
                  .start = registration.iova,
                  .length = registration.length} {}

  pci::DmaSpace::Mapping mapping;
  unsigned shift;
  Mtt mtt;
  MptEntry mpt_entry;
};

// An MR of length 0 has no pages, and its MPT entry stays disabled.
std::unique_ptr<PinnedPages> pin_pages(Hca& hca, const Registration& registration) {
  return registration.length != 0 ? std::make_unique<PinnedPages>(hca, registration) : nullptr;
}

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Hca& hca, const Registration& first)
      : rdmapmd::Mr(first), hca_(hca), pages_(pin_pages(hca, first)), mpt_(hca) {
    enable(pages_.get());
    lkey = rkey = mpt_.key();
  }

  Result<> change(const Registration& next) override {
    auto pages = pin_pages(hca_, next);
    mpt_.disable();
    Result<> changed = attempt([&] { enable(pages.get()); });
    if (changed)
      pages_ = std::move(pages);
    else
      enable(pages_.get());
    return changed;
  }

  Result<> revoke() override {
    return attempt([this] { mpt_.disable(); });
  }

 private:
  void enable(const PinnedPages* pages) {
    if (pages != nullptr) mpt_.enable(pages->mpt_entry, &pages->mtt, pages->shift);
  }

  Hca& hca_;
  std::unique_ptr<PinnedPages> pages_;
  Mpt mpt_;
};

class Mw final : public rdmapmd::Mw {
 public:
  Mw(rdmapmd::Pd& owner, Hca& hca, ibv_mw_type kind) : rdmapmd::Mw(owner, kind), mpt_(hca) {
    const uint32_t pdn = Pd::number_of(&owner);
    mpt_.enable(kind == IBV_MW_TYPE_1
                    ? M{.pd = pdn}
                    : M{.flags = M::kFree, .qpn = M::kBoundQp, .pd = pdn | M::kEnableInvalidate});
    rkey = mpt_.key();
  }

 private:
  Mpt mpt_;
};

}  // namespace

Made<rdmapmd::Mr> HcrAdapter::register_memory(const Registration& registration) {
  return std::make_unique<Mr>(hca, registration);
}

Made<rdmapmd::Mw> HcrAdapter::alloc_window(rdmapmd::Pd& pd, ibv_mw_type type) {
  if (!hca.caps.windows) return unsupported("windows");
  if (type == IBV_MW_TYPE_2 && !hca.caps.windows_2b)
    return fail(EOPNOTSUPP, "this card has no memory windows of type 2");
  return std::make_unique<Mw>(pd, hca, type);
}

}  // namespace rdmapmd::mellanox
