// RDMA WRITE, RDMA READ and atomic operations.
#include "conformance.h"

namespace rdmapmd::test {
namespace {

class Rdma : public Conformance {
 protected:
  static constexpr std::array kSizes{1U, 3U, 1023U, 1024U, 1025U, 2501U, 500'000U};
};
RDMAPMD_FOR_EVERY_DRIVER(Rdma);

TEST_P(Rdma, AWriteChangesOnlyItsBytesAndCompletesOnlyAtTheRequester) {
  const Pair pair = connect();
  for (const uint32_t size : kSizes) {
    const Buffer& from = a.make_buffer(size);
    const Buffer& to = b.make_buffer(size + 2);
    Bytes expected = to.bytes;
    std::ranges::copy(from.bytes, &expected[1]);
    post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                  .sg_list = {from.sge(0, 1), from.sge(1, size - 1)},
                  .remote = to.at(1)});
    const ibv_wc wc = completion(a.cq);
    EXPECT_EQ(std::tuple(wc.status, wc.opcode), std::tuple(IBV_WC_SUCCESS, IBV_WC_RDMA_WRITE));
    EXPECT_EQ(to.bytes, expected);
  }
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
}

TEST_P(Rdma, AWriteWithImmediateConsumesAReceiveWrButNotItsBuffer) {
  const Pair pair = connect();
  const Buffer& unused = b.make_buffer(8);
  const Bytes before = unused.bytes;
  for (const uint32_t size : kSizes) {
    const Buffer& from = a.make_buffer(size);
    const Buffer& to = b.make_buffer(size);
    post_recv(pair.b, 5, {unused.all()});
    ASSERT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                         .sg_list = {from.all()},
                         .remote = to.at(0),
                         .imm_data = 42}),
              IBV_WC_SUCCESS);
    const ibv_wc wc = completion(b.cq);
    EXPECT_EQ(std::tuple(wc.wr_id, wc.opcode, wc.byte_len, wc.wc_flags, wc.imm_data),
              std::tuple(5, IBV_WC_RECV_RDMA_WITH_IMM, size, IBV_WC_WITH_IMM, 42));
    EXPECT_EQ(to.bytes, from.bytes);
  }
  EXPECT_EQ(unused.bytes, before);
}

TEST_P(Rdma, AReadScattersIntoItsSges) {
  const Pair pair = connect();
  for (const uint32_t size : kSizes) {
    const Buffer& from = b.make_buffer(size);
    const Buffer& to = a.make_buffer(size);
    const size_t first_sge_size = a.limits().max_sge_rd > 1 ? 1 : 0;
    SendWr read{.opcode = IBV_WR_RDMA_READ,
                .sg_list = {to.sge(size - 1, 1), to.sge(0, size - 1)},
                .remote = from.at(0)};
    if (first_sge_size == 0) {
      EXPECT_EQ(try_post(pair.a, read), EINVAL);
      read.sg_list = {to.all()};
    }
    post(pair.a, read);
    const ibv_wc wc = completion(a.cq);
    EXPECT_EQ(std::tuple(wc.status, wc.opcode, wc.byte_len),
              std::tuple(IBV_WC_SUCCESS, IBV_WC_RDMA_READ, size));
    EXPECT_EQ(to.slice(size - first_sge_size, first_sge_size), from.slice(0, first_sge_size));
    EXPECT_EQ(to.slice(0, size - first_sge_size), from.slice(first_sge_size, size - first_sge_size));
  }
}

TEST_P(Rdma, ReadsBeyondMaxRdAtomicWait) {
  const Pair pair = connect({.max_rd_atomic = 2});
  const Buffer& from = b.make_buffer(30'000);
  const Buffer& to = a.make_buffer(30'000);
  Outcomes all;
  for (uint64_t id = 0; id < 10; ++id) {
    post(pair.a, {.id = id,
                  .opcode = IBV_WR_RDMA_READ,
                  .sg_list = {to.sge(id * 3000, 3000)},
                  .remote = from.at(id * 3000)});
    all.push_back({id});
  }
  EXPECT_EQ(outcomes(a.cq, 10), all);
  EXPECT_EQ(to.bytes, from.bytes);
}

TEST_P(Rdma, AFenceHoldsASendUntilTheReadBeforeItCompletes) {
  const Pair pair = connect();
  const Buffer& original = b.make_buffer(3000);
  const Buffer& staging = a.make_buffer(3000);
  const Buffer& copy = b.make_buffer(3000);
  post_recv(pair.b, 1, {copy.all()});
  post(pair.a,
       {.opcode = IBV_WR_RDMA_READ, .sg_list = {staging.all()}, .remote = original.at(0), .flags = 0});
  EXPECT_EQ(run(pair, {.sg_list = {staging.all()}, .flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(copy.bytes, original.bytes);
}

TEST_P(Rdma, AtomicsReturnTheOriginalValue) {
  RDMAPMD_NEEDS_ATOMICS();
  const Pair pair = connect();
  const Buffer& word = b.make_buffer(8);
  const Buffer& result = a.make_buffer(8);
  const auto atomic = [&](ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap) {
    post(pair.a, {.opcode = opcode,
                  .sg_list = {result.all()},
                  .remote = word.at(0),
                  .compare_add = compare_add,
                  .swap = swap});
    const ibv_wc wc = completion(a.cq);
    return std::tuple(wc.status, wc.opcode, result.word(), word.word());
  };
  const uint64_t first = word.word();
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, UINT64_MAX, 0),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_FETCH_ADD, first, first - 1));
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, first, 42),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_COMP_SWAP, first - 1, first - 1));
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, first - 1, 42),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_COMP_SWAP, first - 1, 42));
}

TEST_P(Rdma, AMisalignedAtomicIsAnInvalidRequest) {
  RDMAPMD_NEEDS_ATOMICS();
  const Buffer& words = b.make_buffer(16);
  const Bytes before = words.bytes;
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                            .sg_list = {a.make_buffer(8).all()},
                            .remote = words.at(4),
                            .compare_add = 1}),
            IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(words.bytes, before);
}

TEST_P(Rdma, ZeroLengthRequestsIgnoreTheirRkeyAndTakeOnePsnEach) {
  const Pair pair = connect({.psn = 10});
  constexpr Remote kInvalidRemote{0xdead, 0xbeef};
  post_recv(pair.b, 1);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .remote = kInvalidRemote}), IBV_WC_SUCCESS);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_READ, .remote = kInvalidRemote}), IBV_WC_SUCCESS);
  EXPECT_EQ(run(pair, {}), IBV_WC_SUCCESS);
  if (a.is_iwarp()) return;
  EXPECT_EQ(attributes_of(pair.a).sq_psn, 13U);
  EXPECT_EQ(attributes_of(pair.b).rq_psn, 13U);
}

TEST_P(Rdma, AnAtomicWriteTakesOneAlignedWord) {
  const Buffer& word = a.make_buffer(16);
  const Buffer& words = b.make_buffer(24);
  const Pair ends = connect();
  SendWr write{.opcode = IBV_WR_ATOMIC_WRITE, .sg_list = {word.sge(0, 8)}, .remote = words.at(8)};
  if ((a.info.send_ops & IBV_QP_EX_WITH_ATOMIC_WRITE) == 0) {
    EXPECT_EQ(try_post(ends.a, write), EOPNOTSUPP);
    GTEST_SKIP() << "the adapter has no atomic write";
  }
  post(ends.a, write);
  EXPECT_EQ(completion(a.cq).opcode, IBV_WC_ATOMIC_WRITE);
  EXPECT_EQ(words.word(8), word.word());
  write.remote = words.at(4);
  EXPECT_EQ(run(ends, write), IBV_WC_REM_INV_REQ_ERR);
  write.sg_list = {word.all()};
  EXPECT_EQ(try_post(connect().a, write), EINVAL);
}

}  // namespace
}  // namespace rdmapmd::test
