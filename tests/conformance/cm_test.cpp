// The connection manager: connecting, rejecting, disconnecting, SIDR, and binding to addresses.
#include <fmt/format.h>

#include "conformance/conformance.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

// REJ reasons, as in enum ib_cm_rej_reason of Linux's ib_cm.h.
constexpr int kRejInvalidServiceId = 8;
constexpr int kRejConsumerDefined = 28;

class Connections : public Conformance {
 protected:
  void establish(uint8_t ack_timeout = 0, uint8_t cm_retries = 0) {
    rdmapmd_cm_param param = cm_param(pair.a);
    param.ack_timeout = ack_timeout;
    param.cm_retries = cm_retries;
    connect_to(client, address, param);
    server = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
    accept(server, cm_param(pair.b));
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

TEST_P(Connections, CarryPrivateDataAndResponderResourcesAndMoveTheQpsToRts) {
  rdmapmd_cm_param param = cm_param(pair.a, "question");
  param.conn.initiator_depth = 5;
  connect_to(client, address, param);
  const rdmapmd_cm_event request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(private_data_of(request), "question");
  EXPECT_EQ(request.conn.responder_resources, 5);
  EXPECT_EQ(request.conn.qp_num, a.is_iwarp() ? 0 : rdmapmd_qp_num(pair.a));
  accept(request.cm, cm_param(pair.b, "answer"));
  EXPECT_EQ(private_data_of(await(a, RDMA_CM_EVENT_ESTABLISHED)), "answer");
  EXPECT_EQ(await(b, RDMA_CM_EVENT_ESTABLISHED).cm, request.cm);
  EXPECT_EQ(attributes_of(pair.a).max_rd_atomic, 2);

  const Buffer& there = b.make_buffer(5000);
  const Buffer& here = a.make_buffer(5000);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_READ, .sg_list = {here.all()}, .remote = there.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(here.bytes, there.bytes);
  EXPECT_EQ(attributes_of(pair.b).sq_psn, attributes_of(pair.a).rq_psn);

  std::array<rdma_addr, 2> seen{};
  check(rdmapmd_cm_query(client, seen.data()));
  check(rdmapmd_cm_query(request.cm, &seen[1]));
  EXPECT_EQ(seen[0].src_sin.sin_port, seen[1].dst_sin.sin_port);
  EXPECT_EQ(seen[1].src_sin.sin_port, htons(kCmPort));
}

TEST_P(Connections, AreRejectedWithAReason) {
  connect_to(a.make_cm(), SocketAddress(b.gid(), kCmPort + 1), cm_param(a.make_qp()));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_REJECTED).status, kRejInvalidServiceId);
  connect_to(client, address, cm_param(pair.a));
  check(rdmapmd_cm_reject(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, "busy", 4));
  const rdmapmd_cm_event rejection = await(a, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, kRejConsumerDefined);
  EXPECT_EQ(private_data_of(rejection), "busy");
}

TEST_P(Connections, AreRejectedWithTheCallersReason) {
  constexpr int kRejVendorOptionNotSupported = 35;
  connect_to(client, address, cm_param(pair.a));
  server = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
  EXPECT_EQ(rdmapmd_cm_reject_with_reason(server, kRejInvalidServiceId, nullptr, 0), -EINVAL);
  check(rdmapmd_cm_reject_with_reason(server, kRejVendorOptionNotSupported, nullptr, 0));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_REJECTED).status,
            a.is_iwarp() ? kRejConsumerDefined : kRejVendorOptionNotSupported);
}

TEST_P(Connections, RetryByDefaultAndCanAskForNoRetries) {
  RDMAPMD_NEEDS_RNR();
  connect_to(client, address, {.size = sizeof(rdmapmd_cm_param), .qp = pair.a});
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, {.size = sizeof(rdmapmd_cm_param), .qp = pair.b});
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  await(b, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(attributes_of(pair.a).retry_cnt, 7);
  post(pair.a, {});
  settle();
  post_recv(pair.b, 1);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_SUCCESS);

  const Pair no_retries{a.make_qp(), b.make_qp()};
  rdmapmd_cm_param param = cm_param(no_retries.a);
  param.conn.retry_count = param.conn.rnr_retry_count = param.ack_timeout = RDMAPMD_CM_NONE;
  connect_to(a.make_cm(), address, param);
  param.qp = no_retries.b;
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, param);
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(attributes_of(no_retries.a).retry_cnt, 0);
  EXPECT_EQ(attributes_of(no_retries.a).timeout, 0);
  EXPECT_EQ(run(no_retries, {}), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_P(Connections, CarryEceOptions) {
  RDMAPMD_NEEDS_IB_TRANSPORT("CM MADs");
  const ibv_ece requested{0x123456, 0xfedcba98}, granted{0, 0x76543210}, too_wide{1 << 24};
  EXPECT_EQ(rdmapmd_cm_set_ece(client, &too_wide), -EINVAL);
  check(rdmapmd_cm_set_ece(client, &requested));
  connect_to(client, address, cm_param(pair.a));
  server = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
  check(rdmapmd_cm_set_ece(server, &granted));
  accept(server, cm_param(pair.b));
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  for (const auto& [cm, options] :
       {std::pair(server, requested.options), std::pair(client, granted.options)}) {
    ibv_ece seen{};
    check(rdmapmd_cm_peer_ece(cm, &seen));
    EXPECT_EQ(std::pair(seen.vendor_id, seen.options), std::pair(requested.vendor_id, options));
  }
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_P(Connections, AreEstablishedByCommEstBeforeTheRtu) {
  connect_to(client, address, cm_param(pair.a));
  server = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
  EXPECT_EQ(rdmapmd_cm_notify(server, IBV_EVENT_COMM_EST), -EINVAL);
  accept(server, cm_param(pair.b));
  EXPECT_EQ(rdmapmd_cm_notify(server, IBV_EVENT_PATH_MIG), -EINVAL);
  if (!b.is_iwarp()) check(rdmapmd_cm_notify(server, IBV_EVENT_COMM_EST));
  await(b, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(rdmapmd_cm_notify(server, IBV_EVENT_COMM_EST), -EISCONN);
  await(a, RDMA_CM_EVENT_ESTABLISHED);
  settle();
  EXPECT_TRUE(b.cm_events().empty());
}

TEST_P(Connections, WaitWhileTheBacklogIsFull) {
  check(rdmapmd_cm_listen(listener, RDMAPMD_CM_BACKLOG_FULL));
  connect_to(client, address, cm_param(pair.a));
  settle();
  EXPECT_TRUE(b.cm_events().empty());
  check(rdmapmd_cm_listen(listener, 1));
  await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_P(Connections, ThatBothEndsDisconnectAtOnceFlushEveryReceiveAndExitTimeWait) {
  establish(kShortTimeout);
  for (uint64_t id = 0; id < 128; ++id) post_recv(pair.b, id);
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

TEST_P(Connections, AreDisconnectedWhenTheirEndpointIsDestroyed) {
  establish();
  ASSERT_EQ(b.destroy(server), 0);
  await(a, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, ThatAreNotYetReportedAreRejectedWhenTheListenerIsDestroyed) {
  connect_to(client, address, cm_param(pair.a));
  settle();
  ASSERT_EQ(b.destroy(listener), 0);
  await(a, RDMA_CM_EVENT_REJECTED);
  EXPECT_TRUE(b.cm_events().empty());
}

TEST_P(Connections, BeyondTheBacklogAreRetried) {
  check(rdmapmd_cm_listen(listener, 1));
  for (const char* name : {"one", "two"}) connect_to(a.make_cm(), address, cm_param(a.make_qp(), name));
  settle();
  const std::string first = private_data_of(await(b, RDMA_CM_EVENT_CONNECT_REQUEST));
  EXPECT_NE(private_data_of(await(b, RDMA_CM_EVENT_CONNECT_REQUEST)), first);
}

TEST_P(Connections, ToAPortThatIsBoundButNotListeningAreRejected) {
  const SocketAddress other(b.gid(), kCmPort + 1);
  check(rdmapmd_cm_bind(b.make_cm(), other));
  connect_to(client, other, cm_param(pair.a));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_REJECTED).status, kRejInvalidServiceId);
}

TEST_P(Connections, LetTheCallerModifyItsOwnQp) {
  RDMAPMD_NEEDS_IB_TRANSPORT("RTR and RTS transitions");
  rdmapmd_cm_param param = cm_param(nullptr);
  param.qp_type = IBV_QPT_RC;
  param.conn.qp_num = rdmapmd_qp_num(pair.a);
  connect_to(client, address, param);
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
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
  connect_to(client, other, cm_param(pair.a));
  rdmapmd_cm* request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST, group).cm;
  const rdmapmd_cm_param of_first_group = cm_param(pair.b);
  EXPECT_EQ(rdmapmd_cm_accept(request, &of_first_group), -EINVAL);
  accept(request, cm_param(check(b.try_make(init, group))));
  await(b, RDMA_CM_EVENT_ESTABLISHED, group);
}

TEST_P(Connections, SidrResolvesAUdPeersQpnAndQkey) {
  RDMAPMD_NEEDS(has_qps_of(IBV_QPT_UD), "UD");
  listen_on(b.make_cm(RDMA_PS_UDP), address);
  rdmapmd_qp* client_qp = a.make_ud_qp();
  rdmapmd_qp* service = b.make_ud_qp();
  connect_to(a.make_cm(RDMA_PS_UDP), address, cm_param(client_qp, "who"));
  const rdmapmd_cm_event request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(private_data_of(request), "who");
  accept(request.cm, cm_param(service));
  const rdmapmd_cm_event found = await(a, RDMA_CM_EVENT_ESTABLISHED);
  post_recv(service, 1, {b.make_buffer(40).all()});
  post(client_qp, {.remote = {found.conn.qp_num, found.qkey}, .ah = a.make_ah(found.ah_attr)});
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  connect_to(a.make_cm(RDMA_PS_UDP), SocketAddress(b.gid(), kCmPort + 1), cm_param(client_qp));
  await(a, RDMA_CM_EVENT_UNREACHABLE);
}

TEST_P(Connections, RefuseCallsInTheWrongStateOrWithBadArguments) {
  EXPECT_EQ(rdmapmd_cm_bind(client, SocketAddress(gid_of("203.0.113.9"))), -EADDRNOTAVAIL);
  const size_t max_private_data = a.is_iwarp() ? 224 : 56;
  const std::string too_long(max_private_data + 1, 'x');
  const rdmapmd_cm_param param = cm_param(pair.a, too_long);
  EXPECT_EQ(rdmapmd_cm_disconnect(client), -EINVAL);
  EXPECT_EQ(rdmapmd_cm_accept(listener, &param), -EINVAL);
  resolve(client, address);
  EXPECT_EQ(rdmapmd_cm_connect(client, &param), -EINVAL);
  EXPECT_EQ(rdmapmd_error(), fmt::format("there are {} bytes of private data, and room for {}",
                                         max_private_data + 1, max_private_data));
  EXPECT_EQ(state_of(pair.a), IBV_QPS_RESET);
}

TEST_P(Connections, SurviveTheLossOfEachMessageOnce) {
  // Side a's first REQ is lost. Its second gets a REP that is lost, its third gets through, and then its RTU
  // is lost.
  cable().script(Side::a, {lose, pass, pass, lose});
  cable().script(Side::b, {lose});
  establish();
  // The first DREQ and the first DREP are lost too.
  cable().script(Side::a, {lose});
  cable().script(Side::b, {lose});
  check(rdmapmd_cm_disconnect(client));
  await(b, RDMA_CM_EVENT_DISCONNECTED);
  await(a, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, ToAnUnresponsivePeerTimeOut) {
  cable().script(Side::a, {}, lose);
  rdmapmd_cm_param param = cm_param(pair.a);
  param.cm_retries = 1;
  connect_to(client, address, param);
  EXPECT_EQ(await(a, RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
}

TEST_P(Connections, WhoseDreqGetsNoDrepTimeOut) {
  RDMAPMD_NEEDS_IB_TRANSPORT("CM MADs");
  Cable& wire = cable();
  establish(0, 1);
  wire.script(Side::a, {}, lose);
  check(rdmapmd_cm_disconnect(client));
  EXPECT_EQ(await(a, RDMA_CM_EVENT_DISCONNECTED).status, -ETIMEDOUT);
}

// A program that exits cannot wait the usual 268 ms for each retransmission.
TEST_P(Connections, WhoseEndpointIsDestroyedRepeatALostDreqSoon) {
  RDMAPMD_NEEDS_IB_TRANSPORT("CM MADs");
  Cable& wire = cable();
  establish();
  wire.script(Side::a, {lose, lose, lose, lose});
  check(rdmapmd_cm_disconnect(client));
  ASSERT_EQ(a.destroy(client), 0);
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(a.group, &wait);
  EXPECT_TRUE(wait.timeout_ns >= 0 && wait.timeout_ns < 3'000'000) << wait.timeout_ns;
  await(b, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_P(Connections, AreNotRecreatedByADuplicateReqInTimeWait) {
  RDMAPMD_NEEDS_IB_TRANSPORT("CM MADs");
  Cable& wire = cable();
  establish();
  const Frame request = wire.take_captured(Side::a).at(0);
  ASSERT_EQ(b.destroy(server), 0);
  wire.inject(Side::a, request);
  settle();
  EXPECT_TRUE(b.cm_events().empty());
}

// Wraps another fabric, and lowers side b's Ethernet MTU to 1500 bytes.
class MixedMtus final : public Fabric {
 public:
  static constexpr std::string_view kJumbo = "mtu=9000";

  explicit MixedMtus(std::unique_ptr<Fabric> jumbo) : inner_(std::move(jumbo)) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    std::string text = inner_->devargs(side);
    return side == Side::a ? text : text.replace(text.find(kJumbo), kJumbo.size(), "mtu=1500");
  }
  void activate(const std::function<void()>& turn) override { inner_->activate(turn); }
  void pump() override { inner_->pump(); }
  Cable& cable() override { return inner_->cable(); }
  void break_srq(rdmapmd_srq* srq) override { inner_->break_srq(srq); }

 private:
  const std::unique_ptr<Fabric> inner_;
};

class PathMtus : public testing::TestWithParam<Subject> {};
RDMAPMD_FOR_EVERY_DRIVER(PathMtus);

TEST_P(PathMtus, ThatDifferConnectWithTheSmaller) {
  std::unique_ptr<Fabric> jumbo = GetParam().make_fabric();
  RDMAPMD_NEEDS(jumbo->devargs(Side::b).find(MixedMtus::kJumbo) != std::string::npos, "mtu devarg");
  TwoNodes nodes(std::make_unique<MixedMtus>(std::move(jumbo)));
  Node &a = nodes.a, &b = nodes.b;
  RDMAPMD_NEEDS_IB_TRANSPORT("path MTU negotiation");
  const Pair pair{a.make_qp(), b.make_qp()};
  listen_on(b.make_cm(), SocketAddress(b.gid()));
  connect_to(a.make_cm(), SocketAddress(b.gid()), cm_param(pair.a));
  accept(nodes.await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, cm_param(pair.b));
  nodes.await(a, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(attributes_of(pair.a).path_mtu, IBV_MTU_1024);
  const Buffer& from = a.make_buffer(5000);
  const Buffer& to = b.make_buffer(5000);
  EXPECT_EQ(nodes.run(pair, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(to.bytes, from.bytes);
}

// Binding follows cma_check_port in Linux's cma.c. In shared memory, a second poll group binds as a second
// process would.
class Bindings : public Conformance {
 protected:
  static constexpr int kReuse = RDMA_OPTION_ID_REUSEADDR, kAfOnly = RDMA_OPTION_ID_AFONLY;
  using Options = std::map<int, int>;

  rdmapmd_cm* endpoint(const Options& options, rdmapmd_group* group = nullptr) {
    rdmapmd_cm* cm = b.make_cm(RDMA_PS_TCP, group);
    for (const auto& [option, on] : options) check(rdmapmd_cm_set_option(cm, option, on));
    return cm;
  }

  // Sends a REQ to `gid`. Returns the poll group that gets the connection request, or null if it is rejected.
  rdmapmd_group* group_reached_by(const ibv_gid& gid) {
    rdmapmd_cm* client = connect_to(a.make_cm(), SocketAddress(gid, port), cm_param(a.make_qp()));
    rdmapmd_group* reached = nullptr;
    until([&] {
      for (rdmapmd_group* group : {b.group, second})
        for (const rdmapmd_cm_event& event : b.cm_events(group))
          if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) reached = group;
      return reached != nullptr || !a.cm_events().empty();
    });
    check(a.destroy(client));
    return reached;
  }

  [[nodiscard]] bool is_shared_memory() const { return std::string_view(b.info.driver) == "shm"; }
  [[nodiscard]] ibv_gid own_ipv6() const { return is_shared_memory() ? gid_of("::1") : b.gid(1); }
  [[nodiscard]] SocketAddress at(const char* ip) const { return SocketAddress(gid_of(ip), port); }

  rdmapmd_group* second = b.make_group();
  uint16_t port = kCmPort;
};
RDMAPMD_FOR_EVERY_DRIVER(Bindings);

TEST_P(Bindings, ShareAPortAsOnLinux) {
  struct Side {
    ibv_gid gid;
    Options options;
  };
  struct Case {
    Side first, second;
    int status;
  };
  const ibv_gid any4 = gid_of("0.0.0.0"), any6 = gid_of("::"), own = b.gid();
  const ibv_gid own_version = b.has_ipv4() ? any4 : any6, other_version = b.has_ipv4() ? any6 : any4;
  const std::vector<Case> cases{{{own}, {own}, is_shared_memory() ? -EADDRNOTAVAIL : -EADDRINUSE},
                                {{own}, {own_version}, -EADDRNOTAVAIL},
                                {{own, {{kAfOnly, 1}}}, {other_version, {{kAfOnly, 1}}}, 0},
                                {{own, {{kAfOnly, 1}}}, {other_version, {{kAfOnly, 0}}}, -EADDRNOTAVAIL},
                                {{any4}, {any6, {{kAfOnly, 1}}}, 0},
                                {{any4, {{kAfOnly, 0}}}, {any6, {{kAfOnly, 1}}}, -EADDRNOTAVAIL},
                                {{gid_of("127.0.0.1")}, {gid_of("::1"), {{kAfOnly, 1}}}, 0},
                                {{gid_of("127.0.0.1")}, {gid_of("127.0.0.2")}, -EADDRNOTAVAIL},
                                {{any4, {{kReuse, 1}}}, {any4, {{kReuse, 1}}}, 0},
                                {{own, {{kReuse, 1}}}, {own, {{kReuse, 1}}}, 0},
                                {{any4, {{kReuse, 1}}}, {any4}, -EADDRNOTAVAIL}};
  for (const Case& each : cases) {
    for (rdmapmd_group* group : {b.group, second}) {
      for (const auto& [first, then] :
           {std::pair(each.first, each.second), std::pair(each.second, each.first)}) {
        const size_t objects = b.objects();
        check(rdmapmd_cm_bind(endpoint(first.options), SocketAddress(first.gid)));
        EXPECT_EQ(rdmapmd_cm_bind(endpoint(then.options, group), SocketAddress(then.gid)), each.status)
            << "case " << &each - cases.data();
        b.destroy_since(objects);
      }
    }
  }
}

TEST_P(Bindings, WithReuseAddrCanListenOnlyWhenNoOtherSharesThePort) {
  for (rdmapmd_group* group : {b.group, second}) {
    ++port;
    rdmapmd_cm *first = endpoint({{kReuse, 1}}), *other = endpoint({{kReuse, 1}}, group);
    for (rdmapmd_cm* cm : {first, other}) check(rdmapmd_cm_bind(cm, at("::")));
    EXPECT_EQ(rdmapmd_cm_listen(first, 0), -EADDRNOTAVAIL);
    check(b.destroy(other));
    check(rdmapmd_cm_listen(first, 0));
    EXPECT_EQ(rdmapmd_cm_bind(endpoint({{kReuse, 1}}, group), at("::")), -EADDRNOTAVAIL);
  }
}

TEST_P(Bindings, TakeOptionsOnlyBeforeListening) {
  rdmapmd_cm* cm = endpoint({});
  EXPECT_EQ(rdmapmd_cm_set_option(cm, RDMA_OPTION_ID_TOS, 1), -ENOSYS);
  check(rdmapmd_cm_bind(cm, at("::")));
  EXPECT_EQ(rdmapmd_cm_set_option(cm, kReuse, 0), -EINVAL);
  check(rdmapmd_cm_set_option(cm, kReuse, 1));
  rdmapmd_cm* sharer = endpoint({{kReuse, 1}}, second);
  EXPECT_EQ(rdmapmd_cm_bind(sharer, at("::")), 0);
  check(b.destroy(sharer));
  check(rdmapmd_cm_set_option(cm, kAfOnly, 1));
  EXPECT_EQ(rdmapmd_cm_bind(endpoint({}, second), at("0.0.0.0")), 0);
  check(rdmapmd_cm_listen(cm, 0));
  for (const int option : {kReuse, kAfOnly}) EXPECT_EQ(rdmapmd_cm_set_option(cm, option, 1), -EINVAL);
}

TEST_P(Bindings, GetTheRequestsForTheirOwnAddress) {
  RDMAPMD_NEEDS(b.has_ipv4(), "IPv4");
  for (const auto& [v4, v6] : {std::pair(gid_of("0.0.0.0"), gid_of("::")), std::pair(b.gid(), own_ipv6())}) {
    ++port;
    listen_on(endpoint({{kAfOnly, 1}}), SocketAddress(v6, port));
    // A rejection is checked only once because it is slow: a REQ that finds no listener just after a bind is
    // dropped, and rejected only when it is retransmitted.
    EXPECT_TRUE(port > kCmPort + 1 || group_reached_by(b.gid()) == nullptr);
    listen_on(endpoint({}, second), SocketAddress(v4, port));
    EXPECT_EQ(group_reached_by(b.gid()), second);
    EXPECT_EQ(group_reached_by(own_ipv6()), b.group);
  }
}

TEST_P(Bindings, ToAWildcardWithoutAfOnlyGetEveryRequest) {
  for (const char* wildcard : {"0.0.0.0", "::", "127.0.0.1", "::1"}) {
    ++port;
    listen_on(endpoint({{kAfOnly, 0}}, second), at(wildcard));
    EXPECT_EQ(group_reached_by(b.gid()), second) << wildcard;
    if (!b.has_ipv4()) continue;
    EXPECT_EQ(group_reached_by(own_ipv6()), second) << wildcard;
  }
}

TEST_P(Bindings, ToTheLoopbackAddressAreReachedThroughIt) {
  listen_on(endpoint({}, second), at("127.0.0.1"));
  rdmapmd_cm* client = b.make_cm();
  const rdmapmd_cm_param param = cm_param(b.make_qp());
  check(rdmapmd_cm_resolve(client, at("127.0.0.1")));
  check(rdmapmd_cm_connect(client, &param));
  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(8, second);
  accept(await(b, RDMA_CM_EVENT_CONNECT_REQUEST, second).cm, cm_param(check(b.try_make(init, second))));
  await(b, RDMA_CM_EVENT_ESTABLISHED);
}

}  // namespace
}  // namespace rdmapmd::test
