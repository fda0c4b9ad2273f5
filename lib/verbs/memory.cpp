// PDs, parent and thread domains, MRs, MWs and AHs. An MR, MW or AH is the native object itself, with no
// wrapper.
#include <netinet/ip.h>

#include "support/rollback.h"
#include "verbs/control.h"
#include "verbs/faults.h"
#include "verbs/region_index.h"
#include "wire/network.h"

using namespace rdmapmd::verbs;

namespace {

int deregister(ibv_mr* mr) {
  RegionIndex::Change change(mr);
  const int status = api.dereg_mr(mr);
  if (status != 0 && change.node) RegionIndex::insert(std::move(change.node), mr, adapter_of(mr).device);
  return status;
}

int register_region(ibv_mr* mr, ibv_pd* pd) {
  rdmapmd::Rollback registered([mr] { api.dereg_mr(mr); });
  if (adapter_of(pd).unpinned) {
    catch_faults();
    RegionIndex::insert(RegionIndex::make_node(), mr, adapter_of(pd).device);
  }
  registered.cancel();
  return register_native(mr, pd, deregister);
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return create<ibv_mw>(pd, [=](ibv_mw*& mw) {
    return register_native(mw = api.alloc_mw(native_of(pd), type), pd, api.dealloc_mw);
  });
}

int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  ibv_send_wr wr{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  wr.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
  ibv_send_wr* bad_wr = nullptr;
  const int error = ibv_post_send(qp, &wr, &bad_wr);
  if (error == 0) mw->rkey = wr.bind_mw.rkey;
  return error;
}

// A thread domain only guides the placement of queues, so it has no state.
ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attr) {
  return create<ibv_td>(context, [=](ibv_td*& td) {
    if (attr->comp_mask != 0) return EINVAL;
    td = new ibv_td{context};
    register_object(td, {.context = context, .free = [td](bool) { delete td; }});
    return 0;
  });
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attr) {
  return create<Pd>(context, [=](Pd*& pd) {
    constexpr uint32_t kKnown =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    if (attr->pd == nullptr || !all_belong_to(context, {attr->pd, attr->td}) ||
        (attr->comp_mask & ~kKnown) != 0)
      return EINVAL;
    const bool allocates = (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0;
    if (allocates && (attr->alloc == nullptr || attr->free == nullptr)) return EINVAL;
    pd = new Pd{{context}, native_of(attr->pd), attr->td};
    const bool has_context = (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0;
    if (allocates) pd->allocator = {attr->alloc, attr->free, pd, has_context ? attr->pd_context : nullptr};
    register_object(
        pd, {.context = context, .free = [pd](bool) { delete pd; }, .dependencies = {attr->pd, attr->td}});
    return 0;
  });
}

ibv_gid ipv4_mapped_gid(uint32_t ipv4) {
  ibv_gid gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  std::memcpy(&gid.raw[12], &ipv4, sizeof ipv4);
  return gid;
}

// Returns the index of the source GID for a reply to a datagram that was sent to `dgid`. That is `dgid`
// itself, or for a multicast group the port's first GID of the same IP version.
std::optional<uint8_t> find_sgid_index(ibv_context* context, uint8_t port, const ibv_gid& dgid) {
  ibv_port_attr attr{};
  ibv_query_port(context, port, &attr);
  std::optional<uint8_t> found;
  for (int index = 0; index < attr.gid_tbl_len; ++index) {
    ibv_gid_entry own{};
    if (ibv_query_gid_ex(context, port, static_cast<uint32_t>(index), &own, 0) != 0) continue;
    if (std::ranges::equal(own.gid.raw, dgid.raw)) return index;
    if (!found && IN6_IS_ADDR_V4MAPPED(&own.gid) == IN6_IS_ADDR_V4MAPPED(&dgid)) found = index;
  }
  return found;
}

}  // namespace

void rdmapmd::verbs::install_memory_ops(verbs_context& context) {
  context.context.ops.alloc_mw = alloc_mw;
  context.context.ops.bind_mw = bind_mw;
  context.context.ops.dealloc_mw = [](ibv_mw* mw) { return destroy(mw); };
  context.alloc_td = alloc_td;
  context.dealloc_td = [](ibv_td* td) { return destroy(td); };
  context.alloc_parent_domain = alloc_parent_domain;
  install_dm_ops(context);
}

RDMAPMD_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return create<Pd>(context, [=](Pd*& pd) {
    auto created = std::make_unique<Pd>(Pd{{context}});
    rdmapmd_pd* native = created->native = api.alloc_pd(adapter_of(context).device);
    if (native == nullptr) return api.error_code();
    pd = created.release();
    register_object(pd, {.context = context,
                         .destroy_native = [native] { return -api.dealloc_pd(native); },
                         .free = [pd](bool) { delete pd; }});
    return 0;
  });
}

RDMAPMD_EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return destroy(pd); }

// Faulting in a large region takes long, so the registration runs without the control mutex.
RDMAPMD_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova,
                                        unsigned access) {
  if (control(pd, [] { return 0; }) != 0) return nullptr;
  const SignalDeferral no_signals;
  const rdmapmd::NoCancellation no_cancel;
  ibv_mr* mr = api.reg_mr_iova(native_of(pd), addr, length, iova, access);
  if (with_errno(mr == nullptr ? api.error_code() : 0) != 0) return nullptr;
  return control(pd, [=] { return register_region(mr, pd); }) == 0 ? mr : nullptr;
}

RDMAPMD_EXPORT ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

RDMAPMD_EXPORT ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), static_cast<unsigned>(access));
}

// A failure leaves the MR as it was, which is what IBV_REREG_MR_ERR_INPUT means.
RDMAPMD_EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  const int error = control(mr, [&] {
    if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) pd = mr->pd;
    if (owner_of(pd) != mr->context) return EINVAL;
    RegionIndex::Change change(mr);
    // On the software adapter, only an MR of device memory is not in the RegionIndex. libibverbs refuses to
    // reregister those too.
    if (!change.node && adapter_of(mr).unpinned) return EINVAL;
    const int status = api.rereg_mr(mr, flags, native_of(pd), addr, length, static_cast<unsigned>(access));
    if (change.node) RegionIndex::insert(std::move(change.node), mr, adapter_of(mr).device);
    if (status != 0) return -status;
    set_dependency(mr, mr->pd = pd);
    return 0;
  });
  return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;
}

RDMAPMD_EXPORT int ibv_dereg_mr(ibv_mr* mr) { return destroy(mr); }

RDMAPMD_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return create<ibv_ah>(pd, [=](ibv_ah*& ah) {
    return register_native(ah = api.create_ah(native_of(pd), attr), pd, api.destroy_ah);
  });
}

RDMAPMD_EXPORT int ibv_destroy_ah(ibv_ah* ah) { return destroy(ah); }

// For RoCEv2 over IPv4, the IP header is in the last 20 of the GRH's 40 bytes (see libibverbs'
// ibv_init_ah_from_wc).
RDMAPMD_EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh,
                                       ibv_ah_attr* attr) {
  *attr = {.dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
  if ((wc->wc_flags & IBV_WC_GRH) == 0) return 0;
  const uint32_t first_word = be32toh(grh->version_tclass_flow);
  iphdr v4{};
  std::memcpy(&v4, reinterpret_cast<uint8_t*>(grh + 1) - sizeof v4, sizeof v4);
  const bool v6 = !rdmapmd::wire::has_ipv4_header(reinterpret_cast<const uint8_t*>(grh));
  attr->is_global = 1;
  attr->grh = {.dgid = v6 ? grh->sgid : ipv4_mapped_gid(v4.saddr),
               .flow_label = v6 ? first_word & 0xfffff : 0,
               .hop_limit = 0xff,
               .traffic_class = v6 ? static_cast<uint8_t>(first_word >> 20) : v4.tos};
  const auto index = find_sgid_index(context, port, v6 ? grh->dgid : ipv4_mapped_gid(v4.daddr));
  attr->grh.sgid_index = index.value_or(0);
  return with_errno(index ? 0 : EINVAL) == 0 ? 0 : -1;
}

RDMAPMD_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
  ibv_ah_attr attr{};
  return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) == 0 ? ibv_create_ah(pd, &attr) : nullptr;
}
