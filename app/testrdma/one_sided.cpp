#include "one_sided.h"

#include <cstring>

namespace testrdma {
namespace {

ibv_wr_opcode opcode_of(const Workload& workload) {
  if (workload.mode == "atomic") return IBV_WR_ATOMIC_FETCH_AND_ADD;
  return workload.mode == "write" ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
}

size_t area_size(const Workload& workload) {
  return workload.verify ? size_t{workload.qps} * workload.send_depth() * workload.size + 1
                         : size_t{kArea} + workload.size;
}

size_t target_size(const Workload& workload) {
  if (workload.mode == "atomic") return workload.qps * sizeof(uint64_t);
  return workload.mode == "write" ? area_size(workload) : 1;
}

}  // namespace

OneSided::OneSided(const Adapter& adapter, const Pattern& pattern, const Workload& workload)
    : pattern_(pattern),
      opcode_(opcode_of(workload)),
      size_(workload.size),
      depth_(workload.send_depth()),
      verify_(workload.verify),
      results_(adapter, opcode_ != IBV_WR_RDMA_WRITE || verify_ ? area_size(workload) : 1),
      target_(adapter, target_size(workload), IBV_ACCESS_LOCAL_WRITE | remote_access_for(workload)) {}

void OneSided::convert(ibv_send_wr& wr, uint32_t qp, uint64_t sequence, uint32_t offset) const {
  const size_t slot = verify_ ? slot_of(qp, sequence) : offset;
  wr.opcode = opcode_;
  *wr.sg_list =
      opcode_ == IBV_WR_RDMA_WRITE ? pattern_.buffer().sge(offset, size_) : results_.sge(slot, size_);
  if (opcode_ == IBV_WR_ATOMIC_FETCH_AND_ADD)
    wr.wr.atomic = {
        .remote_addr = peer_.address + qp * sizeof(uint64_t), .compare_add = 1, .rkey = peer_.rkey};
  else
    wr.wr.rdma = {peer_.address + (opcode_ == IBV_WR_RDMA_WRITE ? slot : offset), peer_.rkey};
}

void OneSided::convert_to_read_back(ibv_send_wr& wr, uint32_t qp, uint64_t sequence) const {
  wr.opcode = IBV_WR_RDMA_READ;
  *wr.sg_list = results_.sge(slot_of(qp, sequence), size_);
}

bool OneSided::has_expected_result(uint32_t qp, uint64_t sequence) const {
  const void* expected = &sequence;
  if (opcode_ != IBV_WR_ATOMIC_FETCH_AND_ADD)
    expected = pattern_.buffer().data() + Pattern::offset_of(qp, sequence);
  return std::memcmp(results_.data() + slot_of(qp, sequence), expected, size_) == 0;
}

}  // namespace testrdma
