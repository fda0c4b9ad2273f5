// Connection management.
#include <fmt/format.h>

#include "conformance/conformance.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

constexpr int kNoListener = 8;
constexpr int kByConsumer = 28;

class Connections : public Conformance {
 protected:
  void establish(uint8_t ack_timeout = 0) {
    rdmapmd_cm_param param = offer(pair.a);
    param.ack_timeout = ack_timeout;
    dial(client, address, param);
    server = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
    accept(server, offer(pair.b));
    await(a, RDMA_CM_EVENT_ESTABLISHED);
    await(b, RDMA_CM_EVENT_ESTABLISHED);
  }

  const SocketAddress address{b.gid()};
  const Pair pair{a.make_qp(), b.make_qp()};
  rdmapmd_cm* listener = listen_on(b.make_cm(), address);
  rdmapmd_cm* client = a.make_cm();
  rdmapmd_cm* server = nullptr;
};
RDMAPMD_FOR_EVERY_DRIVER(Connections);

TEST_P(Connections, CarryPrivateDataAndTermsAndBringTheQpsUp) {
  rdmapmd_cm_param param = offer(pair.a, "question");
  param.conn.initiator_depth = 5;
  dial(client, address, param);
  const rdmapmd_cm_event request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(text_of(request), "question");
  EXPECT_EQ(request.conn.responder_resources, 5);
  EXPECT_EQ(request.conn.qp_num, a.is_iwarp() ? 0 : rdmapmd_qp_num(pair.a));
  accept(request.cm, offer(pair.b, "answer"));
  EXPECT_EQ(text_of(await(a, RDMA_CM_EVENT_ESTABLISHED)), "answer");
  EXPECT_EQ(await(b, RDMA_CM_EVENT_ESTABLISHED).cm, request.cm);
  EXPECT_EQ(attributes_of(pair.a).max_rd_atomic, 2);

  const Buffer& there = b.make_buffer(5000);
  const Buffer& here = a.make_buffer(5000);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_READ, .local = {here.all()}, .remote = there.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(here.bytes, there.bytes);
  EXPECT_EQ(attributes_of(pair.b).sq_psn, attributes_of(pair.a).rq_psn);

  std::array<rdma_addr, 2> seen{};
  check(rdmapmd_cm_query(client, seen.data()));
  check(rdmapmd_cm_query(request.cm, &seen[1]));
  EXPECT_EQ(seen[0].src_sin.sin_port, seen[1].dst_sin.sin_port);
  EXPECT_EQ(seen[1].src_sin.sin_port, htons(kCmPort));
}

TEST_P(Connections, AreRefusedWithAReason) {
  dial(a.make_cm(), SocketAddress(b.gid(), kCmPort + 1), offer(a.make_qp()));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_REJECTED).status, kNoListener);
  dial(client, address, offer(pair.a));
  check(rdmapmd_cm_reject(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, "busy", 4));
  const rdmapmd_cm_event rejection = await(a, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, kByConsumer);
  EXPECT_EQ(text_of(rejection), "busy");
}

TEST_P(Connections, ThatBothEndsLeaveAtOnceFlushEveryReceiveAndWaitOut) {
  establish(kShortTimeout);
  for (uint64_t id = 0; id < 128; ++id) receive(pair.b, id);
  check(rdmapmd_cm_disconnect(client));
  check(rdmapmd_cm_disconnect(server));
  for (Node* node : {&a, &b}) {
    std::vector<rdma_cm_event_type> seen;
    until([&] {
      for (const rdmapmd_cm_event& event : node->cm_events()) seen.push_back(event.type);
      return seen.size() >= 2;
    });
    EXPECT_EQ(seen, (std::vector{RDMA_CM_EVENT_DISCONNECTED, RDMA_CM_EVENT_TIMEWAIT_EXIT}));
  }
  EXPECT_EQ(std::ranges::count(outcomes(b.cq, 128), IBV_WC_WR_FLUSH_ERR, &Outcome::status), 128);
}

TEST_P(Connections, EndWithTheirEndpoint) {
  establish();
  ASSERT_EQ(b.destroy(server), 0);
  await(a, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, ThatAListenerNeverSawEndWithIt) {
  dial(client, address, offer(pair.a));
  settle();
  ASSERT_EQ(b.destroy(listener), 0);
  await(a, RDMA_CM_EVENT_REJECTED);
  EXPECT_TRUE(b.cm_events().empty());
}

TEST_P(Connections, PastTheBacklogComeAgainLater) {
  check(rdmapmd_cm_listen(listener, 1));
  for (const char* name : {"one", "two"}) dial(a.make_cm(), address, offer(a.make_qp(), name));
  settle();
  const std::string first = text_of(await(b, RDMA_CM_EVENT_CONNECT_REQUEST));
  EXPECT_NE(text_of(await(b, RDMA_CM_EVENT_CONNECT_REQUEST)), first);
}

TEST_P(Connections, ToAPortThatIsBoundAndNeverListensAreRefused) {
  const SocketAddress other(b.gid(), kCmPort + 1);
  check(rdmapmd_cm_bind(b.make_cm(), other));
  dial(client, other, offer(pair.a));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_REJECTED).status, kNoListener);
}

TEST_P(Connections, LetTheCallerMoveItsOwnQp) {
  RDMAPMD_NEEDS_INFINIBANDS("states");
  rdmapmd_cm_param param = offer(nullptr);
  param.qp_type = IBV_QPT_RC;
  param.conn.qp_num = rdmapmd_qp_num(pair.a);
  dial(client, address, param);
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, offer(pair.b));
  await(a, RDMA_CM_EVENT_CONNECT_RESPONSE);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    check(rdmapmd_cm_qp_attr(client, &attributes, &mask));
    check(rdmapmd_modify_qp(pair.a, &attributes, mask));
  }
  check(rdmapmd_cm_establish(client));
  await(b, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_P(Connections, FindAListenerInAnotherPollGroup) {
  rdmapmd_group* group = b.make_group();
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(8, group);
  const SocketAddress other(b.gid(), kCmPort + 1);
  listen_on(b.make_cm(RDMA_PS_TCP, group), other);
  dial(client, other, offer(pair.a));
  rdmapmd_cm* request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST, group).cm;
  const rdmapmd_cm_param of_first_group = offer(pair.b);
  EXPECT_EQ(rdmapmd_cm_accept(request, &of_first_group), -EINVAL);
  accept(request, offer(check(b.try_make(init, group))));
  await(b, RDMA_CM_EVENT_ESTABLISHED, group);
}

TEST_P(Connections, ALookupGivesAUdPeersNumberAndQkey) {
  RDMAPMD_NEEDS(has_qps_of(IBV_QPT_UD), "UD");
  listen_on(b.make_cm(RDMA_PS_UDP), address);
  rdmapmd_qp* asker = a.make_datagram_qp();
  rdmapmd_qp* service = b.make_datagram_qp();
  dial(a.make_cm(RDMA_PS_UDP), address, offer(asker, "who"));
  const rdmapmd_cm_event request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(text_of(request), "who");
  accept(request.cm, offer(service));
  const rdmapmd_cm_event found = await(a, RDMA_CM_EVENT_ESTABLISHED);
  receive(service, 1, {b.make_buffer(40).all()});
  post(asker, {.remote = {found.conn.qp_num, found.qkey}, .destination = a.make_ah(found.ah_attr)});
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  dial(a.make_cm(RDMA_PS_UDP), SocketAddress(b.gid(), kCmPort + 1), offer(asker));
  await(a, RDMA_CM_EVENT_UNREACHABLE);
}

TEST_P(Connections, RefuseCallsOutOfPlace) {
  EXPECT_EQ(rdmapmd_cm_bind(b.make_cm(RDMA_PS_TCP, b.make_group()), address), -EADDRINUSE);
  EXPECT_EQ(rdmapmd_cm_bind(client, SocketAddress(gid_of("203.0.113.9"))), -EADDRNOTAVAIL);
  const size_t room = a.is_iwarp() ? 224 : 56;
  const std::string too_long(room + 1, 'x');
  const rdmapmd_cm_param param = offer(pair.a, too_long);
  EXPECT_EQ(rdmapmd_cm_disconnect(client), -EINVAL);
  EXPECT_EQ(rdmapmd_cm_accept(listener, &param), -EINVAL);
  resolve(client, address);
  EXPECT_EQ(rdmapmd_cm_connect(client, &param), -EINVAL);
  EXPECT_EQ(rdmapmd_error(),
            fmt::format("there are {} bytes of private data, and room for {}", room + 1, room));
  EXPECT_EQ(state_of(pair.a), IBV_QPS_RESET);
}

TEST_P(Connections, SurviveTheLossOfEachMessageOnce) {
  // The request, its repeat, a repeat for the lost reply, and the confirmation.
  cable().script(Side::a, {lose, pass, pass, lose});
  cable().script(Side::b, {lose});
  establish();
  cable().script(Side::a, {lose});
  cable().script(Side::b, {lose});
  check(rdmapmd_cm_disconnect(client));
  await(b, RDMA_CM_EVENT_DISCONNECTED);
  await(a, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, ToASilentPeerTimeOut) {
  cable().script(Side::a, {}, lose);
  rdmapmd_cm_param param = offer(pair.a);
  param.cm_retries = 1;
  dial(client, address, param);
  EXPECT_EQ(await(a, RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
}

TEST_P(Connections, AreNotMadeAgainByALateRequest) {
  RDMAPMD_NEEDS_INFINIBANDS("management datagrams");
  Cable& wire = cable();
  establish();
  const Frame request = wire.take_log(Side::a).at(0);
  ASSERT_EQ(b.destroy(server), 0);
  wire.forge(Side::a, request);
  settle();
  EXPECT_TRUE(b.cm_events().empty());
}

}  // namespace
}  // namespace rdmapmd::test
