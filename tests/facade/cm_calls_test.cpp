// The arguments that librdmacm's calls accept, reject and write back.
#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

class CmCalls : public CmIds {};

TEST_F(CmCalls, CreateQpWritesBackTheQueuesThatItChose) {
  rdma_cm_id* id = make_bound(client_channel);
  ibv_srq_init_attr srq_attr{.attr = {4, 1}};
  check_ok(rdma_create_srq(id, nullptr, &srq_attr));
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  check_ok(rdma_create_qp(id, nullptr, &init));
  EXPECT_EQ(init.send_cq, non_null(id->send_cq));
  EXPECT_EQ(init.recv_cq, non_null(id->recv_cq));
  EXPECT_EQ(init.srq, non_null(id->srq));
}

TEST_F(CmCalls, CreateQpRefusesAPdOfAnotherContext) {
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(errno_if_failed(rdma_create_qp(make_bound(client_channel), pd, &init)), EINVAL);
}

TEST_F(CmCalls, CreateSrqNeedsATypeAndLeavesTheIdsPd) {
  rdma_cm_id* id = make_bound(client_channel);
  ibv_pd* default_pd = id->pd;
  ibv_srq_init_attr_ex init{
      .attr = {4, 1}, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = non_null(ibv_alloc_pd(id->verbs))};
  EXPECT_EQ(errno_if_failed(rdma_create_srq_ex(id, &init)), EINVAL);
  init.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE;
  check_ok(rdma_create_srq_ex(id, &init));
  EXPECT_EQ(id->pd, default_pd);
  rdma_destroy_srq(id);
  check_ok(ibv_dealloc_pd(init.pd));
}

TEST_F(CmCalls, ConnectNeedsAQpOrItsNumber) {
  EXPECT_EQ(errno_if_failed(rdma_connect(make_client(make_listener(server_channel)), nullptr)), EINVAL);
}

// rdma-core's librdmacm dereferences the null pointer.
TEST_F(CmCalls, AcceptNeedsAQpOrItsNumber) {
  start_connect(make_listener(server_channel));
  EXPECT_EQ(errno_if_failed(rdma_accept(get_request(server_channel), nullptr)), EINVAL);
}

TEST_F(CmCalls, EstablishIsOnlyForAnIdWithoutAQp) {
  rdma_cm_id* client = make_client(make_listener(server_channel));
  rdma_conn_param param{.qp_num = make_loopback_qp(cq)->qp_num};
  check_ok(rdma_connect(client, &param));
  check_ok(rdma_accept(with_qp(get_request(server_channel)), nullptr));
  expect_event(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  EXPECT_EQ(errno_if_failed(rdma_establish(with_qp(client))), EINVAL);
  rdma_destroy_qp(client);
  check_ok(rdma_establish(client));
  expect_event(server_channel, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(CmCalls, InitQpAttrGivesRemoteAccessOnlyWithAPeer) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT};
  int mask = 0;
  EXPECT_EQ(errno_if_failed(rdma_init_qp_attr(make_id(client_channel), &attr, &mask)), EINVAL);
  rdma_cm_id* client = make_client(make_listener(server_channel));
  check_ok(rdma_init_qp_attr(client, &attr, &mask));
  EXPECT_EQ(attr.qp_access_flags, 0U);
  check_ok(rdma_connect(with_qp(client), nullptr));
  check_ok(rdma_init_qp_attr(get_request(server_channel), &attr, &mask));
  EXPECT_NE(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE, 0U);
}

TEST_F(CmCalls, DisconnectFlushesAQpThatWasNeverConnected) {
  rdma_cm_id* client = with_qp(make_client(make_listener(server_channel)));
  EXPECT_EQ(errno_if_failed(rdma_disconnect(client)), EINVAL);
  EXPECT_EQ(attributes_of(client->qp).qp_state, IBV_QPS_ERR);

  rdma_cm_id* waiting = start_connect(make_listener(server_channel));
  EXPECT_EQ(errno_if_failed(rdma_disconnect(waiting)), 0);
  EXPECT_EQ(attributes_of(waiting->qp).qp_state, IBV_QPS_ERR);
}

TEST_F(CmCalls, ARejectedQpIsInTheErrorState) {
  rdma_cm_id* client = start_connect(make_listener(server_channel));
  check_ok(rdma_reject(get_request(server_channel), nullptr, 0));
  EXPECT_EQ(expect_event(client_channel, RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(client->qp->state, IBV_QPS_ERR);
}

TEST_F(CmCalls, IbvDestroyQpClearsTheIdsQpPointer) {
  rdma_cm_id* client = start_connect(make_listener(server_channel));
  check_ok(ibv_destroy_qp(client->qp));
  ASSERT_EQ(client->qp, nullptr);
  check_ok(rdma_reject(get_request(server_channel), nullptr, 0));
  expect_event(client_channel, RDMA_CM_EVENT_REJECTED);
  check_ok(rdma_disconnect(client));
  rdma_destroy_qp(client);
  EXPECT_EQ(client->send_cq, nullptr);
}

TEST_F(CmCalls, SetOptionRejectsBadOptionsAndValues) {
  rdma_cm_id* id = make_id(client_channel);
  uint8_t value = 1;
  EXPECT_EQ(set_option(id, 99, value), ENOSYS);
  EXPECT_EQ(errno_if_failed(rdma_set_option(id, 99, 0, &value, sizeof value)), ENOSYS);
  EXPECT_EQ(errno_if_failed(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, nullptr, 1)), EFAULT);
  EXPECT_EQ(set_option(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
  EXPECT_EQ(set_option(id, RDMA_OPTION_ID_AFONLY, value), EINVAL);
  EXPECT_EQ(set_option(make_id(client_channel, RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, value), EINVAL);
}

TEST_F(CmCalls, TosAndAckTimeoutReachThePathRecordsAndQps) {
  constexpr uint8_t kTos = 0x60, kClientsTimeout = 19, kServersTimeout = 21;
  rdma_cm_id* client = make_id(client_channel);
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_TOS, kTos), 0);
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_ACK_TIMEOUT, kClientsTimeout), 0);
  resolve(client, SocketAddress(own_ip(), rdma_get_src_port(make_listener(server_channel))));
  EXPECT_EQ(client->route.path_rec->traffic_class, kTos);
  EXPECT_EQ(client->route.path_rec->packet_life_time, kClientsTimeout - 1);
  check_ok(rdma_connect(with_qp(client), nullptr));

  rdma_cm_id* server = get_request(server_channel);
  EXPECT_EQ(server->route.path_rec->traffic_class, kTos);
  ASSERT_EQ(set_option(server, RDMA_OPTION_ID_ACK_TIMEOUT, kServersTimeout), 0);
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
  int mask = 0;
  check_ok(rdma_init_qp_attr(server, &attr, &mask));
  EXPECT_EQ(attr.timeout, kServersTimeout);
  check_ok(rdma_accept(with_qp(server), nullptr));
  expect_event(client_channel, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(attributes_of(client->qp).timeout, kClientsTimeout);
  EXPECT_EQ(attributes_of(server->qp).timeout, kServersTimeout);
}

TEST_F(CmCalls, RetryCountsOfZeroMeanNone) {
  rdma_conn_param none{};
  rdma_cm_id* client = start_connect(make_listener(server_channel), &none);
  for (const rdma_cm_id* id : {client, establish(&none)}) {
    EXPECT_EQ(attributes_of(id->qp).retry_cnt, 0);
    EXPECT_EQ(attributes_of(id->qp).rnr_retry, 0);
  }
}

// With Linux's RNR timer, six retries last 3.9 s.
TEST_F(CmCalls, LimitedRnrRetriesWaitForALateReceive) {
  rdma_conn_param limited{.retry_count = 7, .rnr_retry_count = 6};
  rdma_cm_id* client = start_connect(make_listener(server_channel), &limited);
  rdma_cm_id* server = establish(&limited);
  for (rdma_cm_id* id : {client, server}) check_ok(rdma_post_sendv(id, nullptr, nullptr, 0, 0));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  for (rdma_cm_id* id : {client, server}) check_ok(rdma_post_recvv(id, nullptr, nullptr, 0));
  for (rdma_cm_id* id : {client, server}) {
    ibv_wc wc{};
    ASSERT_EQ(rdma_get_send_comp(id, &wc), 1);
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  }
}

TEST_F(CmCalls, TheRnrTimerIsShortOnlyOnceThePeerIsAskedToRetryWithoutLimit) {
  rdma_cm_id* client = start_connect(make_listener(server_channel));
  rdma_cm_id* server = with_qp(get_request(server_channel));
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  check_ok(rdma_init_qp_attr(server, &attr, &mask));
  EXPECT_EQ(attr.min_rnr_timer, 0);
  check_ok(rdma_accept(server, nullptr));
  expect_event(client_channel, RDMA_CM_EVENT_ESTABLISHED);
  for (const rdma_cm_id* id : {client, server})
    EXPECT_EQ(attributes_of(id->qp).min_rnr_timer, rnr_timer_for_unlimited_retries());
}

TEST_F(CmCalls, AnAckTimeoutOfZeroMeansNone) {
  rdma_cm_id* client = with_qp(make_client(make_listener(server_channel)));
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{0}), 0);
  check_ok(rdma_connect(client, nullptr));
  establish();
  EXPECT_EQ(attributes_of(client->qp).timeout, 0);
}

TEST_F(CmCalls, NotifyEstablishesAConnectionWhoseRtuHasNotCome) {
  rdma_cm_id* client = make_client(make_listener(server_channel));
  rdma_conn_param param{.qp_num = make_loopback_qp(cq)->qp_num};
  check_ok(rdma_connect(client, &param));
  rdma_cm_id* server = with_qp(get_request(server_channel));
  EXPECT_EQ(errno_if_failed(rdma_notify(server, IBV_EVENT_COMM_EST)), EINVAL);
  check_ok(rdma_accept(server, nullptr));
  expect_event(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  check_ok(rdma_notify(server, IBV_EVENT_COMM_EST));
  expect_event(server_channel, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(errno_if_failed(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);
}

TEST_F(CmCalls, EceTravelsBothWays) {
  rdma_cm_id* client = make_client(make_listener(server_channel));
  ibv_ece offered{.vendor_id = 0x123456, .options = 0xf0}, agreed{.vendor_id = 0x123456, .options = 0x30},
      seen{};
  EXPECT_EQ(errno_if_failed(rdma_set_local_ece(client, &seen)), EINVAL);
  check_ok(rdma_set_local_ece(client, &offered));
  rdma_conn_param param{.qp_num = make_loopback_qp(cq)->qp_num};
  check_ok(rdma_connect(client, &param));
  rdma_cm_id* server = get_request(server_channel);
  check_ok(rdma_get_remote_ece(server, &seen));
  EXPECT_EQ(std::pair(seen.vendor_id, seen.options), std::pair(offered.vendor_id, offered.options));
  check_ok(rdma_set_local_ece(server, &agreed));
  param.qp_num = make_loopback_qp(cq)->qp_num;
  check_ok(rdma_accept(server, &param));
  expect_event(client_channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  check_ok(rdma_get_remote_ece(client, &seen));
  EXPECT_EQ(std::pair(seen.vendor_id, seen.options), std::pair(agreed.vendor_id, agreed.options));
}

TEST_F(CmCalls, RejectEceGivesVendorOptionNotSupported) {
  start_connect(make_listener(server_channel));
  check_ok(rdma_reject_ece(get_request(server_channel), nullptr, 0));
  EXPECT_EQ(expect_event(client_channel, RDMA_CM_EVENT_REJECTED).status, 35);
}

TEST_F(CmCalls, TheDeviceIsOpenedAgainAfterAProgramHasClosedIt) {
  rdma_cm_id* id = make_bound(client_channel);
  check_ok(ibv_close_device(id->verbs));
  destroy(id);
  for (rdma_event_channel** events : {&server_channel, &client_channel})
    rdma_destroy_event_channel(std::exchange(*events, non_null(rdma_create_event_channel())));
  start_connect(make_listener(server_channel));
  EXPECT_EQ(attributes_of(establish()->qp).qp_state, IBV_QPS_RTS);
}

TEST_F(CmCalls, AnAddressOfAnotherFamilyIsInvalid) {
  sockaddr local{AF_UNIX};
  EXPECT_EQ(errno_if_failed(rdma_bind_addr(make_id(client_channel), &local)), EINVAL);
  EXPECT_EQ(errno_if_failed(rdma_resolve_addr(make_id(client_channel), nullptr, &local, kTimeoutMs)), EINVAL);
}

TEST_F(CmCalls, GetaddrinfoGivesOnlyWhatFitsItsHints) {
  SocketAddress other("198.51.100.1");
  rdma_addrinfo hints{.ai_flags = RAI_PASSIVE,
                      .ai_port_space = RDMA_PS_UDP,
                      .ai_dst_len = sizeof(sockaddr_in),
                      .ai_dst_addr = other.get()};
  rdma_addrinfo* info = nullptr;
  ASSERT_EQ(rdma_getaddrinfo("::", "7471", &hints, &info), 0);
  EXPECT_EQ(info->ai_family, AF_INET6);
  EXPECT_EQ(info->ai_qp_type, IBV_QPT_UD);
  EXPECT_EQ(info->ai_src_len, sizeof(sockaddr_in6));
  EXPECT_EQ(info->ai_dst_len, 0U);
  free(std::exchange(info->ai_src_addr, nullptr));
  rdma_freeaddrinfo(info);
  hints.ai_qp_type = IBV_QPT_RC;
  EXPECT_EQ(rdma_getaddrinfo("::", "7471", &hints, &info), EAI_SOCKTYPE);
}

TEST_F(CmCalls, AiConnectIsSentBeforeThePrivateData) {
  rdma_cm_id* listener = make_listener(server_channel);
  SocketAddress peer(own_ip(), rdma_get_src_port(listener));
  std::string first = "head";
  rdma_addrinfo info{.ai_qp_type = IBV_QPT_RC,
                     .ai_port_space = RDMA_PS_TCP,
                     .ai_dst_len = sizeof(sockaddr_in),
                     .ai_dst_addr = peer.get(),
                     .ai_connect_len = first.size(),
                     .ai_connect = first.data()};
  rdma_cm_id* client = nullptr;
  check_ok(rdma_create_ep(&client, &info, nullptr, nullptr));
  check_ok(rdma_migrate_id(keep(client), client_channel));
  rdma_conn_param param{.private_data = "tail", .private_data_len = 5};
  check_ok(rdma_connect(with_qp(client), &param));
  rdma_cm_event* request = get_event(server_channel);
  keep(request->id);
  EXPECT_STREQ(static_cast<const char*>(request->param.conn.private_data), "headtail");
  check_ok(rdma_ack_cm_event(request));
}

}  // namespace
}  // namespace rdmapmd::test
