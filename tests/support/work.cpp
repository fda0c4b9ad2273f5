#include "support/work.h"

#include <arpa/inet.h>
#include <rte_errno.h>

#include <stdexcept>
#include <system_error>

namespace rdmapmd::test {
namespace {

ibv_recv_wr make_recv_wr(uint64_t id, std::vector<ibv_sge>& list) {
  return {.wr_id = id, .sg_list = list.data(), .num_sge = static_cast<int>(list.size())};
}

void check_posted(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot post");
}

}  // namespace

ibv_send_wr SendWr::to_wr() const {
  ibv_send_wr wr{.wr_id = id,
                 .sg_list = const_cast<ibv_sge*>(sg_list.data()),
                 .num_sge = static_cast<int>(sg_list.size()),
                 .opcode = opcode,
                 .send_flags = flags};
  wr.imm_data = imm_data;
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
    wr.wr.atomic = {remote.address, compare_add, swap, remote.key};
  else if (opcode == RDMAPMD_WR_FLUSH)
    rdmapmd_wr_flush(&wr, remote.key, remote.address, flush.length, flush.type, flush.level);
  else if (ah != nullptr)
    wr.wr.ud = {ah, static_cast<uint32_t>(remote.address), remote.key};
  else
    wr.wr.rdma = {remote.address, remote.key};
  wr.bind_mw = bind;
  wr.qp_type.xrc.remote_srqn = srq;
  return wr;
}

int try_post(rdmapmd_qp* qp, const SendWr& request, unsigned flags) {
  const ibv_send_wr wr = request.to_wr();
  return rdmapmd_post_send(qp, &wr, 1, flags) == 1 ? 0 : rte_errno;
}

int try_post_recv(rdmapmd_qp* qp, uint64_t id, std::vector<ibv_sge> list) {
  const ibv_recv_wr wr = make_recv_wr(id, list);
  return rdmapmd_post_recv(qp, &wr, 1) == 1 ? 0 : rte_errno;
}

int try_post_recv(rdmapmd_srq* srq, uint64_t id, std::vector<ibv_sge> list) {
  const ibv_recv_wr wr = make_recv_wr(id, list);
  return rdmapmd_post_srq_recv(srq, &wr, 1) == 1 ? 0 : rte_errno;
}

void check(int status) {
  if (status < 0) throw std::runtime_error(rdmapmd_error());
}

void post(rdmapmd_qp* qp, const SendWr& request, unsigned flags) {
  check_posted(try_post(qp, request, flags));
}

void post_recv(rdmapmd_qp* qp, uint64_t id, std::vector<ibv_sge> list) {
  check_posted(try_post_recv(qp, id, std::move(list)));
}

void post_recv(rdmapmd_srq* srq, uint64_t id, std::vector<ibv_sge> list) {
  check_posted(try_post_recv(srq, id, std::move(list)));
}

ibv_qp_attr attributes_of(rdmapmd_qp* qp) {
  ibv_qp_attr attributes{};
  check(rdmapmd_query_qp(qp, &attributes));
  return attributes;
}

ibv_srq_attr attributes_of(rdmapmd_srq* srq) {
  ibv_srq_attr attributes{};
  check(rdmapmd_query_srq(srq, &attributes));
  return attributes;
}

uint32_t number_of(rdmapmd_srq* srq) {
  uint32_t number = 0;
  check(rdmapmd_get_srq_num(srq, &number));
  return number;
}

void move_to(rdmapmd_qp* qp, ibv_qp_state state) {
  const ibv_qp_attr attributes{.qp_state = state};
  check(rdmapmd_modify_qp(qp, &attributes, IBV_QP_STATE));
}

void arm(rdmapmd_srq* srq, uint32_t limit) {
  const ibv_srq_attr attributes{.srq_limit = limit};
  check(rdmapmd_modify_srq(srq, &attributes, IBV_SRQ_LIMIT));
}

int errno_of(const void* handle) { return handle == nullptr ? rte_errno : 0; }

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << outcome.id << ": " << ibv_wc_status_str(outcome.status);
}

std::ostream& operator<<(std::ostream& out, const Event& event) {
  return out << ibv_event_type_str(event.type) << " on " << event.element;
}

ibv_qp_attr QpParams::attributes(const ibv_gid& peer, uint32_t dest_qpn) const {
  return {.path_mtu = mtu,
          .rq_psn = psn,
          .sq_psn = psn,
          .dest_qp_num = dest_qpn,
          .qp_access_flags = access,
          .ah_attr = {.grh = {.dgid = peer, .sgid_index = gid_index, .hop_limit = 64},
                      .dlid = lid_of(peer),
                      .is_global = 1,
                      .port_num = 1},
          .max_rd_atomic = max_rd_atomic,
          .max_dest_rd_atomic = max_rd_atomic,
          .min_rnr_timer = min_rnr_timer,
          .port_num = 1,
          .timeout = timeout,
          .retry_cnt = retry_cnt,
          .rnr_retry = rnr_retry};
}

int mask_for(ibv_qp_state state, ibv_qp_type type) {
  const auto of = [type](ibv_qp_type wanted, int mask) { return type == wanted ? mask : 0; };
  const auto connected = [type](int mask) { return type != IBV_QPT_UD ? mask : 0; };
  switch (state) {
    case IBV_QPS_INIT:
      return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | connected(IBV_QP_ACCESS_FLAGS) |
             of(IBV_QPT_UD, IBV_QP_QKEY);
    case IBV_QPS_RTR:
      return IBV_QP_STATE | connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
             of(IBV_QPT_RC, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    default:
      return IBV_QP_STATE | IBV_QP_SQ_PSN |
             of(IBV_QPT_RC, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  }
}

void bring_up(rdmapmd_qp* qp, ibv_qp_attr attributes, ibv_qp_state last, ibv_qp_type type) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state > last || state <= state_of(qp)) continue;
    attributes.qp_state = state;
    check(rdmapmd_modify_qp(qp, &attributes, mask_for(state, type)));
  }
}

ibv_gid gid_of(const std::string& address) {
  ibv_gid gid{};
  const std::string text = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  if (inet_pton(AF_INET6, text.c_str(), &gid) != 1) throw std::invalid_argument(address);
  return gid;
}

}  // namespace rdmapmd::test
