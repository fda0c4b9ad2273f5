// Verbs that rdma-core has added since release 44. The headers that we are built with may not declare them,
// so their types are declared here, and the C++ names differ from the symbols.
#include "verbs/control.h"
#include "verbs/interpose.h"
#include "verbs/port_speed.h"

using namespace rdmapmd::verbs;

// The start of struct ibv_mr_init_attr, and the bits of its comp_mask that need no dma-buf.
struct MrInitAttr {
  static constexpr uint64_t kHasIova = 1, kHasAddr = 2;

  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
};

RDMAPMD_INTERPOSE("ibv_reg_mr_ex", ibv_mr* reg_mr_ex(ibv_pd* pd, const MrInitAttr* attr)) {
  const uint64_t others = attr->comp_mask & ~MrInitAttr::kHasIova;
  if (others != MrInitAttr::kHasAddr) {
    errno = others == 0 ? EINVAL : EOPNOTSUPP;
    return nullptr;
  }
  const uint64_t iova = others != attr->comp_mask ? attr->iova : reinterpret_cast<uintptr_t>(attr->addr);
  return ibv_reg_mr_iova2(pd, attr->addr, attr->length, iova, static_cast<unsigned>(attr->access));
}

RDMAPMD_INTERPOSE("ibv_query_port_speed",
                  int query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed)) {
  if (port > UINT8_MAX) return with_errno(EINVAL);
  ibv_port_attr attr{};
  const int error = ibv_query_port(context, static_cast<uint8_t>(port), &attr);
  if (error == 0) *speed = speed_of(attr);
  return error;
}
