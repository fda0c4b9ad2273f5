// The fast paths for received bursts and chains must do just what the general path does.
#include <sys/mman.h>

#include <csignal>

#include "roce.h"

namespace rdmapmd::test {
namespace {

constexpr size_t kHeaders = sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth);

class Bursts : public PortTest {
 protected:
  Bursts() : PortTest("") { connect(); }

  struct Messages {
    uint32_t size;
    ibv_wr_opcode opcode;
    size_t damaged_frame;
  };

  // Three QPs send a message each, and one bit of a frame is flipped. Returns what node b then has completed,
  // counted and stored.
  std::string deliver(const Messages& messages, size_t offset, bool with_right_checksums, bool together) {
    const size_t of_a = a.objects(), of_b = b.objects();
    std::array<Pair, 3> pairs{};
    for (Pair& pair : pairs) pair = connect({.mtu = IBV_MTU_1024});
    cable().take_captured(Side::a);
    cable().script(Side::a, {}, lose);
    const size_t room = messages.size + 2;  // so that padding which is stored shows
    for (size_t i = 0; i < pairs.size(); ++i) {
      post_recv(pairs[i].b, i, {to.sge(room * i, room)});
      post(pairs[i].a,
           {.opcode = messages.opcode, .sg_list = {from.sge(i, messages.size)}, .remote = to.at(room * i)});
    }
    turn();
    std::deque<Frame> frames = cable().take_captured(Side::a);
    Frame& damaged = frames.at(messages.damaged_frame);
    damaged.bytes.at(offset) ^= 0x20;
    if (with_right_checksums) damaged.update_checksums();
    for (const Pair& pair : pairs) check(a.destroy(pair.a));

    std::ranges::fill(to.bytes, 0);
    check(rdmapmd_xstats_reset(b.device));
    for (const Frame& frame : frames) {
      cable().inject(Side::a, frame);
      if (!together) settle();
    }
    std::string outcome;
    for (const ibv_wc& wc : completions(b.cq, 2))
      outcome += fmt::format("{}:{}:{} ", wc.wr_id, int{wc.status}, wc.byte_len);
    std::array<rdmapmd_xstat, 128> xstats{};
    for (const auto& [name, value] : std::span(xstats).first(
             static_cast<size_t>(rdmapmd_xstats_get(b.device, xstats.data(), xstats.size()))))
      if (value != 0 && std::string_view(name).starts_with("rx_"))
        outcome += fmt::format("{}={} ", name, value);
    outcome += fmt::format("{}", std::hash<std::string>()({to.bytes.begin(), to.bytes.end()}));
    a.destroy_since(of_a), b.destroy_since(of_b);
    cable().release(Side::a);
    return outcome;
  }

  void expect_same_fate_among_others(const Messages& messages) {
    for (size_t offset = 0; offset < kHeaders + 64 + sizeof(uint32_t); offset += offset < kHeaders ? 1 : 11)
      for (const bool with_right_checksums : {false, true})
        EXPECT_EQ(deliver(messages, offset, with_right_checksums, true),
                  deliver(messages, offset, with_right_checksums, false))
            << offset;
  }

  const Buffer& from = a.make_buffer(20000);
  Buffer& to = b.make_buffer(20000);
};

TEST_F(Bursts, AFrameHasTheSameFateAmongOthersAsAlone) {
  expect_same_fate_among_others({62, IBV_WR_SEND, 1});
}

TEST_F(Bursts, AMiddlePacketHasTheSameFateAmongOthersAsAlone) {
  for (const size_t headers_size : {size_t{0}, kHeaders}) {
    ports().b.headers_size = headers_size;
    expect_same_fate_among_others({5000, IBV_WR_SEND_WITH_IMM, 2});
    expect_same_fate_among_others({5000, IBV_WR_RDMA_WRITE_WITH_IMM, 2});
  }
}

TEST_F(Bursts, TheMiddlePacketsOfTwoQpsWithTheSamePsnsStayApart) {
  const std::array pairs{connect({.mtu = IBV_MTU_1024}), connect({.mtu = IBV_MTU_1024})};
  cable().take_captured(Side::a);
  cable().script(Side::a, {}, lose);
  for (size_t i = 0; i < pairs.size(); ++i) {
    post_recv(pairs[i].b, i, {to.sge(4096 * i, 4096)});
    post(pairs[i].a, {.sg_list = {from.sge(4096 * i, 4096)}});
  }
  turn();
  std::deque<Frame> frames = cable().take_captured(Side::a);
  ASSERT_EQ(frames.at(6).bth().psn(), frames[2].bth().psn());
  // Frame 6 of the second QP follows frame 1 of the first, and has the PSN that the first then expects.
  for (const size_t i : {4U, 5U, 0U, 1U, 6U, 2U, 3U, 7U}) cable().inject(Side::a, frames.at(i));
  EXPECT_EQ(completions(b.cq, 2).size(), 2);
  EXPECT_TRUE(std::equal(from.bytes.begin(), from.bytes.begin() + 8192, to.bytes.begin()));
  EXPECT_EQ(b.xstat("rx_drop_duplicate"), 0);
}

TEST_F(Bursts, ACorruptMiddlePacketIsCountedOnceAndSentAgain) {
  const Pair pair = connect({.mtu = IBV_MTU_1024, .timeout = 10});
  Buffer& back = a.make_buffer(20000);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    const bool reads = opcode == IBV_WR_RDMA_READ;
    Buffer& target = reads ? back : to;
    std::ranges::fill(target.bytes, 0);
    cable().release(Side::a);
    cable().set_filter(reads ? Side::b : Side::a, [count = 0](Frame& frame) mutable {
      if (frame.bytes.size() > 1000 && ++count == 4) frame.bytes[1000] ^= 1;
      return pass;
    });
    for (const Node* node : {&a, &b}) check(rdmapmd_xstats_reset(node->device));
    if (opcode == IBV_WR_SEND) post_recv(pair.b, 1, {to.all()});
    ASSERT_EQ(run(pair, {.opcode = opcode, .sg_list = {reads ? back.all() : from.all()}, .remote = to.at(0)}),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(target.bytes == from.bytes) << opcode;
    EXPECT_EQ((reads ? a : b).xstat("rx_drop_icrc"), 1) << opcode;
  }
}

// An application may read the target of an RDMA write at any time, which is not true of a receive buffer.
TEST_F(Bursts, NoByteOfACorruptMiddlePacketIsWritten) {
  const Pair pair = connect({.mtu = IBV_MTU_1024, .timeout = 20});
  std::ranges::fill(to.bytes, 0);
  cable().set_filter(Side::a, [count = 0](Frame& frame) mutable {
    if (++count == 3) frame.bytes.at(1000) ^= 1;
    return count <= 3 ? pass : lose;
  });
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)});
  settle();
  EXPECT_TRUE(std::equal(from.bytes.begin(), from.bytes.begin() + 2048, to.bytes.begin()));
  EXPECT_EQ(std::count(to.bytes.begin() + 2048, to.bytes.end(), 0), 20000 - 2048);
}

TEST_F(Bursts, NoPacketIsSentFromAnUnreadablePageInMidMessageOrAfterIt) {
  const auto page = static_cast<size_t>(getpagesize());
  const Buffer &source = a.make_buffer(6 * page), &target = b.make_buffer(6 * page);
  const size_t readable = 3 * page - source.address(0) % page;
  const Pair pair = connect({.mtu = IBV_MTU_1024});
  check(rdmapmd_expect_faults(a.device));
  struct sigaction own{}, before{};
  own.sa_sigaction = [](int /*signal*/, siginfo_t* /*info*/, void* context) { rdmapmd_fail_access(context); };
  own.sa_flags = SA_SIGINFO | SA_NODEFER;
  sigaction(SIGSEGV, &own, &before);
  void* hole = reinterpret_cast<void*>(source.address(readable));
  check(mprotect(hole, page, PROT_NONE));
  cable().take_captured(Side::a);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {source.all()}, .remote = target.at(0)}),
            IBV_WC_LOC_PROT_ERR);
  check(mprotect(hole, page, PROT_READ | PROT_WRITE));
  sigaction(SIGSEGV, &before, nullptr);
  EXPECT_EQ(std::ranges::count_if(cable().take_captured(Side::a),
                                  [](const Frame& frame) { return frame.bytes.size() > 1024; }),
            readable / 1024);
}

TEST_F(Bursts, AQpWhoseReadWaitsForTheBudgetStillAcknowledges) {
  const Buffer &here = a.make_buffer(256 << 10), &there = b.make_buffer(256 << 10);
  const Pair reading = connect({.timeout = 20}), waiting = connect({.timeout = 20});
  cable().set_filter(Side::b, [](Frame& frame) { return frame.bytes.size() > 1000 ? hold : pass; });
  post_recv(waiting.a, 1, {from.all()});
  for (const Pair& pair : {reading, waiting})
    post(pair.a, {.opcode = IBV_WR_RDMA_READ, .sg_list = {here.all()}, .remote = there.at(0)});
  post(waiting.b, {.sg_list = {to.sge(0, 64)}});
  for (int i = 0; i < 3; ++i) turn();
  ibv_wc wc{};
  EXPECT_EQ(rdmapmd_poll_cq(b.cq, &wc, 1), 1);
}

TEST_F(Bursts, AChainOfHeadersPayloadAndIcrcIsCheckedAndDelivered) {
  ports().b.headers_size = kHeaders;
  const Pair pair = connect({.mtu = IBV_MTU_4096, .timeout = 10});
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE}) {
    std::ranges::fill(to.bytes, 0);
    cable().set_filter(Side::a, [count = 0](Frame& frame) mutable {
      if (++count == 2) frame.bytes.at(1000) ^= 1;
      return pass;
    });
    check(rdmapmd_xstats_reset(b.device));
    if (opcode == IBV_WR_SEND) post_recv(pair.b, 1, {to.all()});
    ASSERT_EQ(run(pair, {.opcode = opcode, .sg_list = {from.all()}, .remote = to.at(0)}), IBV_WC_SUCCESS);
    EXPECT_TRUE(to.bytes == from.bytes);
    EXPECT_EQ(b.xstat("rx_drop_icrc"), 1);
  }
}

}  // namespace
}  // namespace rdmapmd::test
