// Cards whose CQEs and other DMA writes are corrupt.
#include "conformance/conformance.h"
#include "support/pool.h"

namespace rdmapmd::test {
namespace {

using model::Corruption;

// This is the first base class so that the pool outlives the nodes.
struct WithPool {
  const Pool pool{63, 256};
};

class CorruptCqes : protected WithPool, public Conformance {
 protected:
  void SetUp() override { RDMAPMD_NEEDS(is_card(), "card model"); }

  // Reopens both devices. Closing needs intact DMA writes, so the corruption is first replaced by one that
  // changes nothing. While any is set, the model does not report what the last one made the driver do.
  void reopen_cards() {
    fabric->corrupt({});
    reopen();
  }

  // Side b sends one message, and receives on a receive queue, an SRQ and a pool-fed SRQ, while `corruption`
  // changes its card's DMA writes. Returns the wr_ids that complete on b, with 0 for an mbuf.
  std::multiset<uint64_t> exchange(const std::optional<Corruption>& corruption) {
    rdmapmd_srq_init fed = b.srq_init(4);
    fed.pool = pool;
    rdmapmd_srq* srq = b.make_srq(4);
    const std::array pairs{connect(), connect(srq), connect(check(b.try_make(fed)))};
    post_recv(pairs[0].b, 1), post_recv(srq, 2), post_recv(srq, 3);
    if (corruption) fabric->corrupt(*corruption);
    post(pairs[0].b, {.id = 4, .opcode = IBV_WR_RDMA_WRITE});
    for (const Pair& pair : pairs) post(pair.a, {});
    settle();
    std::multiset<uint64_t> ids;
    for (const ibv_wc& wc : completions(b.cq, 0)) {
      rte_mbuf* mbuf = rdmapmd_wc_mbuf(&wc);
      EXPECT_TRUE(mbuf == nullptr || mbuf->data_off + mbuf->pkt_len <= mbuf->buf_len);
      ids.insert(mbuf != nullptr ? 0 : wc.wr_id);
      rte_pktmbuf_free(mbuf);
    }
    return ids;
  }
};
RDMAPMD_FOR_EVERY_DRIVER(CorruptCqes);

TEST_P(CorruptCqes, WithAnyByteChangedCompleteNothingThatWasNotPosted) {
  const std::multiset<uint64_t> posted{0, 1, 2, 3, 4};
  EXPECT_EQ(exchange(std::nullopt), (std::multiset<uint64_t>{0, 1, 2, 4}));
  unsigned fatal_events = 0;
  // The last byte has the owner bit.
  const size_t cqe_size = std::string_view(a.info.driver) == "mlx5" ? 64 : 32;
  for (size_t at = 0; at < cqe_size - 1; ++at) {
    for (const uint8_t flip : Bytes{0x01, 0x80}) {
      reopen_cards();
      const auto ids = exchange(Corruption{.byte = at, .flipped_bits = flip});
      EXPECT_TRUE(std::ranges::includes(posted, ids)) << "byte " << at << ": " << testing::PrintToString(ids);
      fatal_events += std::ranges::count(b.events(), IBV_EVENT_DEVICE_FATAL, &Event::type) != 0 ? 1U : 0U;
    }
  }
  EXPECT_TRUE(fatal_events > 0 || a.is_iwarp());
}

TEST_P(CorruptCqes, ThatAreDuplicatedCompleteNothingTwice) {
  const std::multiset<uint64_t> posted{0, 1, 2, 3, 4};
  for (size_t repeated = 0; repeated < 3; ++repeated) {
    reopen_cards();
    const auto ids = exchange(Corruption{.repeated_write = repeated});
    EXPECT_TRUE(std::ranges::includes(posted, ids)) << testing::PrintToString(ids);
  }
}

}  // namespace
}  // namespace rdmapmd::test
