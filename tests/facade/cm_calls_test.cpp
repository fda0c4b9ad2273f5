// What the calls of librdmacm take, refuse and write back.
#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

class CmCalls : public CmIds {};

TEST_F(CmCalls, CreateQpWritesBackTheQueuesThatItChose) {
  rdma_cm_id* id = make_bound(clients);
  ibv_srq_init_attr shared{.attr = {4, 1}};
  done(rdma_create_srq(id, nullptr, &shared));
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  done(rdma_create_qp(id, nullptr, &init));
  EXPECT_EQ(init.send_cq, made(id->send_cq));
  EXPECT_EQ(init.recv_cq, made(id->recv_cq));
  EXPECT_EQ(init.srq, made(id->srq));
}

TEST_F(CmCalls, CreateQpRefusesAPdOfAnotherContext) {
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(failure(rdma_create_qp(make_bound(clients), pd, &init)), EINVAL);
}

TEST_F(CmCalls, CreateSrqNeedsATypeAndLeavesTheIdsPd) {
  rdma_cm_id* id = make_bound(clients);
  ibv_pd* usual = id->pd;
  ibv_srq_init_attr_ex init{
      .attr = {4, 1}, .comp_mask = IBV_SRQ_INIT_ATTR_PD, .pd = made(ibv_alloc_pd(id->verbs))};
  EXPECT_EQ(failure(rdma_create_srq_ex(id, &init)), EINVAL);
  init.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE;
  done(rdma_create_srq_ex(id, &init));
  EXPECT_EQ(id->pd, usual);
  rdma_destroy_srq(id);
  done(ibv_dealloc_pd(init.pd));
}

TEST_F(CmCalls, ConnectNeedsAQpOrItsNumber) {
  EXPECT_EQ(failure(rdma_connect(make_client(make_listener(servers)), nullptr)), EINVAL);
}

// librdmacm itself reads through the null pointer.
TEST_F(CmCalls, AcceptNeedsAQpOrItsNumber) {
  send_request(make_listener(servers));
  EXPECT_EQ(failure(rdma_accept(take_request(servers), nullptr)), EINVAL);
}

TEST_F(CmCalls, EstablishIsOnlyForAnIdWithoutAQp) {
  rdma_cm_id* client = make_client(make_listener(servers));
  rdma_conn_param terms{.qp_num = make_loop(cq)->qp_num};
  done(rdma_connect(client, &terms));
  done(rdma_accept(with_qp(take_request(servers)), nullptr));
  await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
  EXPECT_EQ(failure(rdma_establish(with_qp(client))), EINVAL);
  rdma_destroy_qp(client);
  done(rdma_establish(client));
  await(servers, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_F(CmCalls, InitQpAttrGivesRemoteRightsOnlyWithAPeer) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT};
  int mask = 0;
  EXPECT_EQ(failure(rdma_init_qp_attr(make_id(clients), &attr, &mask)), EINVAL);
  rdma_cm_id* client = make_client(make_listener(servers));
  done(rdma_init_qp_attr(client, &attr, &mask));
  EXPECT_EQ(attr.qp_access_flags, 0U);
  done(rdma_connect(with_qp(client), nullptr));
  done(rdma_init_qp_attr(take_request(servers), &attr, &mask));
  EXPECT_NE(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE, 0U);
}

TEST_F(CmCalls, DisconnectFlushesAQpThatWasNeverConnected) {
  rdma_cm_id* client = with_qp(make_client(make_listener(servers)));
  EXPECT_EQ(failure(rdma_disconnect(client)), EINVAL);
  EXPECT_EQ(attributes_of(client->qp).qp_state, IBV_QPS_ERR);

  rdma_cm_id* waiting = send_request(make_listener(servers));
  EXPECT_EQ(failure(rdma_disconnect(waiting)), 0);
  EXPECT_EQ(attributes_of(waiting->qp).qp_state, IBV_QPS_ERR);
}

TEST_F(CmCalls, ARejectedQpIsInTheErrorState) {
  rdma_cm_id* client = send_request(make_listener(servers));
  done(rdma_reject(take_request(servers), nullptr, 0));
  EXPECT_EQ(await(clients, RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_EQ(client->qp->state, IBV_QPS_ERR);
}

TEST_F(CmCalls, AnIdForgetsAQpThatWasDestroyedWithoutIt) {
  rdma_cm_id* client = send_request(make_listener(servers));
  done(ibv_destroy_qp(client->qp));
  ASSERT_EQ(client->qp, nullptr);
  done(rdma_reject(take_request(servers), nullptr, 0));
  await(clients, RDMA_CM_EVENT_REJECTED);
  done(rdma_disconnect(client));
  rdma_destroy_qp(client);
  EXPECT_EQ(client->send_cq, nullptr);
}

TEST_F(CmCalls, SetOptionRefusesWhatItCannotDo) {
  rdma_cm_id* id = make_id(clients);
  uint8_t value = 1;
  EXPECT_EQ(set_option(id, 99, value), ENOSYS);
  EXPECT_EQ(failure(rdma_set_option(id, 99, 0, &value, sizeof value)), ENOSYS);
  EXPECT_EQ(failure(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, nullptr, 1)), EFAULT);
  EXPECT_EQ(set_option(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
  EXPECT_EQ(set_option(id, RDMA_OPTION_ID_AFONLY, value), EINVAL);
  EXPECT_EQ(set_option(make_id(clients, RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, value), EINVAL);
}

TEST_F(CmCalls, OptionsShowInTheRoutesAndTheQps) {
  constexpr uint8_t kTos = 0x60, kClientsTimeout = 19, kServersTimeout = 21;
  rdma_cm_id* client = make_id(clients);
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_TOS, kTos), 0);
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_ACK_TIMEOUT, kClientsTimeout), 0);
  resolve(client, SocketAddress(own_ip(), rdma_get_src_port(make_listener(servers))));
  EXPECT_EQ(client->route.path_rec->traffic_class, kTos);
  EXPECT_EQ(client->route.path_rec->packet_life_time, kClientsTimeout - 1);
  done(rdma_connect(with_qp(client), nullptr));

  rdma_cm_id* server = take_request(servers);
  EXPECT_EQ(server->route.path_rec->traffic_class, kTos);
  ASSERT_EQ(set_option(server, RDMA_OPTION_ID_ACK_TIMEOUT, kServersTimeout), 0);
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
  int mask = 0;
  done(rdma_init_qp_attr(server, &attr, &mask));
  EXPECT_EQ(attr.timeout, kServersTimeout);
  done(rdma_accept(with_qp(server), nullptr));
  await(clients, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(attributes_of(client->qp).timeout, kClientsTimeout);
  EXPECT_EQ(attributes_of(server->qp).timeout, kServersTimeout);
}

TEST_F(CmCalls, RetryCountsOfZeroMeanNone) {
  rdma_conn_param none{};
  rdma_cm_id* client = send_request(make_listener(servers), &none);
  for (const rdma_cm_id* id : {client, establish(&none)}) {
    EXPECT_EQ(attributes_of(id->qp).retry_cnt, 0);
    EXPECT_EQ(attributes_of(id->qp).rnr_retry, 0);
  }
}

TEST_F(CmCalls, AnAckTimeoutOfZeroMeansNone) {
  rdma_cm_id* client = with_qp(make_client(make_listener(servers)));
  ASSERT_EQ(set_option(client, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{0}), 0);
  done(rdma_connect(client, nullptr));
  establish();
  EXPECT_EQ(attributes_of(client->qp).timeout, 0);
}

TEST_F(CmCalls, NotifyEstablishesAConnectionWhoseRtuHasNotCome) {
  rdma_cm_id* client = make_client(make_listener(servers));
  rdma_conn_param terms{.qp_num = make_loop(cq)->qp_num};
  done(rdma_connect(client, &terms));
  rdma_cm_id* server = with_qp(take_request(servers));
  EXPECT_EQ(failure(rdma_notify(server, IBV_EVENT_COMM_EST)), EINVAL);
  done(rdma_accept(server, nullptr));
  await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
  done(rdma_notify(server, IBV_EVENT_COMM_EST));
  await(servers, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(failure(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);
}

TEST_F(CmCalls, EceTravelsBothWays) {
  rdma_cm_id* client = make_client(make_listener(servers));
  ibv_ece offered{.vendor_id = 0x123456, .options = 0xf0}, agreed{.vendor_id = 0x123456, .options = 0x30},
      seen{};
  EXPECT_EQ(failure(rdma_set_local_ece(client, &seen)), EINVAL);
  done(rdma_set_local_ece(client, &offered));
  rdma_conn_param terms{.qp_num = make_loop(cq)->qp_num};
  done(rdma_connect(client, &terms));
  rdma_cm_id* server = take_request(servers);
  done(rdma_get_remote_ece(server, &seen));
  EXPECT_EQ(std::pair(seen.vendor_id, seen.options), std::pair(offered.vendor_id, offered.options));
  done(rdma_set_local_ece(server, &agreed));
  terms.qp_num = make_loop(cq)->qp_num;
  done(rdma_accept(server, &terms));
  await(clients, RDMA_CM_EVENT_CONNECT_RESPONSE);
  done(rdma_get_remote_ece(client, &seen));
  EXPECT_EQ(std::pair(seen.vendor_id, seen.options), std::pair(agreed.vendor_id, agreed.options));
}

TEST_F(CmCalls, RejectEceGivesItsOwnReason) {
  send_request(make_listener(servers));
  done(rdma_reject_ece(take_request(servers), nullptr, 0));
  EXPECT_EQ(await(clients, RDMA_CM_EVENT_REJECTED).status, 35);
}

TEST_F(CmCalls, TheDeviceIsOpenedAgainAfterAProgramHasClosedIt) {
  rdma_cm_id* id = make_bound(clients);
  done(ibv_close_device(id->verbs));
  destroy(id);
  for (rdma_event_channel** events : {&servers, &clients})
    rdma_destroy_event_channel(std::exchange(*events, made(rdma_create_event_channel())));
  send_request(make_listener(servers));
  EXPECT_EQ(attributes_of(establish()->qp).qp_state, IBV_QPS_RTS);
}

TEST_F(CmCalls, AnAddressOfAnotherFamilyIsInvalid) {
  sockaddr local{AF_UNIX};
  EXPECT_EQ(failure(rdma_bind_addr(make_id(clients), &local)), EINVAL);
  EXPECT_EQ(failure(rdma_resolve_addr(make_id(clients), nullptr, &local, kPatienceMs)), EINVAL);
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

TEST_F(CmCalls, AnEndpointSendsItsAddressInfosDataFirst) {
  rdma_cm_id* listener = make_listener(servers);
  SocketAddress peer(own_ip(), rdma_get_src_port(listener));
  std::string first = "head";
  rdma_addrinfo info{.ai_qp_type = IBV_QPT_RC,
                     .ai_port_space = RDMA_PS_TCP,
                     .ai_dst_len = sizeof(sockaddr_in),
                     .ai_dst_addr = peer.get(),
                     .ai_connect_len = first.size(),
                     .ai_connect = first.data()};
  rdma_cm_id* client = nullptr;
  done(rdma_create_ep(&client, &info, nullptr, nullptr));
  done(rdma_migrate_id(keep(client), clients));
  rdma_conn_param terms{.private_data = "tail", .private_data_len = 5};
  done(rdma_connect(with_qp(client), &terms));
  rdma_cm_event* request = take(servers);
  keep(request->id);
  EXPECT_STREQ(static_cast<const char*>(request->param.conn.private_data), "headtail");
  done(rdma_ack_cm_event(request));
}

}  // namespace
}  // namespace rdmapmd::test
