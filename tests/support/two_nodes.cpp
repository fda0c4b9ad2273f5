#include "support/two_nodes.h"

#include "support/connecting.h"

#include <chrono>

namespace rdmapmd::test {

void repeat_until(const std::function<void()>& turn, const std::function<bool()>& done) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!done()) {
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error("timed out after a minute");
    turn();
  }
}

void TwoNodes::activate() {
  if (!a.is_infiniband()) return;
  fabric->activate([this] { turn(); });
  settle();
  for (const Node* node : {&a, &b}) std::ignore = node->events();
}

void TwoNodes::reopen(const std::function<void()>& meanwhile) {
  for (Node* node : {&a, &b}) std::destroy_at(node);
  meanwhile();
  std::construct_at(&a, fabric->devargs(Side::a));
  std::construct_at(&b, fabric->devargs(Side::b));
  activate();
}

void TwoNodes::join(Node& active, Node& passive, Pair pair, const QpParams& params) {
  if (!active.is_iwarp()) {
    bring_up(pair.a, params.attributes(passive.gid(params.gid_index), rdmapmd_qp_num(pair.b)), IBV_QPS_RTS,
             params.type);
    bring_up(pair.b, params.attributes(active.gid(params.gid_index), rdmapmd_qp_num(pair.a)), IBV_QPS_RTS,
             params.type);
    return;
  }
  const auto param_of = [&params](rdmapmd_qp* qp) {
    rdmapmd_cm_param param = cm_param(qp);
    param.conn.responder_resources = param.conn.initiator_depth = params.max_rd_atomic;
    return param;
  };
  rdmapmd_group* group = passive.groups_of_qps.at(pair.b);
  const SocketAddress address(passive.gid(params.gid_index), 1);
  rdmapmd_cm* listener = listen_on(passive.make_cm(RDMA_PS_TCP, group), address);
  active.endpoints_of_qps[pair.a] =
      connect_to(active.make_cm(RDMA_PS_TCP, active.groups_of_qps.at(pair.a)), address, param_of(pair.a));
  until([&] {
    for (const rdmapmd_cm_event& event : passive.cm_events(group))
      if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
        accept(passive.endpoints_of_qps[pair.b] = event.cm, param_of(pair.b));
    return state_of(pair.a) >= IBV_QPS_RTS;
  });
  active.cm_events(active.groups_of_qps.at(pair.a));
  passive.destroy(listener);
}

Pair TwoNodes::connect(Pair pair, const QpParams& params) {
  join(a, b, pair, params);
  settle();
  return pair;
}

Pair TwoNodes::connect(const QpParams& params) {
  return connect({a.make_qp(a.qp_init(nullptr, params.type)), b.make_qp(b.qp_init(nullptr, params.type))},
                 params);
}

void TwoNodes::turn() {
  a.progress();
  fabric->pump();
  b.progress();
  fabric->pump();
}

void TwoNodes::until(const std::function<bool()>& done) {
  repeat_until([this] { turn(); }, done);
}

void TwoNodes::settle() {
  for (int i = 0; i < 32; ++i) {
    a.wake();
    b.wake();
    turn();
  }
}

std::vector<ibv_wc> TwoNodes::completions(rdmapmd_cq* cq, size_t count) {
  std::vector<ibv_wc> found;
  const auto poll = [&] {
    for (ibv_wc wc{}; rdmapmd_poll_cq(cq, &wc, 1) == 1;) found.push_back(wc);
    return found.size() >= count;
  };
  until(poll);
  settle();
  poll();
  return found;
}

Outcomes TwoNodes::outcomes(rdmapmd_cq* cq, size_t count) {
  Outcomes found;
  for (const ibv_wc& wc : completions(cq, count)) found.push_back({wc.wr_id, wc.status});
  return found;
}

ibv_wc TwoNodes::completion(rdmapmd_cq* cq) {
  const std::vector<ibv_wc> found = completions(cq, 1);
  if (found.size() != 1) throw std::runtime_error("there is more than one completion");
  return found.front();
}

rdmapmd_cm_event TwoNodes::await(Node& node, rdma_cm_event_type type, rdmapmd_group* group) {
  std::vector<rdmapmd_cm_event> found;
  until([&] { return !(found = node.cm_events(group)).empty(); });
  if (found.size() != 1 || found[0].type != type)
    throw std::runtime_error(std::to_string(found.size()) + " CM events arrived, the last of type " +
                             std::to_string(found.back().type));
  return found[0];
}

bool TwoNodes::is_refused(Pair pair, const SendWr& request, ibv_wc_status status) {
  const ibv_wc_status found = run(pair, request);
  if (!a.is_iwarp()) return found == status;
  const bool may_succeed = request.opcode != IBV_WR_RDMA_READ;
  return (found == IBV_WC_WR_FLUSH_ERR || (may_succeed && found == IBV_WC_SUCCESS)) &&
         state_of(pair.a) == IBV_QPS_ERR;
}

void TwoNodes::stall_next_message() {
  if (!a.is_iwarp()) return cable().script(Side::a, {pass, hold, hold, hold});
  // TCP retransmits, so every later segment of the connection is held. The source port is at the same offset
  // in TCP as in UDP.
  cable().set_filter(Side::a, [port = uint16_t{0}](Frame& frame) mutable {
    if (port != 0) return frame.ipv4_headers().udp.source_port == port ? hold : pass;
    port = frame.ipv4_headers().udp.source_port;
    return pass;
  });
}

ibv_wc_status TwoNodes::run(Pair pair, const SendWr& request) {
  post(pair.a, request);
  return completion(a.cq).status;
}

}  // namespace rdmapmd::test
