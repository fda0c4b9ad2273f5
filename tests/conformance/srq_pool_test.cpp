// SRQs that refill themselves from a mempool.
#include <rte_mbuf.h>

#include "srq.h"
#include "support/pool.h"

namespace rdmapmd::test {
namespace {

// This is a base class so that the pool outlives the nodes.
struct WithPool {
  static constexpr unsigned kMbufs = 21;
  static constexpr uint16_t kRoom = 4096;

  const Pool pool{kMbufs, kRoom};
};

class PoolFedSrq : protected WithPool, public WithSrq {
 protected:
  PoolFedSrq() {
    rdmapmd_srq_init init = b.srq_init(8);
    init.pool = pool;
    srq = check(b.try_make(init));
  }

  [[nodiscard]] unsigned taken() const { return rte_mempool_in_use_count(pool); }
};
RDMAPMD_FOR_EVERY_DRIVER(PoolFedSrq);

TEST_P(PoolFedSrq, DeliversEachMessageInAnMbufAndStaysFull) {
  const Pair pair = connect(srq);
  for (size_t size = 0; size <= kRoom; size += kRoom / 64) {
    EXPECT_EQ(taken(), capacity);
    ASSERT_EQ(run(pair, {.sg_list = {from.sge(0, size)}}), IBV_WC_SUCCESS);
    const ibv_wc wc = completion(b.cq);
    rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
    ASSERT_NE(mbuf, nullptr);
    EXPECT_EQ(mbuf->pkt_len, size);
    const auto* data = rte_pktmbuf_mtod(mbuf, const uint8_t*);
    EXPECT_EQ(Bytes(data, data + mbuf->data_len), from.slice(0, size));
    rte_pktmbuf_free(mbuf);
  }
}

TEST_P(PoolFedSrq, AnswersInTheMbufThatBroughtTheRequest) {
  const Pair pair = connect(srq);
  const Buffer& answer = a.make_buffer(1000);
  rdmapmd_pool_mr* pool_mr = check(rdmapmd_reg_pool(b.pd, pool));
  post_recv(pair.a, 1, {answer.all()});
  ASSERT_EQ(run(pair, {.sg_list = {from.sge(0, 1000)}}), IBV_WC_SUCCESS);
  const ibv_wc wc = completion(b.cq);
  rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
  ibv_sge sge{};
  ASSERT_EQ(rdmapmd_mbuf_sges(pool_mr, mbuf, &sge, 1), 1);
  post(pair.b, {.sg_list = {sge}});
  EXPECT_EQ(completion(b.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(completion(a.cq).byte_len, 1000);
  EXPECT_EQ(answer.bytes, from.slice(0, 1000));

  const Pool other{1, kRoom};
  rte_mbuf* foreign = rte_pktmbuf_alloc(other);
  rte_pktmbuf_append(foreign, 10);
  EXPECT_EQ(rdmapmd_mbuf_sges(pool_mr, foreign, &sge, 1), -EFAULT);
  rte_pktmbuf_chain(mbuf, foreign);
  EXPECT_EQ(rdmapmd_mbuf_sges(pool_mr, mbuf, &sge, 1), -E2BIG);
  rte_pktmbuf_free(mbuf);
  check(rdmapmd_dereg_pool(pool_mr));
}

TEST_P(PoolFedSrq, UsesThePoolsLastMbufAndThenSendsRnrNaks) {
  RDMAPMD_NEEDS_RNR();
  const Pair pair = connect(srq);
  for (unsigned i = 0; i <= kMbufs; ++i) post(pair.a, {.flags = 0});
  const std::vector<ibv_wc> kept = completions(b.cq, kMbufs);
  EXPECT_EQ(kept.size(), kMbufs);
  for (const ibv_wc& wc : kept) rte_pktmbuf_free(rdmapmd_wc_mbuf(&wc));
  const ibv_wc last = completion(b.cq);
  EXPECT_EQ(last.status, IBV_WC_SUCCESS);
  rte_pktmbuf_free(rdmapmd_wc_mbuf(&last));
}

TEST_P(PoolFedSrq, DeliversAnEmptyMbufForAnErrorOrAWriteWithImmediate) {
  const Pair pair = connect(srq);
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .sg_list = {from.all()}, .remote = to.at(0)});
  post(pair.a, {.sg_list = {from.all(), from.sge(0, 1)}});
  const std::vector<ibv_wc> found = completions(b.cq, 2);
  EXPECT_EQ(found.at(1).status, IBV_WC_LOC_LEN_ERR);
  for (const ibv_wc& wc : found) {
    ASSERT_NE(rdmapmd_wc_mbuf(&wc), nullptr);
    EXPECT_EQ(rdmapmd_wc_mbuf(&wc)->pkt_len, 0U);
    rte_pktmbuf_free(rdmapmd_wc_mbuf(&wc));
  }
}

TEST_P(PoolFedSrq, FreesEveryMbufThatTheApplicationNeverPolled) {
  const Pair pair = connect(srq);
  deliver(pair, 3);
  stall(pair);
  ASSERT_EQ(b.destroy(pair.b), 0);
  settle();
  EXPECT_EQ(taken(), capacity);
  ASSERT_EQ(b.destroy(srq), 0);
  EXPECT_EQ(taken(), 0U);
}

TEST_P(PoolFedSrq, RefusesPostsAndAPoolThatIsNotOfMbufs) {
  EXPECT_EQ(try_post_recv(srq, 1), EINVAL);
  rdmapmd_srq_init init = b.srq_init(8);
  init.pool =
      rte_mempool_create("plain", 8, 4096, 0, 0, nullptr, nullptr, nullptr, nullptr, SOCKET_ID_ANY, 0);
  EXPECT_EQ(errno_of(b.try_make(init)), EINVAL);
  rte_mempool_free(init.pool);
}

}  // namespace
}  // namespace rdmapmd::test
