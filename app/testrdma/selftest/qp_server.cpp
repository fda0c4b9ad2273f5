#include "testrdma/selftest/qp_server.h"

#include <poll.h>

#include <bit>

#include "testrdma/interrupt.h"

namespace testrdma::selftest {

Rpc QpServer::rpc() {
  return [this](const Json& request) {
    if (request.at("do") != "selftest") return end_.rpc()(request);
    Json reply;
    end_.call([&] { reply = {{"result", answer(request)}}; });
    return reply;
  };
}

Json QpServer::answer(const Json& request) {
  const std::string verb = request.at("verb");
  if (verb == "capabilities") return capabilities();
  patience_ = std::chrono::seconds(request.at("patience").get<uint32_t>());
  std::unique_ptr<TestQp>& qp = qps_.at(request.at("qp"));
  if (verb == "create") {
    qp.reset();
    qp = std::make_unique<TestQp>(end_.adapter(), request.at("settings").get<TestQp::Settings>());
    return qp->address();
  }
  if (!qp) throw Failure("there is no QP yet");
  if (verb != "destroy") return answer_for(*qp, verb, request);
  std::exchange(qp, nullptr)->destroy();
  return {};
}

Json QpServer::answer_for(TestQp& qp, const std::string& verb, const Json& request) {
  const auto transfers = request.value("transfers", std::vector<Transfer>{});
  if (verb == "cm_listen") return qp.cm_listen();
  if (verb == "completions") return await_completions(qp, request.at("count"));
  if (verb == "word") return qp.word_at(request.at("offset"));
  if (verb == "has_event")
    return dispatch_events(), std::ranges::count(qp.events, request.at("type").get<int>()) != 0;

  if (verb == "set_peer")
    qp.set_peer(request.at("peer"));
  else if (verb == "connect")
    qp.connect();
  else if (verb == "cm_connect")
    qp.cm_connect(request.at("port"));
  else if (verb == "cm_accept")
    qp.cm_accept();
  else if (verb == "cm_disconnect")
    qp.cm_disconnect();
  else if (verb == "cm_event")
    await_cm_event(qp, request.at("type"));
  else if (verb == "event")
    await_event(qp, request.at("type"));
  else if (verb == "attach")
    qp.attach(std::bit_cast<ibv_gid>(request.at("gid").get<decltype(QpAddress::gid)>()));
  else if (verb == "fill")
    qp.fill(request.at("seed"), request.at("extent"));
  else if (verb == "verify")
    qp.verify(request.at("seed"), transfers);
  else if (verb == "arm_srq")
    qp.arm_srq(request.at("limit"));
  else if (verb == "move_to_error")
    qp.move_to_error();
  else if (verb == "interrupt")
    send_and_await_interrupt(qp);
  else if (verb == "receive")
    for (const Transfer& each : transfers) qp.post_receive(each);
  else if (verb == "send")
    for (const Transfer& each : transfers)
      qp.post_send(request.at("opcode"), each, request.value("compare_add", uint64_t{0}),
                   request.value("swap", uint64_t{0}));
  else
    throw Failure("unknown request {:?}: use the same version of testrdma at both ends", verb);
  return {};
}

Capabilities QpServer::capabilities() const {
  const rdmapmd_device_info& info = end_.adapter().info;
  rdmapmd_device* device = end_.adapter().device.get();
  ibv_port_attr port{};
  check(rdmapmd_query_port(device, 1, &port));
  Capabilities found{.iwarp = info.transport == IBV_TRANSPORT_IWARP,
                     .infiniband = port.link_layer == IBV_LINK_LAYER_INFINIBAND,
                     .xrc = (info.attr.device_cap_flags & IBV_DEVICE_XRC) != 0,
                     .atomics = info.attr.atomic_cap != IBV_ATOMIC_NONE,
                     .multicast = info.attr.max_mcast_grp != 0,
                     .srq = info.attr.max_srq != 0,
                     .send_with_imm = (info.send_ops & IBV_QP_EX_WITH_SEND_WITH_IMM) != 0};
  bool has_ipv4 = false;
  for (uint8_t i = 0; i < std::min(port.gid_tbl_len, UINT8_MAX) && found.ipv6_gid == 0; ++i) {
    ibv_gid_entry entry{};
    if (rdmapmd_query_gid(device, 1, i, &entry) != 0) continue;
    const auto address = std::bit_cast<in6_addr>(entry.gid);
    if (IN6_IS_ADDR_V4MAPPED(&address))
      has_ipv4 = true;
    else if (has_ipv4 && !IN6_IS_ADDR_LINKLOCAL(&address))
      found.ipv6_gid = i;
  }
  return found;
}

void QpServer::await(const std::function<bool()>& done, std::string_view what) {
  const auto deadline = std::chrono::steady_clock::now() + patience_;
  for (bool is_late = false; rdmapmd_progress(group()), !done(); std::this_thread::yield()) {
    dispatch_events();
    if (is_late || interrupted()) throw Failure("{} did not come in {} s", what, patience_.count());
    is_late = std::chrono::steady_clock::now() > deadline;
  }
}

// An event's context is its TestQp, unless it is about the device or about a stream's queues.
void QpServer::dispatch_events() {
  const auto owner_of = [this](const void* context) {
    const auto found = std::ranges::find(qps_, context, &std::unique_ptr<TestQp>::get);
    return found != qps_.end() ? found->get() : nullptr;
  };
  for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(group(), &event, 1) == 1;) {
    TestQp* owner = owner_of(event.context);
    if (owner == nullptr) continue;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) owner->adopt(event.cm);
    owner->cm_events.push_back(event);
  }
  for (rdmapmd_event event{}; rdmapmd_poll_events(group(), &event, 1) == 1;) {
    constexpr std::array kErrors{IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR,     IBV_EVENT_SRQ_ERR,
                                 IBV_EVENT_QP_FATAL,     IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR};
    if (std::ranges::count(kErrors, event.type) != 0)
      throw Failure("the adapter reports: {}", rdmapmd_event_str(event.type));
    if (TestQp* owner = owner_of(event.context)) owner->events.push_back(event.type);
  }
}

std::vector<Completion> QpServer::await_completions(TestQp& qp, size_t count) {
  std::vector<Completion> found;
  const auto poll_one = [&] {
    ibv_wc wc{};
    if (rdmapmd_poll_cq(qp.cq(), &wc, 1) == 0) return false;
    if (wc.status != IBV_WC_SUCCESS)
      throw Failure("a WR failed: {} (vendor error {:#x})", rdmapmd_wc_status_str(wc.status), wc.vendor_err);
    found.push_back(
        {wc.wr_id, wc.opcode, wc.byte_len, (wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? wc.imm_data : 0});
    return true;
  };
  while (found.size() < count) await(poll_one, fmt::format("completion {} of {}", found.size() + 1, count));
  return found;
}

void QpServer::await_event(TestQp& qp, ibv_event_type type) {
  await([&] { return std::erase(qp.events, type) != 0; },
        fmt::format("the event \"{}\"", rdmapmd_event_str(type)));
}

void QpServer::await_cm_event(TestQp& qp, rdma_cm_event_type type) {
  await([&] { return !qp.cm_events.empty(); }, std::string("the CM event ") + rdmapmd_cm_event_str(type));
  const rdmapmd_cm_event event = qp.cm_events.front();
  qp.cm_events.pop_front();
  if (event.type != type || event.status != 0)
    throw Failure("the CM event {} was due, and {} came with status {}", rdmapmd_cm_event_str(type),
                  rdmapmd_cm_event_str(event.type), event.status);
}

// The group is not polled between the post and the wake-up, so only an interrupt can end the sleep.
void QpServer::send_and_await_interrupt(TestQp& qp) {
  rdmapmd_wait wait{};
  rdmapmd_req_notify_cq(qp.cq(), 0);
  await([&] { return rdmapmd_prepare_wait(group(), &wait), wait.timeout_ns != 0; }, "an idle moment");
  qp.post_send(IBV_WR_SEND, {}, 0, 0);
  pollfd descriptor{.fd = wait.fd, .events = POLLIN};
  const timespec timeout{.tv_sec = patience_.count()};
  if (ppoll(&descriptor, 1, &timeout, nullptr) != 1)
    throw Failure("no interrupt came in {} s: see whether the IOMMU remaps interrupts", patience_.count());
  void* context = nullptr;
  await([&] { return rdmapmd_poll_notifications(group(), &context, 1) == 1; }, "the CQ's notification");
}

}  // namespace testrdma::selftest
