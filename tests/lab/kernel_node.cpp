#include "kernel_node.h"

#include <memory>
#include <system_error>

namespace rdmapmd::test {
namespace {

constexpr uint32_t kDepth = 256;

void require(bool done) {
  if (!done) throw std::system_error(errno, std::generic_category(), "the kernel's verbs");
}

template <class T>
T* made(T* object) {
  require(object != nullptr);
  return object;
}

ibv_context* open_first_device() {
  const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list(made(ibv_get_device_list(nullptr)),
                                                                           ibv_free_device_list);
  return made(ibv_open_device(made(*list)));
}

ibv_srq* make_srq(ibv_pd* pd) {
  ibv_srq_init_attr init{.attr = {.max_wr = kDepth, .max_sge = 1}};
  return made(ibv_create_srq(pd, &init));
}

}  // namespace

KernelNode::KernelNode()
    : context_(open_first_device()),
      pd_(made(ibv_alloc_pd(context_))),
      cq_(made(ibv_create_cq(context_, 4 * kDepth, nullptr, nullptr, 0))),
      srq_(make_srq(pd_)) {}

Buffer& KernelNode::make_buffer(size_t size) {
  Buffer& buffer = buffers_.emplace_back(size);
  const ibv_mr* region = made(ibv_reg_mr(pd_, buffer.bytes.data(), size, kAllAccess));
  buffer.lkey = region->lkey;
  buffer.rkey = region->rkey;
  return buffer;
}

ibv_qp* KernelNode::make_qp() {
  ibv_qp_init_attr init{.send_cq = cq_,
                        .recv_cq = cq_,
                        .srq = srq_,
                        .cap = {.max_send_wr = kDepth, .max_send_sge = 1},
                        .qp_type = IBV_QPT_RC};
  return made(ibv_create_qp(pd_, &init));
}

void KernelNode::bring_up(ibv_qp* qp, ibv_qp_attr attributes) {
  attributes.ah_attr.grh.sgid_index = kGidIndex;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = state;
    require(ibv_modify_qp(qp, &attributes, mask_for(state)) == 0);
  }
}

void KernelNode::post(ibv_qp* qp, const SendWr& request) {
  ibv_send_wr wr = request.to_wr();
  ibv_send_wr* bad_wr = nullptr;
  require(ibv_post_send(qp, &wr, &bad_wr) == 0);
}

void KernelNode::receive(uint64_t id, ibv_sge buffer) {
  ibv_recv_wr wr{.wr_id = id, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  require(ibv_post_srq_recv(srq_, &wr, &bad_wr) == 0);
}

ibv_gid KernelNode::gid() const {
  ibv_gid gid{};
  require(ibv_query_gid(context_, 1, kGidIndex, &gid) == 0);
  return gid;
}

}  // namespace rdmapmd::test
