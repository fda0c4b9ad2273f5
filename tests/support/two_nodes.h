#pragma once

#include "support/fabric.h"
#include "support/node.h"

namespace rdmapmd::test {

struct Pair {
  rdmapmd_qp* a;
  rdmapmd_qp* b;
};

// Turns until `done`. Throws if that takes very long.
void repeat_until(const std::function<void()>& turn, const std::function<bool()>& done);

// Two nodes on a fabric, all driven from the test's own thread.
class TwoNodes {
 public:
  using enum Cable::Fate;

  explicit TwoNodes(std::unique_ptr<Fabric> joined)
      : fabric(std::move(joined)), a(fabric->devargs(Side::a)), b(fabric->devargs(Side::b)) {
    activate();
  }

  // On InfiniBand, has the ports configured, and drops the events of that.
  void activate();

  // Closes both nodes, calls `meanwhile`, and opens them again.
  void reopen(const std::function<void()>& meanwhile = [] {});
  // By hand, or where the transport needs it through the connection manager.
  void join(Node& near, Node& far, Pair pair, const Terms& terms);
  Pair connect(Pair pair, const Terms& terms = {});
  Pair connect(const Terms& terms = {});
  // With b's end on `srq`.
  Pair connect(rdmapmd_srq* srq, const Terms& terms = {}) {
    return connect({a.make_qp(), b.make_qp(srq)}, terms);
  }

  void turn();
  void until(const std::function<bool()>& done);
  // Lets all happen that needs no timer.
  void settle();

  // Waits for `count`, and returns any that follow at once too, so that one too many shows.
  std::vector<ibv_wc> completions(rdmapmd_cq* cq, size_t count);
  Outcomes outcomes(rdmapmd_cq* cq, size_t count);
  // Throws unless there is exactly one.
  ibv_wc completion(rdmapmd_cq* cq);
  // Throws unless the node's next events are just one, of this type.
  rdmapmd_cm_event await(Node& node, rdma_cm_event_type type, rdmapmd_group* group = nullptr);
  // Posts a request on a's end, and waits for its completion.
  ibv_wc_status run(Pair pair, const Request& request);

  // The same, for one that b's end must refuse. iWARP gives no status for that, but ends the connection.
  bool is_refused(Pair pair, const Request& request, ibv_wc_status status);
  // Only the first packet of a's next message, of 4 KiB, arrives until the cable is released.
  void stall_next_message();

  Cable& cable() { return fabric->cable(); }

  std::unique_ptr<Fabric> fabric;
  Node a;
  Node b;
};

}  // namespace rdmapmd::test
