// The RDMA FLUSH operation.
#include "conformance/xrc.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

constexpr unsigned kFlushable = kAllAccess | RDMAPMD_ACCESS_FLUSH_GLOBAL;
constexpr unsigned kAccessFlushPersistent = RDMAPMD_ACCESS_FLUSH_GLOBAL << 1;

SendWr flush_of(Remote remote, size_t length, uint8_t type = RDMAPMD_FLUSH_GLOBAL,
                uint8_t level = RDMAPMD_FLUSH_RANGE) {
  return {.opcode = RDMAPMD_WR_FLUSH, .remote = remote, .flush = {length, type, level}};
}

class FlushSupport : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(FlushSupport);

TEST_P(FlushSupport, IsAdvertisedExactlyWhereItsOpcodeAndAccessFlagAreAccepted) {
  const int expected = a.supports_send_op(RDMAPMD_QP_EX_WITH_FLUSH) ? 0 : EOPNOTSUPP;
  Buffer& buffer = b.make_buffer(64);
  const auto allow = [&](unsigned access) {
    return -rdmapmd_rereg_mr(buffer.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, access);
  };
  EXPECT_EQ(allow(kAccessFlushPersistent), EOPNOTSUPP);
  EXPECT_EQ(allow(kFlushable), expected);
  EXPECT_EQ(try_post(connect().a, flush_of(buffer.at(0), 64)), expected);
}

class Flush : public WithXrc {
 protected:
  static constexpr size_t kSize = 4096;

  void SetUp() override {
    RDMAPMD_NEEDS(a.supports_send_op(RDMAPMD_QP_EX_WITH_FLUSH), "FLUSH");
    WithXrc::SetUp();
    target = &b.make_buffer(kSize, kFlushable);
  }
  Pair connect_flushable() { return connect({.access = kFlushable | kAccessFlushPersistent}); }

  Buffer* target = nullptr;
};
RDMAPMD_FOR_EVERY_DRIVER(Flush);

TEST_P(Flush, CompletesAfterTheWritesBeforeItAndTakesOnePsn) {
  const Pair pair = connect({.psn = 10, .access = kFlushable});
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = target->at(0), .flags = 0});
  post(pair.a, flush_of(target->at(0), kSize));
  const ibv_wc wc = completion(a.cq);
  EXPECT_EQ(std::pair(wc.status, wc.opcode), std::pair(IBV_WC_SUCCESS, RDMAPMD_WC_FLUSH));
  EXPECT_EQ(target->bytes, from.bytes);
  EXPECT_EQ(attributes_of(pair.a).sq_psn, 15U);
  EXPECT_EQ(attributes_of(pair.b).rq_psn, 15U);
}

TEST_P(Flush, OfAWholeMrNeedsOnlyItsRkey) {
  const auto whole = [](uint32_t rkey) {
    return flush_of({1, rkey}, SIZE_MAX, RDMAPMD_FLUSH_GLOBAL, RDMAPMD_FLUSH_MR);
  };
  EXPECT_EQ(run(connect_flushable(), whole(target->rkey)), IBV_WC_SUCCESS);
  for (const uint32_t rkey : {target->rkey ^ 1, to.rkey, 0U})
    EXPECT_EQ(run(connect_flushable(), whole(rkey)), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Flush, NeedsTheAccessFlagOfItsTypeOnBothTheQpAndTheMr) {
  EXPECT_EQ(run(connect(), flush_of(target->at(0), 8)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(run(connect_flushable(), flush_of(to.at(0), 8)), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(run(connect_flushable(), flush_of(target->at(0), 8, RDMAPMD_FLUSH_PERSISTENT)),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Flush, OfARangeMustLieInTheMr) {
  EXPECT_EQ(run(connect_flushable(), flush_of(target->at(1), kSize)), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Flush, IsNotPostedWithBadOperandsOrOnAnUnreliableQp) {
  const Pair pair = connect_flushable();
  const Remote start = target->at(0);
  for (const SendWr& bad : {flush_of(start, 8, 0), flush_of(start, 8, 4), flush_of(start, size_t{1} << 32),
                            flush_of(start, 8, RDMAPMD_FLUSH_GLOBAL, 2)})
    EXPECT_EQ(try_post(pair.a, bad), EINVAL);
  EXPECT_EQ(try_post(connect({.type = IBV_QPT_UC}).a, flush_of(start, 8)), EINVAL);
}

TEST_P(Flush, WaitsForAResponderResource) {
  const Pair pair = connect({.max_rd_atomic = 1, .access = kFlushable});
  for (int i = 0; i < 8; ++i) post(pair.a, flush_of(target->at(0), kSize), RDMAPMD_MORE);
  EXPECT_EQ(outcomes(a.cq, 8), Outcomes(8, {0}));
}

TEST_P(Flush, BeyondTheResponderResourcesIsAskedForAgain) {
  const Pair pair{a.make_qp(), b.make_qp()};
  bring_up(pair.a, QpParams{.max_rd_atomic = 8}.attributes(b.gid(), rdmapmd_qp_num(pair.b)));
  bring_up(pair.b,
           QpParams{.max_rd_atomic = 1, .access = kFlushable}.attributes(a.gid(), rdmapmd_qp_num(pair.a)));
  settle();
  for (int i = 0; i < 16; ++i) post(pair.a, flush_of(target->at(0), kSize), RDMAPMD_MORE);
  EXPECT_EQ(outcomes(a.cq, 16), Outcomes(16, {0}));
  EXPECT_NE(b.xstat("tx_sequence_naks"), 0U);
}

TEST_P(Flush, IsAnsweredAgainIfItsResponseIsLost) {
  const Pair pair = connect({.timeout = kShortTimeout, .access = kFlushable});
  cable().script(Side::b, {lose, lose});
  EXPECT_EQ(run(pair, flush_of(target->at(0), kSize)), IBV_WC_SUCCESS);
}

// The bytes are those of IB_OPCODE_RC_FLUSH in Linux's rxe_opcode.c.
TEST_P(Flush, IsAFethAndARethAndIsAnsweredByAnEmptyReadResponse) {
  const Pair pair = connect_flushable();
  const SendWr whole =
      flush_of({0x0102030405060708, target->rkey}, 0, RDMAPMD_FLUSH_GLOBAL, RDMAPMD_FLUSH_MR);
  EXPECT_EQ(run(pair, whole), IBV_WC_SUCCESS);
  Frame request = cable().take_captured(Side::a).back(), response = cable().take_captured(Side::b).back();

  using Start = std::array<uint8_t, 12>;
  EXPECT_EQ(request.bth().opcode, wire::Opcode{0x1c});
  EXPECT_EQ(request.extension<Start>(), (Start{0, 0, 0, 0x11, 1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_EQ(response.bth().opcode, wire::Opcode::read_response_only);
  EXPECT_EQ(request.bytes.size() - response.bytes.size(), sizeof(wire::Reth));
}

TEST_P(Flush, GoesThroughAnXrcTarget) {
  SendWr request = flush_of(target->at(0), kSize);
  request.srq = second.srqn;
  EXPECT_EQ(run(connect_xrc({.access = kFlushable}), request), IBV_WC_SUCCESS);
}

TEST_P(Flush, IsAllowedOnAConnectionThatTheCmMade) {
  const SocketAddress address(b.gid());
  const Pair pair{a.make_qp(), b.make_qp()};
  listen_on(b.make_cm(), address);
  connect_to(a.make_cm(), address, cm_param(pair.a));
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(run(pair, flush_of(target->at(0), kSize)), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmapmd::test
