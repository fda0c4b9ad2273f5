// Frames that no correct peer sends, and how the software adapter drops or NAKs them.
#include "roce.h"

namespace rdmapmd::test {
namespace {

using wire::Opcode;

class BadFrames : public RoceTest {
 protected:
  // Posts a WR on a new connection, and returns its first frame without delivering it.
  Frame intercept(const SendWr& request) {
    pair = connect();
    cable().take_captured(Side::a);
    cable().script(Side::a, {}, lose);
    post(pair.a, request);
    settle();
    cable().release(Side::a);
    return cable().take_captured(Side::a).at(0);
  }

  void inject(const Frame& frame) {
    cable().inject(Side::a, frame);
    settle();
  }

  Buffer& from = a.make_buffer(2048);
  Buffer& to = b.make_buffer(2048);
  const Bytes untouched = to.bytes;
  const SendWr write{.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.sge(0, 64)}, .remote = to.at(0)};
  Pair pair{};
};

TEST_F(BadFrames, AreCountedByCauseAndLeaveTheConnectionWorking) {
  const std::vector<std::pair<const char*, void (*)(Frame&)>> cases{
      {"rx_drop_icrc", [](Frame& f) { f.bytes.back() ^= 1; }},
      {"rx_drop_icrc", [](Frame& f) { f.bth().congestion_and_qp = f.bth().destination_qp() ^ 1; }},
      {"rx_drop_other_protocol", [](Frame& f) { f.ipv4_headers().ethernet.type = 0x88cc; }},
      {"rx_drop_other_protocol", [](Frame& f) { f.ipv4_headers().ip.protocol = 6, f.update_checksums(); }},
      {"rx_drop_other_protocol",
       [](Frame& f) { f.ipv4_headers().udp.destination_port = 53, f.update_checksums(); }},
      {"rx_drop_misaddressed", [](Frame& f) { f.ipv4_headers().ethernet.destination[5] ^= 8; }},
      {"rx_drop_misaddressed",
       [](Frame& f) { f.ipv4_headers().ip.destination = 0xc0000203, f.update_checksums(); }},
      {"rx_drop_wrong_peer", [](Frame& f) { f.ipv4_headers().ip.source = 0xc0000203, f.update_checksums(); }},
      {"rx_drop_malformed", [](Frame& f) { f.bytes.resize(20); }},
      {"rx_drop_malformed", [](Frame& f) { f.bytes.pop_back(); }},
      {"rx_drop_malformed", [](Frame& f) { f.bytes.resize(62), f.update_checksums(); }},
      {"rx_drop_malformed", [](Frame& f) { f.ipv4_headers().ip.time_to_live ^= 1; }},
      {"rx_drop_malformed", [](Frame& f) { f.ipv4_headers().ip.fragment = 0x2000, f.update_checksums(); }},
      {"rx_drop_malformed", [](Frame& f) { f.bth().flags |= 1, f.update_checksums(); }},
      {"rx_drop_malformed", [](Frame& f) { f.ipv4_headers().ethernet.type = wire::Ethernet::kArp; }},
      {"rx_drop_pkey", [](Frame& f) { f.bth().pkey = 0x8001, f.update_checksums(); }},
      {"rx_drop_unknown_qp", [](Frame& f) { f.bth().congestion_and_qp = 0, f.update_checksums(); }},
      {"rx_drop_unknown_qp", [](Frame& f) { f.bth().congestion_and_qp = 0xfffffe, f.update_checksums(); }},
      {"rx_drop_service", [](Frame& f) { f.bth().opcode = Opcode{0x64}, f.update_checksums(); }},
      {"rx_drop_duplicate", [](Frame& f) { f.bth().ack_and_psn = f.psn() - 1, f.update_checksums(); }},
      {"rx_drop_stale_response",
       [](Frame& f) { f.bth().opcode = Opcode::acknowledge, f.update_checksums(); }},
  };
  const Frame good = intercept(write);
  for (int index = 0; const auto& [cause, corrupt] : cases) {
    SCOPED_TRACE(index++);
    check(rdmapmd_xstats_reset(b.device));
    Frame frame = good;
    corrupt(frame);
    inject(frame);
    EXPECT_EQ(b.xstat(cause), 1U) << cause;
    EXPECT_EQ(to.bytes, untouched);
  }
  inject(good);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(to.slice(0, 64), from.slice(0, 64));
}

TEST_F(BadFrames, ThatAreInvalidRequestsAreNakedAndWriteNothing) {
  const std::vector<void (*)(Frame&)> cases{
      [](Frame& f) { f.extension<wire::Reth>().length = 63; },
      [](Frame& f) { f.extension<wire::Reth>().length = 65; },
      [](Frame& f) { f.extension<wire::Reth>().length = 0; },
      [](Frame& f) { f.bth().opcode = Opcode::write_first; },
      [](Frame& f) { f.bth().opcode = Opcode::write_last; },
      [](Frame& f) { f.bth().opcode = Opcode::send_middle; },
      [](Frame& f) { f.bth().opcode = Opcode::read_request; },
      [](Frame& f) { f.bth().opcode = Opcode{0x1f}; },
      [](Frame& f) { f.bytes.resize(f.bytes.size() + 1024), f.extension<wire::Reth>().length = 1088; },
  };
  for (int index = 0; const auto& corrupt : cases) {
    SCOPED_TRACE(index++);
    Frame frame = intercept(write);
    corrupt(frame);
    inject(frame.update_checksums());
    EXPECT_EQ(completion(a.cq).status, IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_REQ_ERR, pair.b}}));
    EXPECT_EQ(to.bytes, untouched);
  }
}

TEST_F(BadFrames, AReadResponseCannotOverflowItsBuffer) {
  pair = connect();
  const Bytes before = from.bytes;
  cable().set_filter(Side::b, [](Frame& frame) {
    frame.bytes.resize(frame.bytes.size() + 4);
    frame.update_checksums();
    return pass;
  });
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_READ, .sg_list = {from.sge(0, 64)}, .remote = to.at(0)}),
            IBV_WC_BAD_RESP_ERR);
  EXPECT_EQ(from.bytes, before);
}

// Before it has executed any request, Soft-RoCE can answer an ACK probe with a PSN that it never received.
TEST_F(BadFrames, AnAckOfAFirstMessageThatWasLostDoesNotCompleteIt) {
  pair = connect({.timeout = 14});
  post_recv(pair.b, 1);
  cable().script(Side::a, {lose});
  cable().set_filter(Side::b, [](Frame& frame) {
    frame.bth().ack_and_psn = QpParams{}.psn;
    frame.update_checksums();
    return pass;
  });
  post(pair.a, {.flags = 0});
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_GE(a.xstat("rx_drop_stale_response"), 1U);
}

TEST_F(BadFrames, AreDroppedByAQpInErrOrReset) {
  const Frame frame = intercept(write);
  move_to(pair.b, IBV_QPS_ERR);
  inject(frame);
  EXPECT_EQ(b.xstat("rx_drop_qp_state"), 1U);
  move_to(pair.b, IBV_QPS_RESET);
  inject(frame);
  EXPECT_EQ(b.xstat("rx_drop_wrong_peer"), 1U);
  EXPECT_EQ(to.bytes, untouched);
}

TEST_F(BadFrames, DoNotIncludeFramesWhoseVariantFieldsOrPaddingChanged) {
  Frame frame = intercept(write);
  wire::Ipv4& ip = frame.ipv4_headers().ip;
  ip.time_to_live = 3;
  ip.type_of_service = 0xff;
  ip.checksum = 0;
  ip.checksum = static_cast<uint16_t>(~ip.sum());
  frame.bytes.resize(frame.bytes.size() + 7);
  inject(frame);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmapmd::test
