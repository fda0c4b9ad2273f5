#pragma once

#include "testrdma/selftest/test_qp.h"

namespace testrdma::selftest {

// What decides which checks an adapter can run.
struct Capabilities {
  bool iwarp, infiniband, xrc, atomics, multicast, srq, send_with_imm;
  uint8_t ipv6_gid;  // the index of a routable IPv6 GID that follows an IPv4 one, or 0
};

// The part of a CQE that a check compares.
struct Completion {
  uint64_t wr_id;
  ibv_wc_opcode opcode;
  uint32_t byte_len;
  uint32_t immediate;  // 0 if there is none
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Capabilities, iwarp, infiniband, xrc, atomics, multicast, srq,
                                   send_with_imm, ipv6_gid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Completion, wr_id, opcode, byte_len, immediate)

// Runs a selftest's requests on the lcore of an End. A request is {"do": "selftest", "verb": NAME, "qp": 0 or
// 1, ...}. So a check is the same whether its second QP is on this adapter or on a peer's.
class QpServer {
 public:
  explicit QpServer(End& end) : end_(end) {}

  // Passes any other request on to the End.
  Rpc rpc();

 private:
  Json answer(const Json& request);
  Json answer_for(TestQp& qp, const std::string& verb, const Json& request);
  [[nodiscard]] Capabilities capabilities() const;

  // Polls the group until `done`. After the request's `patience` seconds it fails, and says that `what` did
  // not come.
  void await(const std::function<bool()>& done, std::string_view what);
  void dispatch_events();
  std::vector<Completion> await_completions(TestQp& qp, size_t count);
  void await_event(TestQp& qp, ibv_event_type type);
  void await_cm_event(TestQp& qp, rdma_cm_event_type type);
  void send_and_await_interrupt(TestQp& qp);

  [[nodiscard]] rdmapmd_group* group() const { return end_.adapter().group.get(); }

  End& end_;
  std::chrono::seconds patience_{};
  std::array<std::unique_ptr<TestQp>, 2> qps_;
};

}  // namespace testrdma::selftest
