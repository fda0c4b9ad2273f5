// The fast paths for received bursts and chains must do just what the general path does.
#include "roce.h"

namespace rdmapmd::test {
namespace {

class Bursts : public PortTest {
 protected:
  Bursts() : PortTest("") { connect(); }

  // Three QPs send a message each, and one bit of the second frame is flipped. Returns what node b then has
  // completed and counted.
  std::string deliver(size_t offset, bool with_right_checksums, bool together) {
    const size_t of_a = a.objects(), of_b = b.objects();
    std::vector<Pair> pairs{connect(), connect(), connect()};
    cable().take_captured(Side::a);
    cable().script(Side::a, {}, lose);
    for (size_t i = 0; i < pairs.size(); ++i) {
      post_recv(pairs[i].b, i, {to.sge(64 * i, 64)});
      post(pairs[i].a, {.sg_list = {from.sge(i, 62)}});
    }
    turn();
    std::deque<Frame> frames = cable().take_captured(Side::a);
    frames.at(1).bytes.at(offset) ^= 0x20;
    if (with_right_checksums) frames[1].update_checksums();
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

  const Buffer& from = a.make_buffer(20000);
  Buffer& to = b.make_buffer(20000);
};

TEST_F(Bursts, AFrameHasTheSameFateAmongOthersAsAlone) {
  constexpr size_t kHeaders = sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth);
  for (size_t offset = 0; offset < kHeaders + 64 + sizeof(uint32_t); offset += offset < kHeaders ? 1 : 11)
    for (const bool with_right_checksums : {false, true})
      EXPECT_EQ(deliver(offset, with_right_checksums, true), deliver(offset, with_right_checksums, false))
          << offset;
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
  ports().b.headers_size = sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth);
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
