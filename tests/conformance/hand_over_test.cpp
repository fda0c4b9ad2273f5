// rdmapmd_cm_hand_over, which moves a connection request to another poll group.
#include <poll.h>

#include "conformance/conformance.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

class HandOver : public Conformance {
 protected:
  HandOver() {
    connect_to(client, address, cm_param(client_qp, "question"));
    request = await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm;
  }

  void hand_over(rdmapmd_cm* cm, rdmapmd_group* to) {
    check(rdmapmd_cm_hand_over(cm, to));
    b.disown(cm);
  }

  rdmapmd_group* other = b.make_group();
  const SocketAddress address{b.gid()};
  rdmapmd_qp* client_qp = a.make_qp();
  rdmapmd_cm* listener = listen_on(b.make_cm(), address);
  rdmapmd_cm* client = a.make_cm();
  rdmapmd_cm* request;
};
RDMAPMD_FOR_EVERY_DRIVER(HandOver);

TEST_P(HandOver, TheNewGroupGetsTheRequestAndAllLaterEvents) {
  rdmapmd_cm_set_context(request, this);
  hand_over(request, other);
  check(b.destroy(listener));
  const rdmapmd_cm_event event = await(b, RDMA_CM_EVENT_CONNECT_REQUEST, other);
  EXPECT_EQ(private_data_of(event), "question");
  EXPECT_EQ(event.context, this);
  EXPECT_EQ(event.conn.responder_resources, 2);

  rdmapmd_qp_init init = b.qp_init();
  init.send_cq = init.recv_cq = b.make_cq(8, other);
  const Pair pair{client_qp, check(b.try_make(init, other))};
  accept(event.cm, cm_param(pair.b, "answer"));
  EXPECT_EQ(private_data_of(await(a, RDMA_CM_EVENT_ESTABLISHED)), "answer");
  await(b, RDMA_CM_EVENT_ESTABLISHED, other);
  post_recv(pair.b, 7);
  EXPECT_EQ(run(pair, {}), IBV_WC_SUCCESS);
  EXPECT_EQ(completion(init.recv_cq).wr_id, 7U);
  check(rdmapmd_cm_disconnect(client));
  await(b, RDMA_CM_EVENT_DISCONNECTED, other);
  EXPECT_TRUE(b.cm_events().empty());
}

TEST_P(HandOver, CanGoBackAndThenBeRejected) {
  hand_over(request, other);
  hand_over(await(b, RDMA_CM_EVENT_CONNECT_REQUEST, other).cm, b.group);
  check(b.destroy(other));
  check(rdmapmd_cm_reject(await(b, RDMA_CM_EVENT_CONNECT_REQUEST).cm, "busy", 4));
  EXPECT_EQ(private_data_of(await(a, RDMA_CM_EVENT_REJECTED)), "busy");
}

TEST_P(HandOver, WakesAGroupThatSleepsAndKeepsItFromBeingDestroyed) {
  settle();
  rdmapmd_wait wait{};
  rdmapmd_prepare_wait(other, &wait);
  hand_over(request, other);
  pollfd watched{wait.fd, POLLIN};
  EXPECT_TRUE(poll(&watched, 1, 0) == 1 || (wait.timeout_ns >= 0 && wait.timeout_ns <= 1'000'000));
  rdmapmd_prepare_wait(other, &wait);
  EXPECT_EQ(wait.timeout_ns, 0);
  EXPECT_EQ(rdmapmd_destroy_group(other), -EBUSY);
  await(b, RDMA_CM_EVENT_CONNECT_REQUEST, other);
}

TEST_P(HandOver, IsOnlyForARequestAndWithinItsDevice) {
  EXPECT_EQ(rdmapmd_cm_hand_over(listener, other), -EINVAL);
  EXPECT_EQ(rdmapmd_cm_hand_over(request, a.group), -EINVAL);
  EXPECT_EQ(rdmapmd_cm_hand_over(request, nullptr), -EINVAL);
  accept(request, cm_param(b.make_qp()));
  EXPECT_EQ(rdmapmd_cm_hand_over(request, other), -EINVAL);
  await(a, RDMA_CM_EVENT_ESTABLISHED);
}

TEST_P(HandOver, TheNewGroupGetsARejThatArrivesDuringIt) {
  check(a.destroy(client));
  fabric->pump();
  hand_over(request, other);
  std::vector<rdma_cm_event_type> seen;
  until([&] {
    for (const rdmapmd_cm_event& event : b.cm_events(other)) seen.push_back(event.type);
    return seen.size() == 2;
  });
  EXPECT_EQ(seen, (std::vector{RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_REJECTED}));
}

TEST_P(HandOver, AListenerInAnyGroupGetsTheRejOfAClientThatGivesUp) {
  const SocketAddress second(b.gid(), kCmPort + 1);
  listen_on(b.make_cm(RDMA_PS_TCP, other), second);
  for (Node* node : {&a, &b}) {
    rdmapmd_cm* departing = connect_to(node->make_cm(), second, cm_param(node->make_qp()));
    await(b, RDMA_CM_EVENT_CONNECT_REQUEST, other);
    check(node->destroy(departing));
    await(b, RDMA_CM_EVENT_REJECTED, other);
  }
}

TEST_P(HandOver, ALostRejIsRetransmittedAndCausesNoSecondRequest) {
  hand_over(request, other);
  rdmapmd_cm* new_owner = await(b, RDMA_CM_EVENT_CONNECT_REQUEST, other).cm;
  cable().script(Side::b, {lose});
  check(rdmapmd_cm_reject(new_owner, "busy", 4));
  EXPECT_EQ(private_data_of(await(a, RDMA_CM_EVENT_REJECTED)), "busy");
  EXPECT_TRUE(b.cm_events().empty());
}

}  // namespace
}  // namespace rdmapmd::test
