#pragma once

#include "support/fabric.h"
#include "support/node.h"

namespace rdmapmd::test {

// The two QPs of a connection: usually `a` is on node a and `b` on node b.
struct Pair {
  rdmapmd_qp* a;
  rdmapmd_qp* b;
};

// Calls `turn` until `done` returns true. Throws after a minute.
void repeat_until(const std::function<void()>& turn, const std::function<bool()>& done);

// Two nodes on a fabric. The test's own thread polls both nodes and pumps the fabric.
class TwoNodes {
 public:
  using enum Cable::Verdict;

  explicit TwoNodes(std::unique_ptr<Fabric> own_fabric)
      : fabric(std::move(own_fabric)), a(fabric->devargs(Side::a)), b(fabric->devargs(Side::b)) {
    activate();
  }

  // On InfiniBand, has the SM bring both ports to ACTIVE, and discards the events that this causes.
  void activate();

  // Closes both nodes, calls `meanwhile`, and opens them again.
  void reopen(const std::function<void()>& meanwhile = [] {});
  // Connects two QPs with rdmapmd_modify_qp. On iWARP, where that is impossible, it uses the connection
  // manager.
  void join(Node& active, Node& passive, Pair pair, const QpParams& params);
  // Connects a QP of node a to one of node b, and settles. The overloads without a pair make the QPs.
  Pair connect(Pair pair, const QpParams& params = {});
  Pair connect(const QpParams& params = {});
  // Node b's QP receives from `srq`.
  Pair connect(rdmapmd_srq* srq, const QpParams& params = {}) {
    return connect({a.make_qp(), b.make_qp(srq)}, params);
  }

  // Polls each node once, and pumps the fabric after each.
  void turn();
  void until(const std::function<bool()>& done);
  // Polls until everything that needs no timer has happened.
  void settle();

  // Waits for `count` completions. It also returns any that follow at once, so that an extra one shows.
  std::vector<ibv_wc> completions(rdmapmd_cq* cq, size_t count);
  Outcomes outcomes(rdmapmd_cq* cq, size_t count);
  // Waits for a completion. Throws unless there is exactly one.
  ibv_wc completion(rdmapmd_cq* cq);
  // Waits for a CM event. Throws unless exactly one arrives, and it has this type.
  rdmapmd_cm_event await(Node& node, rdma_cm_event_type type, rdmapmd_group* group = nullptr);
  // Posts a send WR on `pair.a`, waits for its completion on node a's CQ, and returns the status.
  ibv_wc_status run(Pair pair, const SendWr& request);

  // Runs a WR that the responder must reject, and checks that it completes with `status`. iWARP reports no
  // remote error in a completion, so there it checks that the connection ended.
  bool is_refused(Pair pair, const SendWr& request, ibv_wc_status status);
  // Lets only the first packet of node a's next 4 KiB message through. The rest wait for Cable::release().
  void stall_next_message();

  Cable& cable() { return fabric->cable(); }

  std::unique_ptr<Fabric> fabric;
  Node a;
  Node b;
};

}  // namespace rdmapmd::test
