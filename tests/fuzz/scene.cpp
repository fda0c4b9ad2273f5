#include "fuzz/scene.h"

#include "support/connecting.h"
#include "support/require.h"

namespace rdmapmd::test::fuzz {
namespace {

constexpr uint32_t kBufferSize = 4096, kDepth = 8;
constexpr size_t kMostEndpoints = 24;

bool has(const Node& node, unsigned flag) { return (node.limits().device_cap_flags & flag) != 0; }

}  // namespace

Stage::Side::Side(Node& own, rte_mempool* own_pool)
    : node(own),
      pool(own_pool),
      open(own.make_buffer(kBufferSize)),
      sealed(own.make_buffer(kBufferSize, IBV_ACCESS_REMOTE_READ)),
      as_sealed(sealed.bytes) {}

Scene::Scene(Stage& stage, Input& input)
    : stage_(stage), input_(input), objects_before_{stage.a.objects(), stage.b.objects()} {
  const uint8_t kinds = input.byte();
  ibv_gid_entry second{};
  const uint8_t gid_index = (kinds & 1) != 0 && rdmapmd_query_gid(stage.a.device, 1, 1, &second) == 0 ? 1 : 0;
  rdmapmd_srq_init fed = stage.b.srq_init(kDepth);
  fed.pool = stage.sides[1].pool;
  add_pair(IBV_QPT_RC, nullptr, gid_index);
  if ((kinds & 2) != 0) add_pair(IBV_QPT_RC, srqs_.emplace_back(stage.b.make_srq(kDepth, 2)), gid_index);
  if ((kinds & 4) != 0) add_pair(IBV_QPT_RC, check(stage.b.try_make(fed)), gid_index);
  if (!stage.a.is_iwarp()) {
    if ((kinds & 8) != 0) add_pair(IBV_QPT_UC, srqs_.empty() ? nullptr : srqs_.front(), gid_index);
    if ((kinds & 16) != 0) add_datagrams();
    if ((kinds & 32) != 0 && has(stage.a, IBV_DEVICE_XRC)) add_xrc();
    listen_on(stage.b.make_cm(RDMA_PS_UDP), SocketAddress(stage.b.gid()));
  }
  listen_on(stage.b.make_cm(), SocketAddress(stage.b.gid()), 4);
}

Scene::~Scene() {
  for (const size_t side : {0U, 1U}) node(side).destroy_since(objects_before_.at(side));
}

rdmapmd_qp* Scene::make_qp(size_t side, ibv_qp_type type, rdmapmd_srq* srq) {
  rdmapmd_qp_init init = node(side).qp_init(srq, type);
  init.cap = {kDepth, kDepth, 2, 2, 32};
  return node(side).try_make(init);
}

void Scene::add_pair(ibv_qp_type type, rdmapmd_srq* srq, uint8_t gid_index) {
  const Pair pair{check(make_qp(0, type)), check(make_qp(1, type, srq))};
  stage_.join(stage_.a, stage_.b, pair,
              {.mtu = IBV_MTU_256, .psn = 0xfffff8, .retries = 2, .type = type, .gid_index = gid_index});
  ends_.push_back({pair.a, type, 0});
  ends_.push_back({pair.b, type, 1});
}

void Scene::add_datagrams() {
  const Pair pair{stage_.a.make_datagram_qp(), stage_.b.make_datagram_qp()};
  ends_.push_back({pair.a, IBV_QPT_UD, 0, rdmapmd_qp_num(pair.b), stage_.a.make_ah(stage_.b.gid())});
  ends_.push_back({pair.b, IBV_QPT_UD, 1, rdmapmd_qp_num(pair.a), stage_.b.make_ah(stage_.a.gid())});
}

void Scene::add_xrc() {
  rdmapmd_xrcd* xrcd = check(stage_.b.try_xrcd());
  rdmapmd_srq* srq =
      srqs_.emplace_back(stage_.b.make_xrc_srq(stage_.b.xrc_srq_init(xrcd, stage_.b.cq, kDepth)));
  const Pair pair{check(make_qp(0, IBV_QPT_XRC_SEND)), stage_.b.make_target(xrcd)};
  stage_.join(stage_.a, stage_.b, pair, {.mtu = IBV_MTU_256, .retries = 2});
  ends_.push_back({pair.a, IBV_QPT_XRC_SEND, 0, number_of(srq)});
  ends_.push_back({pair.b, IBV_QPT_XRC_RECV, 1});
}

void Scene::play(const std::function<void()>& meddle) {
  while (!input_.has_ended()) {
    switch (input_.below(8)) {
      case 0: manage_a_connection(); break;
      case 1: disturb(); break;
      case 2: turn(); break;
      case 3:
      case 4: meddle(); break;
      default: post_something();
    }
  }
  for (int i = 0; i < 4; ++i) turn();
}

void Scene::post_something() {
  if (input_.one_in(3)) return receive_some();
  send(ends_[input_.below(ends_.size())]);
}

void Scene::send(const End& end) {
  const Stage::Side &own = stage_.sides.at(end.side), &peer = stage_.sides.at(1 - end.side);
  const auto opcode = input_.among({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                    IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                                    IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV, IBV_WR_ATOMIC_WRITE});
  const bool fetches = opcode >= IBV_WR_RDMA_READ && opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
  const uint32_t size = input_.among({8U, 0U, 3U, 256U, 600U, 1024U});
  // At the ends of the buffers, where one byte too many shows.
  Request request{.id = ++last_id_,
                  .opcode = opcode,
                  .local = {(fetches ? own.open : own.sealed).part(kBufferSize - size, size)},
                  .remote = (opcode == IBV_WR_RDMA_READ ? peer.sealed : peer.open).at(kBufferSize - size),
                  .flags = input_.below(16) ^ IBV_SEND_SIGNALED,
                  .destination = end.address,
                  .srq = end.peer};
  if (end.type == IBV_QPT_UD) request.remote = {end.peer, kQkey};
  if (try_post(end.qp, request) == 0) outstanding_[request.id] = (request.flags & IBV_SEND_SIGNALED) != 0;
}

void Scene::receive_some() {
  const uint32_t size = input_.among({1100U, 300U, 8U});
  const auto list = [&](size_t side) {
    return std::vector{stage_.sides.at(side).open.part(kBufferSize - size, size)};
  };
  for (const End& end : ends_)
    if (try_receive(end.qp, ++last_id_, list(end.side)) == 0) outstanding_[last_id_] = true;
  for (rdmapmd_srq* srq : srqs_)
    if (try_receive(srq, ++last_id_, list(1)) == 0) outstanding_[last_id_] = false;
}

// Any of these may be refused.
void Scene::disturb() {
  const End& end = ends_[input_.below(ends_.size())];
  ibv_qp_attr attributes{.qp_state = input_.among({IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR})};
  const ibv_srq_attr limit{.srq_limit = 2};
  rdmapmd_wait wait{};
  switch (input_.below(5)) {
    case 0: rdmapmd_modify_qp(end.qp, &attributes, IBV_QP_STATE); break;
    case 1: rdmapmd_query_qp(end.qp, &attributes); break;
    case 2: rdmapmd_req_notify_cq(node(end.side).cq, 0); break;
    case 3: rdmapmd_prepare_wait(node(end.side).group, &wait); break;
    default:
      for (rdmapmd_srq* srq : srqs_) rdmapmd_modify_srq(srq, &limit, IBV_SRQ_LIMIT);
  }
}

void Scene::manage_a_connection() {
  if (!endpoints_.empty() && !input_.one_in(3)) return answer(endpoints_[input_.below(endpoints_.size())]);
  if (endpoints_.size() >= kMostEndpoints) return;
  const auto type = stage_.a.is_iwarp() ? IBV_QPT_RC : input_.among({IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD});
  rdmapmd_cm* cm = stage_.a.make_cm(type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP);
  const ibv_path_record path = path_to(stage_.b.gid());
  rdmapmd_cm_param param = offer(input_.one_in(4) ? nullptr : make_qp(0, type), "hello");
  param.qp_type = type;
  rdmapmd_cm_resolve(cm, SocketAddress(stage_.b.gid()));
  rdmapmd_cm_set_path(cm, &path);
  rdmapmd_cm_connect(cm, &param);
  endpoints_.push_back({cm, 0, type});
}

// Most calls are out of place, and refused.
void Scene::answer(const Endpoint& endpoint) {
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
      if (node(endpoint.side).objects() > objects_before_.at(endpoint.side) + 4 * kMostEndpoints) break;
      const rdmapmd_cm_param param = offer(make_qp(endpoint.side, endpoint.type), "welcome");
      rdmapmd_cm_accept(endpoint.cm, &param);
  }
}

void Scene::turn() {
  stage_.turn();
  poll();
}

void Scene::poll() {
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

void Scene::on_completion(const ibv_wc& wc) {
  rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
  if (mbuf == nullptr)
    return require(outstanding_.erase(wc.wr_id) == 1, "only what was posted completes, and once");
  require(mbuf->data_off + mbuf->pkt_len <= mbuf->buf_len, "a message fits its mbuf");
  rte_pktmbuf_free(mbuf);
}

void Scene::conclude(bool completely) {
  const ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  for (const End& end : ends_) rdmapmd_modify_qp(end.qp, &error, IBV_QP_STATE);
  for (int i = 0; i < 2; ++i) turn();
  require(!completely || std::ranges::none_of(outstanding_, [](const auto& each) { return each.second; }),
          "every request completes or is flushed");
  for (const Stage::Side& side : stage_.sides)
    require(side.sealed.bytes == side.as_sealed, "memory without the right to write stays as it is");
}

}  // namespace rdmapmd::test::fuzz
