// The ibv_wr_* calls. They write ordinary requests into a draft, which is posted whole or not at all.
#include <span>

#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

Draft& draft_of(ibv_qp_ex* qp) { return static_cast<Qp*>(qp)->draft; }

// A request that the caller may fill in, and that goes nowhere.
ibv_send_wr& refuse(Draft& draft, int error) {
  thread_local ibv_send_wr scratch;
  draft.error = error;
  return scratch;
}

ibv_send_wr& begin(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t rkey = 0, uint64_t address = 0) try {
  Draft& draft = draft_of(qp);
  if (draft.requests.size() == std::min<size_t>(static_cast<Qp*>(qp)->cap.max_send_wr, UINT16_MAX))
    return refuse(draft, ENOMEM);
  ibv_send_wr& wr = draft.requests.emplace_back(ibv_send_wr{
      .wr_id = qp->wr_id, .opcode = opcode, .send_flags = qp->wr_flags & ~unsigned{IBV_SEND_INLINE}});
  wr.wr.rdma = {address, rkey};
  return wr;
} catch (const std::bad_alloc&) {
  return refuse(draft_of(qp), ENOMEM);
}

ibv_send_wr& latest(ibv_qp_ex* qp) {
  Draft& draft = draft_of(qp);
  return draft.requests.empty() || draft.error != 0 ? refuse(draft, draft.error != 0 ? draft.error : EINVAL)
                                                    : draft.requests.back();
}

void set_sge_list(ibv_qp_ex* qp, size_t count, const ibv_sge* list) try {
  Draft& draft = draft_of(qp);
  if (draft.error == 0 && (count > static_cast<Qp*>(qp)->cap.max_send_sge || latest(qp).num_sge != 0))
    draft.error = EINVAL;
  if (draft.error != 0) return;
  latest(qp).num_sge = static_cast<int>(count);
  draft.parts.insert(draft.parts.end(), list, list + count);
} catch (const std::bad_alloc&) {
  draft_of(qp).error = ENOMEM;
}

// The part holds an offset until the draft is posted, since the data may move as it grows.
void set_inline_data_list(ibv_qp_ex* qp, size_t count, const ibv_data_buf* list) try {
  Draft& draft = draft_of(qp);
  const size_t start = draft.inline_data.size();
  for (const auto& [address, length] : std::span(list, count)) {
    if (length > static_cast<Qp*>(qp)->cap.max_inline_data - (draft.inline_data.size() - start))
      draft.error = EINVAL;
    if (draft.error != 0) return;
    draft.inline_data.insert(draft.inline_data.end(), static_cast<uint8_t*>(address),
                             static_cast<uint8_t*>(address) + length);
  }
  const ibv_sge part{start, static_cast<uint32_t>(draft.inline_data.size() - start), 0};
  set_sge_list(qp, 1, &part);
  latest(qp).send_flags |= IBV_SEND_INLINE;
} catch (const std::bad_alloc&) {
  draft_of(qp).error = ENOMEM;
}

void set_inline_data(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf data{address, length};
  set_inline_data_list(qp, 1, &data);
}

void start(ibv_qp_ex* qp) {
  Draft& draft = draft_of(qp);
  draft.mutex.lock();
  draft.requests.clear();
  draft.parts.clear();
  draft.inline_data.clear();
  draft.error = adapter_of(&qp->qp_base).inherited() ? EIO : 0;
}

int complete(ibv_qp_ex* qp) {
  Draft& draft = draft_of(qp);
  const std::unique_lock lock(draft.mutex, std::adopt_lock);
  if (draft.error != 0) return with_errno(draft.error);
  ibv_sge* parts = draft.parts.data();
  for (ibv_send_wr& wr : draft.requests) {
    wr.sg_list = std::exchange(parts, parts + wr.num_sge);
    if ((wr.send_flags & IBV_SEND_INLINE) != 0)
      wr.sg_list->addr += reinterpret_cast<uintptr_t>(draft.inline_data.data());
  }
  const auto count = static_cast<uint16_t>(draft.requests.size());
  Adapter::Call call(adapter_of(&qp->qp_base), Adapter::Call::Kind::post);
  if (rdmapmd_post_send(static_cast<Qp*>(qp)->native, draft.requests.data(), count, RDMAPMD_ALL_OR_NONE) ==
      count)
    return 0;
  call.kind = Adapter::Call::Kind::refused_post;
  return with_errno(rte_errno);
}

}  // namespace

void rdmapmd::verbs::offer_work_requests(ibv_qp_ex& calls) {
  using Self = ibv_qp_ex*;
  calls.wr_start = start;
  calls.wr_complete = complete;
  calls.wr_abort = [](Self qp) { draft_of(qp).mutex.unlock(); };

  calls.wr_send = [](Self qp) { begin(qp, IBV_WR_SEND); };
  calls.wr_send_imm = [](Self qp, __be32 data) { begin(qp, IBV_WR_SEND_WITH_IMM).imm_data = data; };
  calls.wr_send_inv = [](Self qp, uint32_t key) { begin(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = key; };
  calls.wr_local_inv = [](Self qp, uint32_t key) { begin(qp, IBV_WR_LOCAL_INV).invalidate_rkey = key; };
  calls.wr_rdma_read = [](Self qp, uint32_t key, uint64_t at) { begin(qp, IBV_WR_RDMA_READ, key, at); };
  calls.wr_rdma_write = [](Self qp, uint32_t key, uint64_t at) { begin(qp, IBV_WR_RDMA_WRITE, key, at); };
  calls.wr_rdma_write_imm = [](Self qp, uint32_t key, uint64_t at, __be32 data) {
    begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, at).imm_data = data;
  };
  calls.wr_atomic_cmp_swp = [](Self qp, uint32_t key, uint64_t at, uint64_t compare, uint64_t swap) {
    begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {at, compare, swap, key};
  };
  calls.wr_atomic_fetch_add = [](Self qp, uint32_t key, uint64_t at, uint64_t add) {
    begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {at, add, 0, key};
  };
  calls.wr_atomic_write = [](Self qp, uint32_t key, uint64_t at, const void* word) {
    begin(qp, IBV_WR_ATOMIC_WRITE, key, at);
    set_inline_data(qp, const_cast<void*>(word), sizeof(uint64_t));
  };
  calls.wr_bind_mw = [](Self qp, ibv_mw* mw, uint32_t key, const ibv_mw_bind_info* info) {
    begin(qp, IBV_WR_BIND_MW).bind_mw = {mw, key, *info};
  };
  calls.wr_send_tso = [](Self qp, void*, uint16_t, uint16_t) { refuse(draft_of(qp), EOPNOTSUPP); };

  calls.wr_set_ud_addr = [](Self qp, ibv_ah* ah, uint32_t number, uint32_t qkey) {
    latest(qp).wr.ud = {ah, number, qkey};
  };
  calls.wr_set_xrc_srqn = [](Self qp, uint32_t number) { latest(qp).qp_type.xrc.remote_srqn = number; };
  calls.wr_set_inline_data = set_inline_data;
  calls.wr_set_inline_data_list = set_inline_data_list;
  calls.wr_set_sge_list = set_sge_list;
  calls.wr_set_sge = [](Self qp, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge part{address, length, key};
    set_sge_list(qp, 1, &part);
  };
}
