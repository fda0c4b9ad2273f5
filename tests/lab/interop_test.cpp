// Tests our software adapter against Linux's Soft-RoCE (rxe). Each is the requester in turn, with and without
// packet loss.
#include <gtest/gtest.h>
#include <rte_ethdev.h>

#include "kernel_node.h"
#include "nic.h"

namespace rdmapmd::test {
namespace {

// Drops one frame in 20 in each direction while it exists.
class Loss : NonMovable {
 public:
  Loss() = default;
  ~Loss() {
    rte_eth_remove_rx_callback(0, 0, on_receive_);
    rte_eth_remove_tx_callback(0, 0, on_transmit_);
  }

  [[nodiscard]] unsigned lost() const { return lost_; }

 private:
  bool should_drop() { return random_() % 20 == 0 && ++lost_ != 0; }

  static uint16_t receive(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** mbufs, uint16_t count,
                          uint16_t /*room*/, void* self) {
    uint16_t kept = 0;
    for (rte_mbuf* mbuf : std::span(mbufs, count)) {
      if (static_cast<Loss*>(self)->should_drop())
        rte_pktmbuf_free(mbuf);
      else
        mbufs[kept++] = mbuf;
    }
    return kept;
  }

  // A frame that a TX callback holds back would be sent again, so this misaddresses it instead.
  static uint16_t transmit(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** mbufs, uint16_t count,
                           void* self) {
    for (rte_mbuf* mbuf : std::span(mbufs, count))
      if (static_cast<Loss*>(self)->should_drop()) rte_pktmbuf_mtod(mbuf, uint8_t*)[4] = 0xee;
    return count;
  }

  std::mt19937 random_{1};
  unsigned lost_ = 0;
  const rte_eth_rxtx_callback* on_receive_ = rte_eth_add_rx_callback(0, 0, receive, this);
  const rte_eth_rxtx_callback* on_transmit_ = rte_eth_add_tx_callback(0, 0, transmit, this);
};

// One end of the two RC connections, on either stack.
struct End {
  std::function<Buffer&(size_t size)> make_buffer;
  std::function<void(size_t qp, const SendWr&)> post;
  std::function<void(uint64_t id, ibv_sge)> receive;
  std::function<bool(ibv_wc&)> poll;

  [[nodiscard]] ibv_wc next() const {
    ibv_wc wc{};
    repeat_until([] { nic().progress(); }, [&] { return poll(wc); });
    if (wc.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(wc.status));
    return wc;
  }
};

struct Setting {
  const char* name;
  bool we_request;
  bool lossy;
};

std::ostream& operator<<(std::ostream& out, const Setting& setting) { return out << setting.name; }

class Rxe : public testing::TestWithParam<Setting> {
 protected:
  static constexpr std::array kSizes{1U, 64U, 1023U, 1024U, 2501U, 4096U, 40'000U};
  static constexpr size_t kRounds = 4;

  Rxe() {
    const QpParams params{.psn = 0xfffff0, .timeout = 16};
    for (size_t i = 0; i < our_qps_.size(); ++i) {
      our_qps_[i] = nic().make_qp(srq_);
      their_qps_[i] = kernel_.make_qp();
      bring_up(our_qps_[i], params.attributes(kernel_.gid(), their_qps_[i]->qp_num));
      while_polling([&] {
        KernelNode::bring_up(their_qps_[i], params.attributes(nic().gid(), rdmapmd_qp_num(our_qps_[i])));
      });
    }
    if (GetParam().lossy) loss_ = std::make_unique<Loss>();
  }

  ~Rxe() override {
    if (loss_) {
      EXPECT_GT(loss_->lost(), 0U);
    }
    EXPECT_EQ(nic().xstat("rx_drop_icrc") + nic().xstat("rx_drop_malformed"), 0U);
    for (rdmapmd_qp* qp : our_qps_) nic().destroy(qp);
  }

  [[nodiscard]] const End& requester() const { return GetParam().we_request ? ours_ : theirs_; }
  [[nodiscard]] const End& responder() const { return GetParam().we_request ? theirs_ : ours_; }

  // Calls `step` with a buffer at each end, for each size and on each connection.
  void for_each_size(const std::function<void(size_t qp, const Buffer& local, const Buffer& remote)>& step) {
    for (size_t round = 0; round < kRounds; ++round)
      for (const uint32_t size : kSizes) {
        const Buffer& local = requester().make_buffer(size);
        const Buffer& remote = responder().make_buffer(size);
        step(round % our_qps_.size(), local, remote);
        ASSERT_EQ(local.bytes, remote.bytes) << size << " bytes";
      }
  }

 private:
  KernelNode kernel_;
  rdmapmd_srq* srq_ = nic().make_srq(64);
  std::array<rdmapmd_qp*, 2> our_qps_{};
  std::array<ibv_qp*, 2> their_qps_{};
  std::unique_ptr<Loss> loss_;
  const End ours_{[](size_t size) -> Buffer& { return nic().make_buffer(size); },
                  [this](size_t qp, const SendWr& request) { post(our_qps_.at(qp), request); },
                  [this](uint64_t id, ibv_sge buffer) { post_recv(srq_, id, {buffer}); },
                  [](ibv_wc& wc) { return rdmapmd_poll_cq(nic().cq, &wc, 1) == 1; }};
  const End theirs_{
      [this](size_t size) -> Buffer& { return kernel_.make_buffer(size); },
      [this](size_t qp, const SendWr& request) { KernelNode::post(their_qps_.at(qp), request); },
      [this](uint64_t id, ibv_sge buffer) { kernel_.receive(id, buffer); },
      [this](ibv_wc& wc) { return kernel_.poll(wc); }};
};

INSTANTIATE_TEST_SUITE_P(, Rxe,
                         testing::Values(Setting{"we_request", true, false},
                                         Setting{"rxe_requests", false, false},
                                         Setting{"we_request_with_loss", true, true},
                                         Setting{"rxe_requests_with_loss", false, true}),
                         testing::PrintToStringParamName());

TEST_P(Rxe, SendsLandInTheSrq) {
  for_each_size([this](size_t qp, const Buffer& local, const Buffer& remote) {
    responder().receive(7, remote.all());
    requester().post(qp, {.opcode = IBV_WR_SEND_WITH_IMM, .sg_list = {local.all()}, .imm_data = 0x12345678});
    EXPECT_EQ(requester().next().opcode, IBV_WC_SEND);
    const ibv_wc wc = responder().next();
    EXPECT_EQ(std::tuple(wc.wr_id, wc.byte_len, wc.imm_data), std::tuple(7, remote.bytes.size(), 0x12345678));
  });
}

TEST_P(Rxe, UnsignaledSendsWaitForAnEmptySrqAndKeepTheirOrder) {
  constexpr size_t kSize = 1500;
  constexpr size_t kCount = 40;
  const Buffer& local = requester().make_buffer(kCount * kSize);
  const Buffer& remote = responder().make_buffer(kCount * kSize);
  for (size_t i = 0; i < kCount; ++i)
    requester().post(0, {.sg_list = {local.sge(i * kSize, kSize)}, .flags = 0});
  for (size_t i = 0; i < kCount; ++i) {
    responder().receive(i, remote.sge(i * kSize, kSize));
    ASSERT_EQ(responder().next().wr_id, i);
  }
  EXPECT_EQ(local.bytes, remote.bytes);
}

TEST_P(Rxe, WritesLand) {
  for_each_size([this](size_t qp, const Buffer& local, const Buffer& remote) {
    requester().post(qp, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {local.all()}, .remote = remote.at(0)});
    EXPECT_EQ(requester().next().opcode, IBV_WC_RDMA_WRITE);
  });
}

TEST_P(Rxe, ReadsReturnTheRemoteData) {
  for_each_size([this](size_t qp, const Buffer& local, const Buffer& remote) {
    requester().post(qp, {.opcode = IBV_WR_RDMA_READ, .sg_list = {local.all()}, .remote = remote.at(0)});
    EXPECT_EQ(requester().next().opcode, IBV_WC_RDMA_READ);
  });
}

TEST_P(Rxe, AtomicsRunOnceEach) {
  const Buffer& result = requester().make_buffer(8);
  const Buffer& word = responder().make_buffer(8);
  uint64_t value = word.word();
  for (int i = 0; i < 40; ++i) {
    const bool adds = i % 2 == 0;
    requester().post(0, {.opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
                         .sg_list = {result.all()},
                         .remote = word.at(0),
                         .compare_add = adds ? 5 : value,
                         .swap = ~value});
    EXPECT_EQ(requester().next().opcode, adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
    ASSERT_EQ(result.word(), value);
    value = adds ? value + 5 : ~value;
    ASSERT_EQ(word.word(), value);
  }
}

}  // namespace
}  // namespace rdmapmd::test
