#include "cxgb4/connection_table.h"

#include "cxgb4/endpoint.h"
#include "rdmadev/diagnostics.h"
#include "rdmapmd_config.h"
#include "wire/tcp.h"

namespace rdmapmd::cxgb4 {

ConnectionTable::ConnectionTable(Group& owner)
    : group(owner),
      offload(owner.adapter.hca.params, owner.adapter.port, owner.adapter.control, owner.iq.abs_id()) {}

void ConnectionTable::listen(uint32_t stid, const cm::SocketAddress& address, Endpoint& listener) {
  Rollback listed([this, position = listeners_.emplace(stid, nullptr).first] { listeners_.erase(position); });
  offload.pass_open(stid, address);
  if (const int status = await_server_reply(); status != 0) {
    group.adapter.hca.chip.throw_if_failed();
    throw Failure(EADDRINUSE, "the card refuses to listen on port {}, with the status {}", address.port,
                  status);
  }
  listed.cancel();
  listeners_[stid] = &listener;
}

void ConnectionTable::unlisten(uint32_t stid, bool v6) {
  if (listeners_.erase(stid) == 0) return;
  offload.close_listener(stid, v6);
  await_server_reply();
}

int ConnectionTable::await_server_reply() {
  server_status_.reset();
  group.await([this] { return server_status_ || group.has_failed(); });
  return server_status_.value_or(-1);
}

void ConnectionTable::move(Connection& connection, Group& target, Mailbox::Job arrive) {
  const uint32_t tid = connection.request().tid;
  {
    // The target group may run the job at once. The lock keeps its first WR behind the CPL_SET_TCB_FIELD.
    const std::scoped_lock lock(group.adapter.moving);
    target.mailbox->post([arrive = std::move(arrive)](rdmapmd::Group& own) {
      const std::scoped_lock moved(static_cast<Group&>(own).adapter.moving);
      arrive(own);
    });
    offload.set_rss_queue(tid, target.iq.abs_id());
  }
  connection.detach();
  move_ = {tid, target.mailbox};
  group.await([this] { return !move_ || group.has_failed(); });
}

// The TID may be that of a connection that is leaving this group, or of one whose arrival is still in the
// mailbox.
void ConnectionTable::on_unknown_tid(const Message& message) {
  if (move_ && move_->tid == message.id)
    return move_->target->post(
        [message, bytes = std::vector(message.bytes.begin(), message.bytes.end())](rdmapmd::Group& own) {
          static_cast<Group&>(own).connections.on_message({message.opcode, message.id, bytes});
        });
  {
    const std::scoped_lock lock(group.adapter.moving);
  }
  group.mailbox->run();
  if (const auto found = by_tid.find(message.id); found != by_tid.end()) found->second->on_message(message);
}

void ConnectionTable::on_message(const Message& message) {
  constexpr uint32_t kAtidMask = 0x3fff;
  const auto deliver = [&message](const auto& connections, uint64_t id) {
    if (const auto found = connections.find(static_cast<uint32_t>(id)); found != connections.end())
      found->second->on_message(message);
  };
  switch (message.opcode) {
    case CPL_PASS_OPEN_RPL:
    case CPL_CLOSE_LISTSRV_RPL: server_status_ = message.bytes[7]; return;
    case CPL_SET_TCB_RPL: return move_.reset();
    case CPL_PASS_ACCEPT_REQ:
      if (by_tid.contains(message.id)) return on_duplicate_tid();
      if (bool taken = false; try_quietly([&] { taken = on_pass_accept_req(message); }) != 0 || !taken)
        offload.release_tid(message.id);
      return;
    case CPL_ACT_OPEN_RPL: return deliver(by_atid, message.field<Be32, 4>() >> 8 & kAtidMask);
    case CPL_ACT_ESTABLISH: return deliver(by_atid, message.field<Be32, 8>() & kAtidMask);
    case CPL_FW6_MSG:
      return message.bytes[1] == FW6_TYPE_WR_RPL ? deliver(by_tid, message.field<Be64, 16>()) : void();
    case CPL_RX_PKT: return;
    default:
      if (by_tid.contains(message.id)) return deliver(by_tid, message.id);
      try_quietly([&] { on_unknown_tid(message); });
  }
}

// Returns false to drop the SYN, which the peer will retransmit. The message is Linux's struct
// cpl_pass_accept_req, followed by the SYN's headers.
bool ConnectionTable::on_pass_accept_req(const Message& message) {
  constexpr size_t kFrameAt = 24;
  const uint32_t header_lengths = message.field<Be32, 8>();
  const size_t ip_at = kFrameAt + (header_lengths >> 24);
  const auto& ip = view<wire::IpHeader>(message.slice(ip_at, sizeof(wire::Ipv6)).data());
  const auto& tcp = message.at<wire::Tcp>(ip_at + (header_lengths >> 14 & 0x3ff));
  const Offload::Path path{.local = {ip.destination(), tcp.destination_port},
                           .peer = {ip.source(), tcp.source_port},
                           .traffic_class = message.bytes[16],
                           .peer_mss = message.field<Be16, 20>()};
  const auto listener = listeners_.find(message.field<Be32, 16>() & 0xffffff);
  const auto drop = [this](CmDrop cause) { return group.device.count_drop(cause), false; };
  if (listener == listeners_.end() || listener->second == nullptr) return drop(CmDrop::not_listening);
  if (!listener->second->has_room() || half_open.count() >= config::kMaxHalfOpen ||
      group.endpoints.count() + half_open.count() >= config::kMaxEndpoints)
    return drop(CmDrop::backlog);
  if (!path.peer.ip.is_unicast()) return drop(CmDrop::malformed);
  if (const auto back = group.adapter.port.settings.path_to(path.peer.ip); !back) {
    kCmLog(RTE_LOG_WARNING, "a connection request for port {} is dropped: {}", path.local.port,
           back.error().message);
    return drop(CmDrop::no_route);
  }
  add(path, [&](Connection& connection) { listener->second->on_syn(connection, message.id); });
  return true;
}

void ConnectionTable::on_duplicate_tid() {
  group.adapter.hca.chip.mark_failed("it gives one TID to two connections");
}

void ConnectionTable::resume() {
  List<ListItem<Connection>> waiting;
  waiting.take_all_of(awaiting_l2t);
  while (!waiting.empty()) {
    ListItem<Connection>& first = waiting.front();
    first.unlink();
    first.member.resume();
  }
}

void ConnectionTable::set_timer(Connection& connection, Time deadline) {
  auto timer = timers_.extract(connection.timer);
  timer.key() = deadline;
  connection.timer = timers_.insert(std::move(timer));
  deadline_ = timers_.begin()->first;
}

void ConnectionTable::run_timers(Time now) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    const auto connection = timers_.begin()->second;
    const bool is_over = connection->is_dead();
    connection->on_deadline();
    if (!is_over) continue;
    timers_.erase(connection->timer);
    all_.erase(connection);
  }
  deadline_ = timers_.empty() ? Time::max() : timers_.begin()->first;
}

void ConnectionTable::abort_all() {
  for (Connection& connection : all_) connection.abort();
}

}  // namespace rdmapmd::cxgb4
