#include "mlx5/memory.h"

#include "common/mellanox/memory.h"

namespace rdmapmd::mlx5 {

Mr::Pages::Pages(Adapter& adapter, const Registration& registration) {
  Hca& hca = adapter.hca;
  constexpr unsigned kLargestPageShift = 30;
  const auto& [pd, address, length, iova, access] = registration;
  if (length == 0) {
    key.emplace(hca, Mkey::Window{adapter.driver_pd, IBV_MW_TYPE_1});
    return;
  }
  mapping.emplace(hca.dma, address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  key.emplace(hca, Mkey::Region{mellanox::Pd::number_of(pd), access, iova, length, mapping->address(),
                                mapping->page_shift_as(iova, kLargestPageShift)});
}

Mr::Mr(Adapter& adapter, const Registration& first)
    : rdmapmd::Mr(first), adapter_(adapter), pages_(std::make_unique<Pages>(adapter, first)) {
  lkey = rkey = pages_->key->number;
}

Result<> Mr::change(const Registration& next) {
  RDMAPMD_TRY(require_no_windows());
  pages_ = std::make_unique<Pages>(adapter_, next);
  lkey = rkey = pages_->key->number;
  return {};
}

Result<> Mr::revoke() {
  return require_no_windows().map([this] { pages_.reset(); });
}

// A failed device does no DMA, so its windows count as free.
Result<> Mr::require_no_windows() const {
  bool is_bound = false;
  if (has_had_windows && !adapter_.error_state.has_failed())
    adapter_.windows.for_each([&](Mw& window) { is_bound = is_bound || window.is_bound_to(*this); });
  if (is_bound) return fail(EBUSY, "a window is bound to the region: invalidate or free it first");
  return {};
}

Mw::Mw(Adapter& adapter, rdmapmd::Pd& owner, ibv_mw_type kind)
    : rdmapmd::Mw(owner, kind),
      pd_(&owner),
      key_(adapter.hca, Mkey::Window{mellanox::Pd::number_of(&owner), kind}) {
  rkey = key_.number;
  adapter.windows.push_back(*this);
}

// A window is one KLM entry, which covers 2 GiB at most. A bind of length 0 unbinds a window, and is valid
// only for type 1. Only a window of type 2 can be zero-based.
bool Mw::check_bind(const ibv_send_wr& wr, const rdmapmd_pd* qp_pd) {
  constexpr uint64_t kLongest = uint64_t{1} << 31;
  const auto& [mr, start, length, access] = wr.bind_mw.bind_info;
  auto& base = *static_cast<rdmapmd::Mw*>(wr.bind_mw.mw);
  if (&base.device != &static_cast<const rdmapmd::Pd*>(qp_pd)->device) return false;
  auto& window = static_cast<Mw&>(base);
  const bool is_type_1 = window.type == IBV_MW_TYPE_1;
  if (window.pd_ != qp_pd || (is_type_1 && (access & IBV_ACCESS_ZERO_BASED) != 0)) return false;
  if (length == 0) return is_type_1;
  const Registration& region = static_cast<const rdmapmd::Mr*>(mr)->registration();
  const bool writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  const unsigned needed = IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0);
  if (region.pd != qp_pd || (region.access & needed) != needed ||
      length > std::min<uint64_t>(region.length, kLongest) || start - region.iova > region.length - length)
    return false;
  const auto* own = static_cast<const Mr*>(mr);
  own->has_had_windows = true;
  window.last_posted_region_.store(own, std::memory_order_relaxed);
  window.posted_since_query_.store(true, std::memory_order_release);
  return true;
}

// Only the HCA knows the binding, because a posted bind can fail or be flushed, and a peer can invalidate the
// window. A command is slow, so a window is queried again only after a new bind, or if it may concern
// `region`.
bool Mw::is_bound_to(const Mr& region) {
  if (posted_since_query_ || last_posted_region_ == &region || queried_lkey_ == region.lkey) {
    posted_since_query_ = false;
    queried_lkey_ = key_.query_bound_lkey();
  }
  return queried_lkey_ == region.lkey;
}

Made<rdmapmd::Mr> Adapter::register_memory(const Registration& registration) {
  return std::make_unique<Mr>(*this, registration);
}

Made<rdmapmd::Mw> Adapter::alloc_window(rdmapmd::Pd& pd, ibv_mw_type type) {
  if (!hca.caps.windows) return unsupported("windows");
  return std::make_unique<Mw>(*this, pd, type);
}

}  // namespace rdmapmd::mlx5
