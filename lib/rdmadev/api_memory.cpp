// The C API for memory regions (MRs), memory windows (MWs) and address handles.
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
  if (madvise(static_cast<char*>(address) - in_page, length + in_page,
              writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) != 0)
    return fail(EFAULT, "the {} bytes at {} are not all mapped for {}", length, address,
                writes ? "writing" : "reading");
  return {};
}

template <class Object>
int destroy(Object* object, std::string_view what) {
  return status_of([=]() -> Result<> {
    RDMAPMD_TRY(require(what, object));
    const std::scoped_lock lock(object->device.mutex);
    delete object;
    return {};
  });
}

}  // namespace

ibv_mr* rdmapmd_reg_mr(rdmapmd_pd* pd, void* addr, size_t length, unsigned access) {
  return rdmapmd_reg_mr_iova(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

ibv_mr* rdmapmd_reg_mr_iova(rdmapmd_pd* handle, void* addr, size_t length, uint64_t iova, unsigned access) {
  return handle_of<Mr>([=, pd = static_cast<Pd*>(handle)]() -> Made<Mr> {
    const Registration registration{pd, addr, length, (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova,
                                    access};
    RDMAPMD_TRY(check(registration));
    const std::scoped_lock lock(pd->device.mutex);
    RDMAPMD_TRY(require_room(pd->device.regions, pd->device.info.attr.max_mr, "MRs"));
    return pd->register_memory(registration);
  });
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
