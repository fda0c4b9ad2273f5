#pragma once

#include "fuzz/input.h"
#include "support/pool.h"
#include "support/two_nodes.h"

namespace rdmapmd::test::fuzz {

// Two nodes and their buffers, which can be reused from one input to the next.
class Testbed : public TwoNodes {
 public:
  struct Side {
    Side(Node& own, rte_mempool* own_pool);

    Node& node;
    rte_mempool* pool;
    Buffer& writable;
    Buffer& read_only;  // its MR allows no writes
    const Bytes read_only_original;
  };

  Testbed(std::unique_ptr<Fabric> joined, rte_mempool* pool)
      : TwoNodes(std::move(joined)), sides{Side(a, pool), Side(b, pool)} {}

  std::array<Side, 2> sides;
};

// Connects QPs of every type that the nodes support. The input drives traffic on them while a fuzz target
// injects faults. Whatever happens, no WR may complete twice or without having been posted.
class Scenario : NonMovable {
 public:
  Scenario(Testbed& testbed, Input& input);
  ~Scenario();

  void post_any();
  void cm_step();
  // Until the input ends, lets it choose among post_any(), cm_step(), a few rarer steps, and `inject_fault`.
  void run(const std::function<void()>& inject_fault);
  void turn();
  // Moves every QP to the error state. Every WR must then have completed, unless the CQEs were corrupted.
  void finish(bool expect_all_complete);

 private:
  struct QpInfo {
    rdmapmd_qp* qp;
    ibv_qp_type type;
    size_t side;
    uint32_t peer = 0;  // the remote QP number for UD, or SRQ number for XRC
    ibv_ah* address = nullptr;
  };
  struct Endpoint {
    rdmapmd_cm* cm;
    size_t side;
    ibv_qp_type type;
  };

  Node& node(size_t side) { return testbed_.sides.at(side).node; }
  rdmapmd_qp* make_qp(size_t side, ibv_qp_type type, rdmapmd_srq* srq = nullptr);
  void add_pair(ibv_qp_type type, rdmapmd_srq* srq, uint8_t gid_index);
  void add_ud_pair();
  void add_xrc();
  void post_send(const QpInfo& info);
  void post_receives();
  void control_step();
  void poll();
  void on_completion(const ibv_wc& wc);
  void act_on_endpoint(const Endpoint& endpoint);

  Testbed& testbed_;
  Input& input_;
  const std::array<size_t, 2> objects_before_;
  std::vector<QpInfo> qps_;
  std::vector<rdmapmd_srq*> srqs_;  // of node b
  std::vector<Endpoint> endpoints_;
  std::map<uint64_t, bool> outstanding_;  // by wr_id: whether the WR must complete
  uint64_t last_id_ = 0;
};

}  // namespace rdmapmd::test::fuzz
