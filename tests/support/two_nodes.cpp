#include "support/two_nodes.h"

#include <chrono>

namespace rdmapmd::test {

void repeat_until(const std::function<void()>& turn, const std::function<bool()>& done) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!done()) {
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error("waited in vain");
    turn();
  }
}

Pair TwoNodes::connect(Pair pair, const Terms& terms) {
  bring_up(pair.a, terms.attributes(b.gid(terms.gid_index), rdmapmd_qp_num(pair.b)), IBV_QPS_RTS, terms.type);
  bring_up(pair.b, terms.attributes(a.gid(terms.gid_index), rdmapmd_qp_num(pair.a)), IBV_QPS_RTS, terms.type);
  settle();
  return pair;
}

Pair TwoNodes::connect(const Terms& terms) {
  return connect({a.make_qp(a.qp_init(nullptr, terms.type)), b.make_qp(b.qp_init(nullptr, terms.type))},
                 terms);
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
    throw std::runtime_error(std::to_string(found.size()) + " events came, the last of type " +
                             std::to_string(found.back().type));
  return found[0];
}

ibv_wc_status TwoNodes::run(Pair pair, const Request& request) {
  post(pair.a, request);
  return completion(a.cq).status;
}

}  // namespace rdmapmd::test
