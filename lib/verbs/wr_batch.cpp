// The ibv_wr_* calls of an extended QP. They build ordinary ibv_send_wr structs in a batch, which is posted
// whole or not at all.
#include <span>

#include "verbs/control.h"

using namespace rdmapmd::verbs;

namespace {

WrBatch& batch_of(ibv_qp_ex* qp) { return static_cast<Qp*>(qp)->batch; }

// Records an error for ibv_wr_complete. Returns a scratch WR that the caller may fill in, and that is never
// posted.
ibv_send_wr& fail_batch(WrBatch& batch, int error) {
  thread_local ibv_send_wr scratch;
  batch.error = error;
  return scratch;
}

ibv_send_wr& add_wr(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t rkey = 0, uint64_t address = 0) try {
  WrBatch& batch = batch_of(qp);
  if (batch.wrs.size() == std::min<size_t>(static_cast<Qp*>(qp)->cap.max_send_wr, UINT16_MAX))
    return fail_batch(batch, ENOMEM);
  ibv_send_wr& wr = batch.wrs.emplace_back(ibv_send_wr{
      .wr_id = qp->wr_id, .opcode = opcode, .send_flags = qp->wr_flags & ~unsigned{IBV_SEND_INLINE}});
  wr.wr.rdma = {address, rkey};
  return wr;
} catch (const std::bad_alloc&) {
  return fail_batch(batch_of(qp), ENOMEM);
}

ibv_send_wr& current_wr(ibv_qp_ex* qp) {
  WrBatch& batch = batch_of(qp);
  return batch.wrs.empty() || batch.error != 0 ? fail_batch(batch, batch.error != 0 ? batch.error : EINVAL)
                                               : batch.wrs.back();
}

void set_sge_list(ibv_qp_ex* qp, size_t count, const ibv_sge* list) try {
  WrBatch& batch = batch_of(qp);
  if (batch.error == 0 && (count > static_cast<Qp*>(qp)->cap.max_send_sge || current_wr(qp).num_sge != 0))
    batch.error = EINVAL;
  if (batch.error != 0) return;
  current_wr(qp).num_sge = static_cast<int>(count);
  batch.sges.insert(batch.sges.end(), list, list + count);
} catch (const std::bad_alloc&) {
  batch_of(qp).error = ENOMEM;
}

// Until the batch is posted, the SGE holds an offset into `inline_data`, since that vector may move as it
// grows.
void set_inline_data_list(ibv_qp_ex* qp, size_t count, const ibv_data_buf* list) try {
  WrBatch& batch = batch_of(qp);
  const size_t offset = batch.inline_data.size();
  for (const auto& [address, length] : std::span(list, count)) {
    if (length > static_cast<Qp*>(qp)->cap.max_inline_data - (batch.inline_data.size() - offset))
      batch.error = EINVAL;
    if (batch.error != 0) return;
    batch.inline_data.insert(batch.inline_data.end(), static_cast<uint8_t*>(address),
                             static_cast<uint8_t*>(address) + length);
  }
  const ibv_sge sge{offset, static_cast<uint32_t>(batch.inline_data.size() - offset), 0};
  set_sge_list(qp, 1, &sge);
  current_wr(qp).send_flags |= IBV_SEND_INLINE;
} catch (const std::bad_alloc&) {
  batch_of(qp).error = ENOMEM;
}

void set_inline_data(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf data{address, length};
  set_inline_data_list(qp, 1, &data);
}

void wr_start(ibv_qp_ex* qp) {
  WrBatch& batch = batch_of(qp);
  batch.mutex.lock();
  batch.wrs.clear();
  batch.sges.clear();
  batch.inline_data.clear();
  batch.error = adapter_of(&qp->qp_base).abandoned() ? EIO : 0;
}

int wr_complete(ibv_qp_ex* qp) {
  WrBatch& batch = batch_of(qp);
  const std::unique_lock lock(batch.mutex, std::adopt_lock);
  if (batch.error != 0) return with_errno(batch.error);
  ibv_sge* sges = batch.sges.data();
  for (ibv_send_wr& wr : batch.wrs) {
    wr.sg_list = std::exchange(sges, sges + wr.num_sge);
    if ((wr.send_flags & IBV_SEND_INLINE) != 0)
      wr.sg_list->addr += reinterpret_cast<uintptr_t>(batch.inline_data.data());
  }
  const auto count = static_cast<uint16_t>(batch.wrs.size());
  Adapter::Call call(adapter_of(&qp->qp_base), Adapter::Call::Kind::post);
  if (api.post_send(static_cast<Qp*>(qp)->native, batch.wrs.data(), count, RDMAPMD_ALL_OR_NONE) == count)
    return 0;
  call.kind = Adapter::Call::Kind::failed_post;
  return with_errno(api.error_code());
}

}  // namespace

void rdmapmd::verbs::install_wr_ops(QpEx& ops) {
  using Self = ibv_qp_ex*;
  ops.wr_start = wr_start;
  ops.wr_complete = wr_complete;
  ops.wr_abort = [](Self qp) { batch_of(qp).mutex.unlock(); };

  ops.wr_send = [](Self qp) { add_wr(qp, IBV_WR_SEND); };
  ops.wr_send_imm = [](Self qp, __be32 data) { add_wr(qp, IBV_WR_SEND_WITH_IMM).imm_data = data; };
  ops.wr_send_inv = [](Self qp, uint32_t rkey) { add_wr(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = rkey; };
  ops.wr_local_inv = [](Self qp, uint32_t rkey) { add_wr(qp, IBV_WR_LOCAL_INV).invalidate_rkey = rkey; };
  ops.wr_rdma_read = [](Self qp, uint32_t rkey, uint64_t remote_addr) {
    add_wr(qp, IBV_WR_RDMA_READ, rkey, remote_addr);
  };
  ops.wr_rdma_write = [](Self qp, uint32_t rkey, uint64_t remote_addr) {
    add_wr(qp, IBV_WR_RDMA_WRITE, rkey, remote_addr);
  };
  ops.wr_rdma_write_imm = [](Self qp, uint32_t rkey, uint64_t remote_addr, __be32 data) {
    add_wr(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, remote_addr).imm_data = data;
  };
  ops.wr_atomic_cmp_swp = [](Self qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare, uint64_t swap) {
    add_wr(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {remote_addr, compare, swap, rkey};
  };
  ops.wr_atomic_fetch_add = [](Self qp, uint32_t rkey, uint64_t remote_addr, uint64_t add) {
    add_wr(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {remote_addr, add, 0, rkey};
  };
  ops.wr_atomic_write = [](Self qp, uint32_t rkey, uint64_t remote_addr, const void* word) {
    add_wr(qp, IBV_WR_ATOMIC_WRITE, rkey, remote_addr);
    set_inline_data(qp, const_cast<void*>(word), sizeof(uint64_t));
  };
  ops.wr_flush = [](Self qp, uint32_t rkey, uint64_t remote_addr, size_t length, uint8_t type,
                    uint8_t level) {
    rdmapmd_wr_flush(&add_wr(qp, RDMAPMD_WR_FLUSH), rkey, remote_addr, length, type, level);
  };
  ops.wr_bind_mw = [](Self qp, ibv_mw* mw, uint32_t rkey, const ibv_mw_bind_info* info) {
    add_wr(qp, IBV_WR_BIND_MW).bind_mw = {mw, rkey, *info};
  };
  ops.wr_send_tso = [](Self qp, void*, uint16_t, uint16_t) { fail_batch(batch_of(qp), EOPNOTSUPP); };

  ops.wr_set_ud_addr = [](Self qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    current_wr(qp).wr.ud = {ah, qpn, qkey};
  };
  ops.wr_set_xrc_srqn = [](Self qp, uint32_t srqn) { current_wr(qp).qp_type.xrc.remote_srqn = srqn; };
  ops.wr_set_inline_data = set_inline_data;
  ops.wr_set_inline_data_list = set_inline_data_list;
  ops.wr_set_sge_list = set_sge_list;
  ops.wr_set_sge = [](Self qp, uint32_t lkey, uint64_t address, uint32_t length) {
    const ibv_sge sge{address, length, lkey};
    set_sge_list(qp, 1, &sge);
  };
}
