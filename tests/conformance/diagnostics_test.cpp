// What the library says when a QP fails or refuses a WR, and how it finds a completion's QP.
#include <fmt/format.h>

#include "conformance/conformance.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

// Values of vendor_err, from doc/troubleshooting.md.
constexpr uint32_t kUnknownKey = 1, kWrongPd = 2, kOutOfBounds = 3, kNoAccessRight = 4, kQpAccess = 6,
                   kReceiveTooShort = 11, kNoReceive = 19, kNoAnswer = 20, kLargePacketsLost = 23,
                   kByPeer = 0x80;

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, std::string(part), std::string(text))

class Diagnostics : public Conformance {
 protected:
  ibv_wc fail(Pair pair, const SendWr& request) {
    post(pair.a, request);
    const ibv_wc wc = completion(a.cq);
    EXPECT_NE(wc.status, IBV_WC_SUCCESS);
    return wc;
  }
  [[nodiscard]] SendWr write_to(Remote remote) const {
    return {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.sge(0, 100)}, .remote = remote};
  }

  const Buffer& from = a.make_buffer(8192);
  const Buffer& to = b.make_buffer(8192);
};
RDMAPMD_FOR_EVERY_DRIVER(Diagnostics);

#define RDMAPMD_NEEDS_CAUSES() RDMAPMD_NEEDS(!is_card(), "causes in words, since it is a card")

TEST_P(Diagnostics, BothEndsNameTheKeyTheAddressAndThePsnOfARefusedWrite) {
  RDMAPMD_NEEDS_CAUSES();
  const std::vector<std::tuple<Remote, uint32_t, const char*>> cases{
      {{to.address(0), to.rkey ^ 0x10}, kUnknownKey, "no memory region has that key"},
      {b.make_buffer(100, kAllAccess, b.make_pd()).at(0), kWrongPd, "another PD"},
      {to.at(8100), kOutOfBounds, "outside the key's memory region"},
      {b.make_buffer(100, IBV_ACCESS_LOCAL_WRITE).at(0), kNoAccessRight, "does not allow this access"}};
  for (const auto& [remote, cause, words] : cases) {
    const Pair pair = connect();
    EXPECT_STREQ(rdmapmd_qp_error(pair.a), "");
    EXPECT_EQ(fail(pair, write_to(remote)).vendor_err, kByPeer | cause);
    for (const rdmapmd_qp* qp : {pair.a, pair.b}) {
      EXPECT_HAS(rdmapmd_qp_error(qp),
                 fmt::format("RDMA write with PSN 0x100 (100 bytes at {:#x}, R_Key {:#x})", remote.address,
                             remote.key));
      EXPECT_HAS(rdmapmd_qp_error(qp), words);
    }
  }
}

TEST_P(Diagnostics, TellsAWrongLkeyFromWhatThePeersQpRefuses) {
  RDMAPMD_NEEDS_CAUSES();
  Pair pair = connect();
  EXPECT_EQ(fail(pair, {.sg_list = {from.sge(8000, 500)}}).vendor_err, kOutOfBounds);
  EXPECT_HAS(rdmapmd_qp_error(pair.a), fmt::format("L_Key {:#x}", from.lkey));
  EXPECT_EQ(fail(connect({.access = 0}), write_to(to.at(0))).vendor_err, kByPeer | kQpAccess);
  EXPECT_EQ(fail(connect({.rnr_retry = 0}), {}).vendor_err & ~kByPeer, kNoReceive);

  pair = connect();
  post_recv(pair.b, 1, {to.sge(0, 10)});
  EXPECT_EQ(fail(pair, {.sg_list = {from.sge(0, 11)}}).vendor_err, kByPeer | kReceiveTooShort);
  EXPECT_EQ(completion(b.cq).vendor_err, kReceiveTooShort);
}

TEST_P(Diagnostics, AWrThatSucceedsBeforeAFailureHasNoCause) {
  RDMAPMD_NEEDS_CAUSES();
  const Pair pair = connect();
  post(pair.a, write_to(to.at(0)), RDMAPMD_MORE);
  post(pair.a, write_to(to.at(8100)));
  const std::vector<ibv_wc> found = completions(a.cq, 2);
  EXPECT_EQ(found.at(0).vendor_err, 0);
  EXPECT_EQ(found.at(1).vendor_err, kByPeer | kOutOfBounds);
}

TEST_P(Diagnostics, TellsASilentPeerFromAWireWhoseMtuIsTooSmall) {
  RDMAPMD_NEEDS_CAUSES();
  RDMAPMD_NEEDS(a.has_ipv4(), "IPv4, which the cable's filter needs");
  const Pair small_wire = connect({.timeout = kShortTimeout + 2}),
             silent = connect({.timeout = kShortTimeout, .retry_cnt = 2});
  ASSERT_EQ(run(small_wire, write_to(to.at(0))), IBV_WC_SUCCESS);
  cable().set_filter(Side::a, [](const Frame& frame) { return frame.bytes.size() > 600 ? lose : pass; });
  EXPECT_EQ(
      fail(small_wire, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}).vendor_err,
      kLargePacketsLost);
  EXPECT_HAS(rdmapmd_qp_error(small_wire.a), "MTU");
  cable().script(Side::a, {}, lose);
  EXPECT_EQ(fail(silent, write_to(to.at(0))).vendor_err, kNoAnswer);
}

TEST_P(Diagnostics, AFailureIsKeptUntilAReset) {
  const Pair pair = connect();
  fail(pair, {.sg_list = {{from.address(0), 1000, from.lkey ^ 0x10}}});
  const std::string error = rdmapmd_qp_error(pair.a);
  EXPECT_NE(error, "");
  move_to(pair.a, IBV_QPS_ERR);
  EXPECT_EQ(rdmapmd_qp_error(pair.a), error);
  move_to(pair.a, IBV_QPS_RESET);
  EXPECT_STREQ(rdmapmd_qp_error(pair.a), "");
}

TEST_P(Diagnostics, ARefusedPostSaysWhy) {
  rdmapmd_qp* fresh = a.make_qp();
  EXPECT_EQ(try_post(fresh, {}), EINVAL);
  EXPECT_HAS(rdmapmd_error(), "has not reached RTS");
  const Pair pair = connect();
  const SendWr good{}, bad{.sg_list = std::vector(100, from.sge(0, 1))};
  const std::array wrs{good.to_wr(), bad.to_wr()};
  EXPECT_EQ(rdmapmd_post_send(pair.a, wrs.data(), 2, RDMAPMD_ALL_OR_NONE), 0);
  EXPECT_HAS(rdmapmd_error(), "it has 100 SGEs");
  EXPECT_EQ(try_post_recv(b.make_qp(b.make_srq(4)), 1), EINVAL);
  EXPECT_HAS(rdmapmd_error(), "post to the SRQ");
}

TEST_P(Diagnostics, ACompletionLeadsToItsQpUntilThatIsDestroyed) {
  int context = 0;
  rdmapmd_qp_init init = b.qp_init();
  init.context = &context;
  b.make_qp();
  const Pair pair = connect({a.make_qp(), b.make_qp(init)});
  post_recv(pair.b, 1);
  ASSERT_EQ(run(pair, {}), IBV_WC_SUCCESS);
  const ibv_wc wc = completion(b.cq);
  ASSERT_EQ(rdmapmd_wc_qp(b.cq, &wc), pair.b);
  EXPECT_EQ(rdmapmd_qp_context(pair.b), &context);
  check(b.destroy(pair.b));
  EXPECT_EQ(rdmapmd_wc_qp(b.cq, &wc), nullptr);
}

TEST_P(Diagnostics, ARequestThatFindsTheBacklogFullIsCounted) {
  const SocketAddress address{b.gid()};
  check(rdmapmd_cm_listen(listen_on(b.make_cm(), address), RDMAPMD_CM_BACKLOG_FULL));
  connect_to(a.make_cm(), address, cm_param(a.make_qp()));
  until([&] { return b.xstat("cm_drop_backlog") != 0; });
  EXPECT_TRUE(b.cm_events().empty());
}

}  // namespace
}  // namespace rdmapmd::test
