#pragma once

#include <deque>

#include "support/buffer.h"
#include "support/non_movable.h"

namespace rdmapmd::test {

// The first kernel verbs device, with a PD, a CQ and an SRQ.
class KernelNode : NonMovable {
 public:
  static constexpr uint8_t kGidIndex = 1;

  KernelNode();
  // Closing the context makes the kernel free all its objects.
  ~KernelNode() { ibv_close_device(context_); }

  Buffer& make_buffer(size_t size);
  ibv_qp* make_qp();
  static void bring_up(ibv_qp* qp, ibv_qp_attr attributes);
  static void post(ibv_qp* qp, const SendWr& request);
  void receive(uint64_t id, ibv_sge buffer);
  bool poll(ibv_wc& wc) { return ibv_poll_cq(cq_, 1, &wc) == 1; }
  [[nodiscard]] ibv_gid gid() const;

 private:
  ibv_context* context_;
  ibv_pd* pd_;
  ibv_cq* cq_;
  ibv_srq* srq_;
  std::deque<Buffer> buffers_;
};

}  // namespace rdmapmd::test
