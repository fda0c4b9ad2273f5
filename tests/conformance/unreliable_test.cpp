// The unreliable connected (UC) service.
#include "conformance/conformance.h"

namespace rdmapmd::test {
namespace {

class Unreliable : public Conformance {
 protected:
  void SetUp() override {
    RDMAPMD_NEEDS(has_qps_of(IBV_QPT_UC), "UC");
    pair = connect({.type = IBV_QPT_UC});
  }

  Buffer& from = a.make_buffer(5000);
  Buffer& to = b.make_buffer(5000);
  Pair pair{};
};
RDMAPMD_FOR_EVERY_DRIVER(Unreliable);

TEST_P(Unreliable, SendsAndWritesCanSpanManyPackets) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    std::ranges::fill(to.bytes, 0);
    post_recv(pair.b, 1, {to.all()});
    ASSERT_EQ(run(pair, {.opcode = opcode, .sg_list = {from.all()}, .remote = to.at(0), .imm_data = 9}),
              IBV_WC_SUCCESS);
    const ibv_wc wc = completion(b.cq);
    EXPECT_EQ(wc.byte_len, 5000U);
    EXPECT_EQ(wc.imm_data, opcode == IBV_WR_SEND ? 0U : 9U);
    EXPECT_EQ(to.bytes, from.bytes);
  }
}

TEST_P(Unreliable, RefusesReadsAndAtomics) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_WRITE})
    EXPECT_EQ(try_post(pair.a, {.opcode = opcode, .sg_list = {from.sge(0, 8)}, .remote = to.at(0)}),
              opcode == IBV_WR_ATOMIC_WRITE && (a.info.send_ops & IBV_QP_EX_WITH_ATOMIC_WRITE) == 0
                  ? EOPNOTSUPP
                  : EINVAL);
}

TEST_P(Unreliable, SurvivesAMissingReceiveWrAndABadRkey) {
  const Bytes before = to.bytes;
  EXPECT_EQ(run(pair, {.sg_list = {from.all()}}), IBV_WC_SUCCESS);
  EXPECT_EQ(
      run(pair,
          {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = {to.address(0), to.rkey + 1}}),
      IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, before);
  post_recv(pair.b, 1, {to.all()});
  EXPECT_EQ(run(pair, {.sg_list = {from.sge(0, 8)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(completion(b.cq).byte_len, 8U);
}

TEST_P(Unreliable, AMessageThatIsTooLongIsDroppedButFailsTheReceiveWrOnACard) {
  post_recv(pair.b, 1, {to.sge(0, 2000)});
  ASSERT_EQ(run(pair, {.sg_list = {from.all()}}), IBV_WC_SUCCESS);
  if (is_card()) {
    EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{1, IBV_WC_LOC_LEN_ERR}}));
    return;
  }
  ASSERT_EQ(run(pair, {.sg_list = {from.sge(1, 2000)}}), IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_EQ(to.slice(0, 2000), from.slice(1, 2000));
  EXPECT_EQ(b.xstat("rx_drop_too_long"), 1U);
}

TEST_P(Unreliable, AMessageThatLosesAPacketLeavesItsReceiveWrToTheNext) {
  cable().script(Side::a, {pass, lose});
  post_recv(pair.b, 1, {to.all()});
  post_recv(pair.b, 2, {to.all()});
  for (const size_t size : {5000U, 3000U})
    ASSERT_EQ(run(pair, {.sg_list = {from.sge(0, size)}}), IBV_WC_SUCCESS);
  const ibv_wc wc = completion(b.cq);
  EXPECT_EQ(wc.wr_id, 1U);
  EXPECT_EQ(wc.byte_len, 3000U);
  EXPECT_TRUE(cable().take_captured(Side::b).empty());
}

}  // namespace
}  // namespace rdmapmd::test
