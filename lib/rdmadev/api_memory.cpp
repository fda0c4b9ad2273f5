// The C API for memory regions (MRs), memory windows (MWs) and address handles.
#include <rte_mbuf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rdmadev/boundary.h"

using namespace rdmapmd;

namespace {

Result<> check_access(const Device& device, unsigned access) {
  constexpr unsigned kRemoteModify = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  constexpr unsigned kKnown = kRemoteModify | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                              IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB;
  const unsigned supported = kKnown | IBV_ACCESS_OPTIONAL_RANGE | device.flush_access_flags();
  if ((access & ~supported) != 0)
    return fail(EOPNOTSUPP, "access flags {:#x} are not supported", access & ~supported);
  if ((access & kRemoteModify) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)
    return fail(EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
  return {};
}

// Checks the arguments of a registration, and faults the pages in. That proves that they are mapped with the
// needed rights, and keeps page faults off the data path.
Result<> check(const Registration& registration) {
  const auto [pd, address, length, iova, access] = registration;
  RDMAPMD_TRY(require("the PD", pd));
  RDMAPMD_TRY(check_access(pd->device, access));
  if (length == 0) return {};
  RDMAPMD_TRY(require("the address", address));
  const auto start = reinterpret_cast<uintptr_t>(address);
  if (length > pd->device.info.attr.max_mr_size || length > ~start || length > ~iova)
    return fail(EINVAL, "cannot register {} bytes at {}", length, address);
  const bool writes = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  const size_t in_page = start % static_cast<size_t>(getpagesize());
  if (madvise(reinterpret_cast<void*>(start - in_page), length + in_page,
              writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0)
    return fail(EFAULT, "the {} bytes at {} are not all mapped for {}", length, address,
                writes ? "writing" : "reading");
  return {};
}

template <class Object>
int destroy(Object* object, std::string_view what, const char* name = __builtin_FUNCTION()) {
  return status_of(
      [=]() -> Result<> {
        RDMAPMD_TRY(require(what, object));
        const std::scoped_lock lock(object->device.mutex);
        delete object;
        return {};
      },
      name);
}

Made<Mr> register_memory(const Registration& registration) {
  RDMAPMD_TRY(check(registration));
  Device& device = registration.pd->device;
  const std::scoped_lock lock(device.mutex);
  RDMAPMD_TRY(require_room(device.regions, device.info.attr.max_mr, "MRs"));
  return registration.pd->register_memory(registration);
}

// The ranges of a mempool's memory in ascending order. Chunks that touch are joined.
std::vector<std::span<char>> ranges_of(const rte_mempool& pool) {
  std::vector<std::span<char>> chunks, ranges;
  for (const rte_mempool_memhdr* chunk = STAILQ_FIRST(&pool.mem_list); chunk != nullptr;
       chunk = STAILQ_NEXT(chunk, next))
    chunks.emplace_back(static_cast<char*>(chunk->addr), chunk->len);
  std::ranges::sort(chunks, {}, [](std::span<char> chunk) { return chunk.data(); });
  for (const std::span<char> chunk : chunks)
    if (!ranges.empty() && ranges.back().data() + ranges.back().size() == chunk.data())
      ranges.back() = {ranges.back().data(), ranges.back().size() + chunk.size()};
    else
      ranges.push_back(chunk);
  return ranges;
}

}  // namespace

ibv_mr* rdmapmd_reg_mr(rdmapmd_pd* pd, void* addr, size_t length, unsigned access) {
  return rdmapmd_reg_mr_iova(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

ibv_mr* rdmapmd_reg_mr_iova(rdmapmd_pd* handle, void* addr, size_t length, uint64_t iova, unsigned access) {
  return handle_of<Mr>([=, pd = static_cast<Pd*>(handle)]() -> Made<Mr> {
    return register_memory({pd, addr, length, (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova, access});
  });
}

// The MRs that cover a mempool, in ascending order.
struct rdmapmd_pool_mr : NonMovable {
  explicit rdmapmd_pool_mr(Device& owner) : device(owner) {}
  ~rdmapmd_pool_mr() {
    const std::scoped_lock lock(device.mutex);
    regions.clear();
  }

  Device& device;
  std::vector<std::unique_ptr<Mr>> regions;
};

rdmapmd_pool_mr* rdmapmd_reg_pool(rdmapmd_pd* handle, rte_mempool* pool) {
  return handle_of<rdmapmd_pool_mr>([=, pd = static_cast<Pd*>(handle)]() -> Made<rdmapmd_pool_mr> {
    RDMAPMD_TRY(require("the PD or the pool", pd, pool));
    if (pool->private_data_size < sizeof(rte_pktmbuf_pool_private))
      return fail(EINVAL, "the pool has no mbufs: make it with rte_pktmbuf_pool_create");
    if ((rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0)
      return fail(EOPNOTSUPP, "the pool has external buffers: register those with rdmapmd_reg_mr");
    const std::vector<std::span<char>> ranges = ranges_of(*pool);
    auto made = std::make_unique<rdmapmd_pool_mr>(pd->device);
    made->regions.reserve(ranges.size());
    for (const std::span<char> range : ranges)
      made->regions.push_back(
          value_of(register_memory({pd, range.data(), range.size(), reinterpret_cast<uintptr_t>(range.data()),
                                    IBV_ACCESS_LOCAL_WRITE})));
    return made;
  });
}

int rdmapmd_dereg_pool(rdmapmd_pool_mr* pool_mr) {
  return status_of([=]() -> Result<> {
    RDMAPMD_TRY(require("the pool's MR", pool_mr));
    for (const std::scoped_lock lock(pool_mr->device.mutex); !pool_mr->regions.empty();
         pool_mr->regions.pop_back())
      RDMAPMD_TRY(pool_mr->regions.back()->revoke());
    delete pool_mr;
    return {};
  });
}

int rdmapmd_mbuf_sges(const rdmapmd_pool_mr* pool_mr, const rte_mbuf* mbuf, ibv_sge* sges, int count) {
  const auto& regions = pool_mr->regions;
  int filled = 0;
  for (; mbuf != nullptr; mbuf = mbuf->next) {
    if (mbuf->data_len == 0) continue;
    if (filled >= count) return -E2BIG;
    const auto address = rte_pktmbuf_mtod(mbuf, uintptr_t);
    const auto start_of = [](const std::unique_ptr<Mr>& mr) { return reinterpret_cast<uintptr_t>(mr->addr); };
    const auto after = std::ranges::upper_bound(regions, address, {}, start_of);
    if (after == regions.begin() || address + mbuf->data_len > start_of(after[-1]) + after[-1]->length)
      return -EFAULT;
    sges[filled++] = {address, mbuf->data_len, after[-1]->lkey};
  }
  return filled;
}

int rdmapmd_rereg_mr(ibv_mr* handle, int flags, rdmapmd_pd* pd, void* addr, size_t length, unsigned access) {
  return status_of([=, mr = static_cast<Mr*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the MR", mr));
    RDMAPMD_TRY(require_range("flags", static_cast<unsigned>(flags), 1, IBV_REREG_MR_FLAGS_SUPPORTED));
    Registration next = mr->registration();
    Device& device = next.pd->device;
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0)
      next = {next.pd, addr, length, reinterpret_cast<uintptr_t>(addr), next.access};
    if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) next.pd = static_cast<Pd*>(pd);
    if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) next.access = access;
    if ((next.access & IBV_ACCESS_ZERO_BASED) != 0) next.iova = 0;
    RDMAPMD_TRY(check(next));
    if (&next.pd->device != &device) return fail(EINVAL, "the PD is of another device");
    const std::scoped_lock lock(device.mutex);
    return mr->change(next).map([&] {
      mr->set_registration(next);
      if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) mr->restore_pages();
    });
  });
}

int rdmapmd_dereg_mr(ibv_mr* handle) {
  return status_of([mr = static_cast<Mr*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the MR", mr));
    const std::scoped_lock lock(mr->registration().pd->device.mutex);
    return mr->revoke().map([mr] { delete mr; });
  });
}

ibv_mw* rdmapmd_alloc_mw(rdmapmd_pd* handle, ibv_mw_type type) {
  return handle_of<Mw>([=, pd = static_cast<Pd*>(handle)]() -> Made<Mw> {
    RDMAPMD_TRY(require("the PD", pd));
    RDMAPMD_TRY(require_range("the MW type", type, IBV_MW_TYPE_1, IBV_MW_TYPE_2));
    const std::scoped_lock lock(pd->device.mutex);
    RDMAPMD_TRY(require_room(pd->device.windows, pd->device.info.attr.max_mw, "memory windows"));
    return pd->alloc_window(type);
  });
}

int rdmapmd_dealloc_mw(ibv_mw* mw) { return destroy(static_cast<Mw*>(mw), "the MW"); }

ibv_ah* rdmapmd_create_ah(rdmapmd_pd* handle, const ibv_ah_attr* attr) {
  return handle_of<Ah>([=, pd = static_cast<Pd*>(handle)]() -> Made<Ah> {
    RDMAPMD_TRY(require("the PD or attr", pd, attr));
    RDMAPMD_TRY(require_range("port_num", attr->port_num, 1, pd->device.info.attr.phys_port_cnt));
    const std::scoped_lock lock(pd->device.mutex);
    RDMAPMD_TRY(require_room(pd->device.address_handles, pd->device.info.attr.max_ah, "address handles"));
    return pd->create_address_handle(*attr);
  });
}

int rdmapmd_destroy_ah(ibv_ah* ah) { return destroy(static_cast<Ah*>(ah), "the address handle"); }
