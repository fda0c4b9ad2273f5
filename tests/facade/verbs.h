// The fixture for testing the facade as a verbs program sees it. The lab also runs these tests on Linux's
// Soft-RoCE.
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

#include "support/emulation.h"

namespace rdmapmd::test {

// These two throw errno if a call has failed.
template <class T>
T* non_null(T* object) {
  if (object == nullptr) throw std::system_error(errno, std::generic_category());
  return object;
}
inline void check_ok(int status) {
  if (status != 0) throw std::system_error(errno, std::generic_category());
}
// Returns the errno of a call that failed to create an object, or 0.
inline int errno_if_null(const void* object) { return object == nullptr ? errno : 0; }

inline bool becomes_readable(int fd, int timeout_ms = 60'000) {
  pollfd watched{fd, POLLIN};
  return poll(&watched, 1, timeout_ms) == 1;
}

// A context with a PD, a CQ on a completion channel, and an MR. Closing the context frees all that a test
// leaves.
class Verbs : public testing::Test {
 protected:
  ~Verbs() override { EXPECT_EQ(ibv_close_device(context), 0); }

  static ibv_context* open() {
    ibv_device** list = non_null(ibv_get_device_list(nullptr));
    ibv_context* opened = non_null(ibv_open_device(list[0]));
    ibv_free_device_list(list);
    return opened;
  }

  // The address of the device itself, by its first IPv4 GID.
  ibv_ah_attr own_ah_attr() {
    ibv_ah_attr attr{.grh = {.hop_limit = 64}, .is_global = 1, .port_num = 1};
    for (;; ++attr.grh.sgid_index) {
      check_ok(ibv_query_gid(context, 1, attr.grh.sgid_index, &attr.grh.dgid));
      if (IN6_IS_ADDR_V4MAPPED(&attr.grh.dgid)) return attr;
    }
  }

  // The same address as text.
  std::string own_ip() {
    std::array<char, INET_ADDRSTRLEN> text{};
    const ibv_gid gid = own_ah_attr().grh.dgid;
    return inet_ntop(AF_INET, &gid.raw[12], text.data(), text.size());
  }

  bool is_soft_roce() {
    ibv_device_attr device{};
    check_ok(ibv_query_device(context, &device));
    return device.vendor_part_id == 0;
  }

  // Creates an RC QP that is connected to itself.
  ibv_qp* make_loopback_qp(ibv_cq* send_cq, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr_ex init{.send_cq = send_cq,
                             .recv_cq = cq,
                             .srq = srq,
                             .cap = {16, 16, 1, 1},
                             .qp_type = IBV_QPT_RC,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd,
                             .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
    return connect_to_itself(non_null(ibv_create_qp_ex(context, &init)), kAccess);
  }

  ibv_qp* connect_to_itself(ibv_qp* qp, unsigned access) { return connect_to(qp, qp->qp_num, access); }

  ibv_qp* connect_to(ibv_qp* qp, uint32_t peer, unsigned access) {
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = peer,
                     .qp_access_flags = access,
                     .ah_attr = own_ah_attr(),
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .min_rnr_timer = 1,
                     .port_num = 1,
                     .timeout = 14,
                     .retry_cnt = 7,
                     .rnr_retry = 7};
    check_ok(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    check_ok(ibv_modify_qp(qp, &attr,
                           IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    check_ok(ibv_modify_qp(qp, &attr,
                           IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
    return qp;
  }

  // Posts a signaled WR with no data.
  static int post(ibv_qp* qp, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    ibv_send_wr wr{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad_wr = nullptr;
    return ibv_post_send(qp, &wr, &bad_wr);
  }

  static ibv_wc next_completion(ibv_cq* source) {
    ibv_wc wc{};
    while (ibv_poll_cq(source, 1, &wc) == 0) std::this_thread::yield();
    return wc;
  }

  static constexpr unsigned kAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  ibv_context* context = open();
  ibv_pd* pd = non_null(ibv_alloc_pd(context));
  ibv_comp_channel* channel = non_null(ibv_create_comp_channel(context));
  ibv_cq* cq = non_null(ibv_create_cq(context, 256, this, channel, 0));
  std::array<uint64_t, 8> words{};
  ibv_mr* words_mr = non_null(ibv_reg_mr(pd, words.data(), sizeof words, kAccess));
};

}  // namespace rdmapmd::test
