#pragma once

#include "fuzz/input.h"
#include "support/pool.h"
#include "support/two_nodes.h"

namespace rdmapmd::test::fuzz {

// Two nodes, with what lasts from one input to the next.
class Testbed : public TwoNodes {
 public:
  struct Side {
    Side(Node& own, rte_mempool* own_pool);

    Node& node;
    rte_mempool* pool;
    Buffer& writable;
    Buffer& read_only;  // no one may write to it
    const Bytes read_only_original;
  };

  Testbed(std::unique_ptr<Fabric> joined, rte_mempool* pool)
      : TwoNodes(std::move(joined)), sides{Side(a, pool), Side(b, pool)} {}

  std::array<Side, 2> sides;
};

// Connections of every kind that the nodes have, on which the input makes traffic while a target meddles.
// Whatever comes of that, nothing completes twice or without having been posted.
class Scenario : NonMovable {
 public:
  Scenario(Testbed& testbed, Input& input);
  ~Scenario();

  void post_any();
  void cm_step();
  // Lets the input choose among those two, a few rarer steps and `meddle`, until it ends.
  void run(const std::function<void()>& inject_fault);
  void turn();
  // Fails every QP. Unless an adapter lies, every request has then completed.
  void finish(bool expect_all_complete);

 private:
  struct QpInfo {
    rdmapmd_qp* qp;
    ibv_qp_type type;
    size_t side;
    uint32_t peer = 0;  // a QP for UD, and an SRQ for XRC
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
  void act_on_endpoint(const Endpoint& infopoint);

  Testbed& testbed_;
  Input& input_;
  const std::array<size_t, 2> objects_before_;
  std::vector<QpInfo> qps_;
  std::vector<rdmapmd_srq*> srqs_;  // of node b
  std::vector<Endpoint> infopoints_;
  std::map<uint64_t, bool> outstanding_;  // by id: whether it must complete
  uint64_t last_id_ = 0;
};

}  // namespace rdmapmd::test::fuzz
