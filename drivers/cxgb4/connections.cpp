#include "cxgb4/connections.h"

#include "cxgb4/endpoint.h"
#include "rdmapmd_config.h"
#include "wire/tcp.h"

namespace rdmapmd::cxgb4 {

Connections::Connections(Group& owner)
    : group(owner),
      offload(owner.adapter.hca.facts, owner.adapter.port, owner.adapter.control,
              owner.messages.absolute_number()) {}

void Connections::listen(uint32_t server, const cm::SocketAddress& address, Endpoint& listener) {
  Rollback listed([this, place = listeners_.emplace(server, nullptr).first] { listeners_.erase(place); });
  offload.listen(server, address);
  if (const int status = await_server(); status != 0) {
    group.adapter.hca.chip.require_life();
    throw Failure(EADDRINUSE, "the card refuses to listen on port {}, with the status {}", address.port,
                  status);
  }
  listed.cancel();
  listeners_[server] = &listener;
}

void Connections::unlisten(uint32_t server, bool v6) {
  if (listeners_.erase(server) == 0) return;
  offload.unlisten(server, v6);
  await_server();
}

int Connections::await_server() {
  server_status_.reset();
  group.await([this] { return server_status_ || group.has_failed(); });
  return server_status_.value_or(-1);
}

void Connections::move(Connection& connection, Group& target, Mailbox::Job arrive) {
  const uint32_t tid = connection.request().tid;
  {
    // The other group may run the job at once, and its first request must follow this one.
    const std::scoped_lock lock(group.adapter.moving);
    target.mailbox->post([arrive = std::move(arrive)](rdmapmd::Group& own) {
      const std::scoped_lock moved(static_cast<Group&>(own).adapter.moving);
      arrive(own);
    });
    offload.move(tid, target.messages.absolute_number());
  }
  connection.give_up();
  move_ = {tid, target.mailbox};
  group.await([this] { return !move_ || group.has_failed(); });
}

// It may be about a connection that is just leaving this group, or coming to it.
void Connections::on_stranger(const Message& message) {
  if (move_ && move_->tid == message.id)
    return move_->target->post(
        [message, bytes = std::vector(message.bytes.begin(), message.bytes.end())](rdmapmd::Group& own) {
          static_cast<Group&>(own).connections.on_message({message.kind, message.id, bytes});
        });
  {
    const std::scoped_lock lock(group.adapter.moving);
  }
  group.mailbox->run();
  if (const auto found = by_tid.find(message.id); found != by_tid.end()) found->second->on_message(message);
}

void Connections::on_message(const Message& message) {
  constexpr uint32_t kAttemptBits = 0x3fff;
  const auto pass_on = [&message](const auto& connections, uint64_t id) {
    if (const auto found = connections.find(static_cast<uint32_t>(id)); found != connections.end())
      found->second->on_message(message);
  };
  switch (message.kind) {
    case Message::listening:
    case Message::unlistened: server_status_ = message.bytes[7]; return;
    case Message::moved: return move_.reset();
    case Message::syn:
      if (by_tid.contains(message.id)) return on_double_tid();
      if (bool taken = false; try_quietly([&] { taken = take_syn(message); }) != 0 || !taken)
        offload.release(message.id);
      return;
    case Message::open_failed: return pass_on(by_attempt, message.at<Be32>(4) >> 8 & kAttemptBits);
    case Message::opened: return pass_on(by_attempt, message.at<Be32>(8) & kAttemptBits);
    case Message::firmware:
      return message.bytes[1] == Message::kReply ? pass_on(by_tid, message.at<Be64>(16)) : void();
    case Message::frame: return;
    default:
      if (by_tid.contains(message.id)) return pass_on(by_tid, message.id);
      try_quietly([&] { on_stranger(message); });
  }
}

// A SYN that is not answered comes again.
bool Connections::take_syn(const Message& message) {
  constexpr size_t kFrameAt = 24;
  const uint32_t sizes = message.at<Be32>(8);
  const size_t ip_at = kFrameAt + (sizes >> 24);
  const auto& ip = view<wire::IpHeader>(message.part(ip_at, sizeof(wire::Ipv6)).data());
  const auto& tcp = message.at<wire::Tcp>(ip_at + (sizes >> 14 & 0x3ff));
  const Offload::Path path{.local = {ip.destination(), tcp.destination_port},
                           .peer = {ip.source(), tcp.source_port},
                           .traffic_class = message.bytes[16],
                           .peer_mss = message.at<Be16>(20)};
  const auto listener = listeners_.find(message.at<Be32>(16) & 0xffffff);
  const bool is_wanted = listener != listeners_.end() && listener->second != nullptr &&
                         listener->second->has_room() && half_open.count() < config::kMaxHalfOpen &&
                         group.endpoints.count() + half_open.count() < config::kMaxEndpoints &&
                         path.peer.ip.is_unicast() && group.adapter.port.settings.path_to(path.peer.ip);
  if (is_wanted) add(path, [&](Connection& connection) { listener->second->on_syn(connection, message.id); });
  return is_wanted;
}

void Connections::on_double_tid() {
  group.adapter.hca.chip.give_up("it gives one number to two connections");
}

void Connections::resume() {
  List<ListItem<Connection>> waiting;
  waiting.take_all_of(awaiting_routes);
  while (!waiting.empty()) {
    ListItem<Connection>& first = waiting.front();
    first.unlink();
    first.member.resume();
  }
}

void Connections::set_timer(Connection& connection, Time deadline) {
  auto timer = timers_.extract(connection.timer);
  timer.key() = deadline;
  connection.timer = timers_.insert(std::move(timer));
  deadline_ = timers_.begin()->first;
}

void Connections::run_timers(Time now) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    const auto connection = timers_.begin()->second;
    const bool is_over = connection->is_quiet();
    connection->on_deadline();
    if (!is_over) continue;
    timers_.erase(connection->timer);
    all_.erase(connection);
  }
  deadline_ = timers_.empty() ? Time::max() : timers_.begin()->first;
}

void Connections::abort_all() {
  for (Connection& connection : all_) connection.abort();
}

}  // namespace rdmapmd::cxgb4
