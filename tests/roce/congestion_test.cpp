// ECN marks and CNPs on the wire. The sending rates are tested in tests/sim.
#include "roce.h"

namespace rdmapmd::test {
namespace {

class EcnMarks : public PortTest {
 protected:
  EcnMarks() : PortTest(",dscp=26", ",cnp_dscp=40") {}

  // Sets ECN to congestion experienced (CE) on every frame from side a, as a congested switch would.
  void mark_all_of_a() {
    cable().set_filter(Side::a, [](Frame& frame) {
      frame.ipv4_headers().ip.type_of_service |= 3;
      frame.update_checksums();
      return pass;
    });
  }

  std::vector<Frame> cnps_from_b() {
    std::vector<Frame> found;
    for (Frame& frame : cable().take_captured(Side::b))
      if (fmt::underlying(frame.bth().opcode) == 0x81) found.push_back(frame);
    return found;
  }

  static inline const SendWr kPing{.opcode = IBV_WR_RDMA_WRITE};
};

TEST_F(EcnMarks, ConnectedQpsSendEcnCapableFramesWithTheDevicesDscpOrTheirOwn) {
  ASSERT_EQ(run(connect(), kPing), IBV_WC_SUCCESS);
  EXPECT_EQ(cable().take_captured(Side::a).back().ipv4_headers().ip.type_of_service, 26 << 2 | 2);

  rdmapmd_qp* qp = a.make_qp();
  ibv_qp_attr attributes = QpParams{}.attributes(b.gid(), 5);
  attributes.ah_attr.grh.traffic_class = 10 << 2;
  bring_up(qp, attributes);
  post(qp, kPing);
  settle();
  EXPECT_EQ(cable().take_captured(Side::a).back().ipv4_headers().ip.type_of_service, 10 << 2 | 2);

  post(a.make_ud_qp(), {.remote = {5, kQkey}, .ah = a.make_ah(b.gid())});
  settle();
  EXPECT_EQ(cable().take_captured(Side::a).back().ipv4_headers().ip.type_of_service, 26 << 2);
}

// The CNP has the format of annex A17 of the InfiniBand specification.
TEST_F(EcnMarks, AreAnsweredWithACnp) {
  const Pair pair = connect();
  mark_all_of_a();
  ASSERT_EQ(run(pair, kPing), IBV_WC_SUCCESS);
  std::vector<Frame> sent = cnps_from_b();
  ASSERT_EQ(sent.size(), 1U);
  Frame& frame = sent.front();
  const uint32_t qp = rdmapmd_qp_num(pair.a);
  Bytes expected{0x81,
                 0,
                 0xff,
                 0xff,
                 0x40,
                 static_cast<uint8_t>(qp >> 16),
                 static_cast<uint8_t>(qp >> 8),
                 static_cast<uint8_t>(qp)};
  expected.resize(12 + 16);
  EXPECT_EQ(Bytes(frame.bytes.begin() + 42, frame.bytes.end() - 4), expected);
  EXPECT_EQ(frame.ipv4_headers().ip.type_of_service >> 2, 40);
  EXPECT_EQ(Frame(frame).update_checksums().bytes, frame.bytes);
  EXPECT_EQ(b.xstat("rx_ecn_marked"), 1U);
  EXPECT_EQ(a.xstat("rx_cnps"), 1U);
}

TEST_F(EcnMarks, OnEveryFrameSlowATransferAndLoseNothing) {
  const Pair pair = connect({.mtu = IBV_MTU_4096});
  const Buffer &out = a.make_buffer(4 << 20), &in = b.make_buffer(4 << 20);
  mark_all_of_a();
  ASSERT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {out.all()}, .remote = in.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(in.bytes == out.bytes);
  EXPECT_GT(a.xstat("rx_cnps"), 4U);
  EXPECT_EQ(a.xstat("rx_cnps"), b.xstat("tx_cnps"));
}

TEST_F(EcnMarks, OverIpv6AreInTheTrafficClass) {
  const Pair pair = connect({.gid_index = 1});
  ASSERT_EQ(run(pair, kPing), IBV_WC_SUCCESS);
  Frame request = cable().take_captured_other(Side::a).back();
  EXPECT_EQ(view<Be16>(&request.bytes.at(14)) >> 4 & 0xff, 26 << 2 | 2);
  request.bytes.at(15) |= 0x30;
  cable().inject(Side::a, request);
  settle();
  EXPECT_EQ(a.xstat("rx_cnps"), 1U);
}

TEST_F(EcnMarks, OnTheResponsesOfAnXrcTargetReachIt) {
  rdmapmd_xrcd* xrcd = check(a.try_xrcd());
  rdmapmd_srq* srq = a.make_xrc_srq(a.xrc_srq_init(xrcd, a.cq));
  const Pair pair{a.make_xrc_target(xrcd), b.make_xrc_initiator()};
  bring_up(pair.a, QpParams{}.attributes(b.gid(), rdmapmd_qp_num(pair.b)));
  bring_up(pair.b, QpParams{}.attributes(a.gid(), rdmapmd_qp_num(pair.a)));
  mark_all_of_a();
  post(pair.b, {.opcode = IBV_WR_RDMA_READ,
                .sg_list = {b.make_buffer(64).all()},
                .remote = a.make_buffer(64).at(0),
                .srq = number_of(srq)});
  EXPECT_EQ(completion(b.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.xstat("rx_cnps"), 1U);
}

class WithoutEcn : public PortTest {
 protected:
  WithoutEcn() : PortTest(",ecn=0") {}
};

TEST_F(WithoutEcn, FramesAreNotEcnCapable) {
  ASSERT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_EQ(cable().take_captured(Side::a).back().ipv4_headers().ip.type_of_service, 0);
}

}  // namespace
}  // namespace rdmapmd::test
