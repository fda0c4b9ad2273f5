// The facade, as a verbs program sees it. The lab also runs these tests on Linux's Soft-RoCE.
#pragma once

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <chrono>
#include <string>
#include <system_error>
#include <thread>

namespace rdmapmd::test {

template <class T>
T* made(T* object) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category());
  return object;
}
inline void done(int status) {
  if (status != 0) throw std::system_error(errno, std::generic_category());
}
// The errno with which a call refused to make an object, or 0.
inline int refusal(const void* object) { return object == nullptr ? errno : 0; }

inline bool becomes_readable(int fd, int timeout_ms = 60'000) {
  pollfd watched{fd, POLLIN};
  return poll(&watched, 1, timeout_ms) == 1;
}

// Closing the context frees all that a test leaves.
class Verbs : public testing::Test {
 protected:
  ~Verbs() override { EXPECT_EQ(ibv_close_device(context), 0); }

  static ibv_context* open() {
    ibv_device** list = made(ibv_get_device_list(nullptr));
    ibv_context* opened = made(ibv_open_device(list[0]));
    ibv_free_device_list(list);
    return opened;
  }

  // The way to the device itself, by its first GID that is an IPv4 address.
  ibv_ah_attr own_address() {
    ibv_ah_attr attr{.grh = {.hop_limit = 64}, .is_global = 1, .port_num = 1};
    for (;; ++attr.grh.sgid_index) {
      done(ibv_query_gid(context, 1, attr.grh.sgid_index, &attr.grh.dgid));
      if (IN6_IS_ADDR_V4MAPPED(&attr.grh.dgid)) return attr;
    }
  }

  // The same address as text.
  std::string own_ip() {
    std::array<char, INET_ADDRSTRLEN> text{};
    const ibv_gid gid = own_address().grh.dgid;
    return inet_ntop(AF_INET, &gid.raw[12], text.data(), text.size());
  }

  // A reliable QP that is connected to itself.
  ibv_qp* make_loop(ibv_cq* send_cq, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr_ex init{.send_cq = send_cq,
                             .recv_cq = cq,
                             .srq = srq,
                             .cap = {16, 16, 1, 1},
                             .qp_type = IBV_QPT_RC,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd,
                             .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    ibv_qp* qp = made(ibv_create_qp_ex(context, &init));
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = qp->qp_num,
                     .qp_access_flags = kAccess,
                     .ah_attr = own_address(),
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .min_rnr_timer = 1,
                     .port_num = 1,
                     .timeout = 14,
                     .retry_cnt = 7,
                     .rnr_retry = 7};
    done(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    done(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    done(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC));
    return qp;
  }

  // An empty, signaled one.
  static int post(ibv_qp* qp, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    ibv_send_wr wr{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* refused = nullptr;
    return ibv_post_send(qp, &wr, &refused);
  }

  static ibv_wc next_completion(ibv_cq* of) {
    ibv_wc wc{};
    while (ibv_poll_cq(of, 1, &wc) == 0) std::this_thread::yield();
    return wc;
  }

  static constexpr unsigned kAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  ibv_context* context = open();
  ibv_pd* pd = made(ibv_alloc_pd(context));
  ibv_comp_channel* channel = made(ibv_create_comp_channel(context));
  ibv_cq* cq = made(ibv_create_cq(context, 256, this, channel, 0));
  std::array<uint64_t, 8> words{};
  ibv_mr* region = made(ibv_reg_mr(pd, words.data(), sizeof words, kAccess));
};

}  // namespace rdmapmd::test
