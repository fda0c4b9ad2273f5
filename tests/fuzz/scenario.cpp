#include "fuzz/scenario.h"

#include <rte_errno.h>

#include "support/connecting.h"
#include "support/require.h"

namespace rdmapmd::test::fuzz {
namespace {

constexpr uint32_t kBufferSize = 4096, kDepth = 8;
constexpr size_t kMaxEndpoints = 24;

bool has(const Node& node, unsigned flag) { return (node.limits().device_cap_flags & flag) != 0; }

}  // namespace

Testbed::Side::Side(Node& own, rte_mempool* own_pool)
    : node(own),
      pool(own_pool),
      writable(own.make_buffer(kBufferSize)),
      read_only(own.make_buffer(kBufferSize, IBV_ACCESS_REMOTE_READ)),
      read_only_original(read_only.bytes) {}

Scenario::Scenario(Testbed& testbed, Input& input)
    : testbed_(testbed), input_(input), objects_before_{testbed.a.objects(), testbed.b.objects()} {
  const uint8_t kinds = input.byte();
  ibv_gid_entry second{};
  const uint8_t gid_index =
      (kinds & 1) != 0 && rdmapmd_query_gid(testbed.a.device, 1, 1, &second) == 0 ? 1 : 0;
  rdmapmd_srq_init fed = testbed.b.srq_init(kDepth);
  fed.pool = testbed.sides[1].pool;
  add_pair(IBV_QPT_RC, nullptr, gid_index);
  if ((kinds & 2) != 0) add_pair(IBV_QPT_RC, srqs_.emplace_back(testbed.b.make_srq(kDepth, 2)), gid_index);
  if ((kinds & 4) != 0) add_pair(IBV_QPT_RC, check(testbed.b.try_make(fed)), gid_index);
  if (!testbed.a.is_iwarp()) {
    if ((kinds & 8) != 0) add_pair(IBV_QPT_UC, srqs_.empty() ? nullptr : srqs_.front(), gid_index);
    if ((kinds & 16) != 0) add_ud_pair();
    if ((kinds & 32) != 0 && has(testbed.a, IBV_DEVICE_XRC)) add_xrc();
    listen_on(testbed.b.make_cm(RDMA_PS_UDP), SocketAddress(testbed.b.gid()));
  }
  listen_on(testbed.b.make_cm(), SocketAddress(testbed.b.gid()), 4);
}

Scenario::~Scenario() {
  for (const size_t side : {0U, 1U}) node(side).destroy_since(objects_before_.at(side));
}

rdmapmd_qp* Scenario::make_qp(size_t side, ibv_qp_type type, rdmapmd_srq* srq) {
  rdmapmd_qp_init init = node(side).qp_init(srq, type);
  init.cap = {kDepth, kDepth, 2, 2, 32};
  return node(side).try_make(init);
}

void Scenario::add_pair(ibv_qp_type type, rdmapmd_srq* srq, uint8_t gid_index) {
  const Pair pair{check(make_qp(0, type)), check(make_qp(1, type, srq))};
  testbed_.join(testbed_.a, testbed_.b, pair,
                {.mtu = IBV_MTU_256, .psn = 0xfffff8, .retry_cnt = 2, .type = type, .gid_index = gid_index});
  qps_.push_back({pair.a, type, 0});
  qps_.push_back({pair.b, type, 1});
}

void Scenario::add_ud_pair() {
  const Pair pair{testbed_.a.make_ud_qp(), testbed_.b.make_ud_qp()};
  qps_.push_back({pair.a, IBV_QPT_UD, 0, rdmapmd_qp_num(pair.b), testbed_.a.make_ah(testbed_.b.gid())});
  qps_.push_back({pair.b, IBV_QPT_UD, 1, rdmapmd_qp_num(pair.a), testbed_.b.make_ah(testbed_.a.gid())});
}

void Scenario::add_xrc() {
  rdmapmd_xrcd* xrcd = check(testbed_.b.try_xrcd());
  rdmapmd_srq* srq =
      srqs_.emplace_back(testbed_.b.make_xrc_srq(testbed_.b.xrc_srq_init(xrcd, testbed_.b.cq, kDepth)));
  const Pair pair{check(make_qp(0, IBV_QPT_XRC_SEND)), testbed_.b.make_xrc_target(xrcd)};
  testbed_.join(testbed_.a, testbed_.b, pair, {.mtu = IBV_MTU_256, .retry_cnt = 2});
  qps_.push_back({pair.a, IBV_QPT_XRC_SEND, 0, number_of(srq)});
  qps_.push_back({pair.b, IBV_QPT_XRC_RECV, 1});
}

void Scenario::run(const std::function<void()>& inject_fault) {
  while (!input_.has_ended()) {
    switch (input_.below(8)) {
      case 0: cm_step(); break;
      case 1: control_step(); break;
      case 2: turn(); break;
      case 3:
      case 4: inject_fault(); break;
      default: post_any();
    }
  }
  for (int i = 0; i < 4; ++i) turn();
}

void Scenario::post_any() {
  if (input_.one_in(3)) return post_receives();
  post_send(qps_[input_.below(qps_.size())]);
}

void Scenario::post_send(const QpInfo& info) {
  const Testbed::Side &own = testbed_.sides.at(info.side), &peer = testbed_.sides.at(1 - info.side);
  const auto opcode = input_.among({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                    IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                                    IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV, IBV_WR_ATOMIC_WRITE});
  const bool is_rd_atomic = opcode >= IBV_WR_RDMA_READ && opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
  const uint32_t size = input_.among({8U, 0U, 3U, 256U, 600U, 1024U});
  // The SGEs end where the buffers do, so that ASan catches an overrun of one byte.
  SendWr request{
      .id = ++last_id_,
      .opcode = opcode,
      .sg_list = {(is_rd_atomic ? own.writable : own.read_only).sge(kBufferSize - size, size)},
      .remote = (opcode == IBV_WR_RDMA_READ ? peer.read_only : peer.writable).at(kBufferSize - size),
      .flags = input_.below(16) ^ IBV_SEND_SIGNALED,
      .ah = info.address,
      .srq = info.peer};
  if (info.type == IBV_QPT_UD) request.remote = {info.peer, kQkey};
  if (try_post(info.qp, request) == 0) outstanding_[request.id] = (request.flags & IBV_SEND_SIGNALED) != 0;
}

void Scenario::post_receives() {
  const uint32_t size = input_.among({1100U, 300U, 8U});
  const auto list = [&](size_t side) {
    return std::vector{testbed_.sides.at(side).writable.sge(kBufferSize - size, size)};
  };
  for (const QpInfo& info : qps_)
    if (try_post_recv(info.qp, ++last_id_, list(info.side)) == 0) outstanding_[last_id_] = true;
  for (rdmapmd_srq* srq : srqs_)
    if (try_post_recv(srq, ++last_id_, list(1)) == 0) outstanding_[last_id_] = false;
}

// Any of these calls may fail.
void Scenario::control_step() {
  const QpInfo& info = qps_[input_.below(qps_.size())];
  ibv_qp_attr attributes{.qp_state = input_.among({IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR})};
  const ibv_srq_attr limit{.srq_limit = 2};
  rdmapmd_wait wait{};
  switch (input_.below(5)) {
    case 0: rdmapmd_modify_qp(info.qp, &attributes, IBV_QP_STATE); break;
    case 1: rdmapmd_query_qp(info.qp, &attributes); break;
    case 2: rdmapmd_req_notify_cq(node(info.side).cq, 0); break;
    case 3: rdmapmd_prepare_wait(node(info.side).group, &wait); break;
    default:
      for (rdmapmd_srq* srq : srqs_) rdmapmd_modify_srq(srq, &limit, IBV_SRQ_LIMIT);
  }
}

void Scenario::cm_step() {
  if (!endpoints_.empty() && !input_.one_in(3))
    return act_on_endpoint(endpoints_[input_.below(endpoints_.size())]);
  if (endpoints_.size() >= kMaxEndpoints) return;
  const auto type = testbed_.a.is_iwarp() ? IBV_QPT_RC : input_.among({IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD});
  rdmapmd_cm* cm = nullptr;
  try {
    cm = testbed_.a.make_cm(type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP);
  } catch (const std::runtime_error&) {
    // A corrupt configuration can mark a shared port as removed.
    return require(rte_errno == ENODEV, "only a removed port refuses an endpoint");
  }
  const ibv_path_record path = path_to(testbed_.b.gid());
  rdmapmd_cm_param param = cm_param(input_.one_in(4) ? nullptr : make_qp(0, type), "hello");
  param.qp_type = type;
  rdmapmd_cm_resolve(cm, SocketAddress(testbed_.b.gid()));
  rdmapmd_cm_set_path(cm, &path);
  rdmapmd_cm_connect(cm, &param);
  endpoints_.push_back({cm, 0, type});
}

// Most of these calls are invalid in the endpoint's state, and fail.
void Scenario::act_on_endpoint(const Endpoint& endpoint) {
  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  switch (input_.below(8)) {
    case 0: rdmapmd_cm_reject(endpoint.cm, "no", 2); break;
    case 1: rdmapmd_cm_disconnect(endpoint.cm); break;
    case 2: rdmapmd_cm_establish(endpoint.cm); break;
    case 3: rdmapmd_cm_qp_attr(endpoint.cm, &attributes, &mask); break;
    case 4:
      require(node(endpoint.side).destroy(endpoint.cm) == 0, "an endpoint can always be destroyed");
      std::erase_if(endpoints_, [cm = endpoint.cm](const Endpoint& each) { return each.cm == cm; });
      break;
    default:
      if (node(endpoint.side).objects() > objects_before_.at(endpoint.side) + 4 * kMaxEndpoints) break;
      const rdmapmd_cm_param param = cm_param(make_qp(endpoint.side, endpoint.type), "welcome");
      rdmapmd_cm_accept(endpoint.cm, &param);
  }
}

void Scenario::turn() {
  testbed_.turn();
  poll();
}

void Scenario::poll() {
  for (const size_t side : {0U, 1U}) {
    std::array<ibv_wc, 8> completions{};
    while (const uint16_t count = rdmapmd_poll_cq(node(side).cq, completions.data(), completions.size()))
      for (const ibv_wc& wc : std::span(completions).first(count)) on_completion(wc);
    void* context = nullptr;
    rdmapmd_poll_notifications(node(side).group, &context, 1);
    std::ignore = node(side).events();
    for (const rdmapmd_cm_event& event : node(side).cm_events()) {
      require(event.conn.private_data_len <= sizeof event.private_data, "private data fits its event");
      if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) endpoints_.push_back({event.cm, side, event.qp_type});
    }
  }
}

void Scenario::on_completion(const ibv_wc& wc) {
  rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
  if (mbuf == nullptr)
    return require(outstanding_.erase(wc.wr_id) == 1, "only what was posted completes, and once");
  require(mbuf->data_off + mbuf->pkt_len <= mbuf->buf_len, "a message fits its mbuf");
  rte_pktmbuf_free(mbuf);
}

void Scenario::finish(bool expect_all_complete) {
  const ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  for (const QpInfo& info : qps_) rdmapmd_modify_qp(info.qp, &error, IBV_QP_STATE);
  for (int i = 0; i < 2; ++i) turn();
  require(!expect_all_complete ||
              std::ranges::none_of(outstanding_, [](const auto& each) { return each.second; }),
          "every WR completes or is flushed");
  for (const Testbed::Side& side : testbed_.sides)
    require(side.read_only.bytes == side.read_only_original, "memory without write access is unchanged");
}

}  // namespace rdmapmd::test::fuzz
