// What the wire does to connections.
#include "models/t6/offload.h"

#include <algorithm>

namespace rdmapmd::model::t6 {

namespace {

constexpr uint8_t kConnectionReset = 0x14, kTimedOut = 0x1e;

}  // namespace

Offload::Connection& Offload::add(const Ends& ends) {
  const uint32_t tid = vacancy_in(connections_, kConnections);
  Connection& connection = connections_[tid];
  connection.tid = tid;
  connection.tcp.ends = ends;
  connection.tcp.transmit = [this, &connection](const Segment& segment) {
    const Route& route = routes_.at(connection.route);
    Bytes frame = segment.to_frame(port_.own_mac, route.mac, route.vlan);
    if (route.port == kLoopback)
      port_.looped.push_back(std::move(frame));
    else
      port_.transmit(std::move(frame));
  };
  by_ends_[ends] = &connection;
  return connection;
}

bool Offload::receive(const Bytes& frame) {
  const auto segment = Segment::parse(frame);
  if (!segment) return false;
  const Ends& ends = segment->ends;
  if (const auto known = by_ends_.find(ends); known != by_ends_.end())
    return on_segment(*known->second, *segment), true;
  const auto server = std::ranges::find_if(servers_, [&](const auto& each) {
    const auto& [address, port, queue] = each.second;
    return port == ends.local_port && address.is_ipv4() == ends.local.is_ipv4() &&
           (address.is_any() || address == ends.local);
  });
  if (segment->flags != Segment::kSyn || server == servers_.end()) return false;
  if (connections_.size() <= kConnections.last) on_syn(*segment, frame, server->first);
  return true;
}

void Offload::on_syn(const Segment& syn, const Bytes& frame, uint32_t server) {
  Connection& connection = add(syn.ends);
  connection.origin = server;
  connection.queue = servers_.at(server).queue;
  connection.first_due = connection.tcp.receive_next = syn.end();
  connection.tcp.mss = syn.mss;
  Message message = Message::of(0x44, connection.tid, 24);
  message.header.set({6, 2}, frame.size())
      .set({8, 4}, syn.ip_at << 24 | (syn.tcp_at - syn.ip_at) << 14 | 24 << 8);
  message.header.set({16, 4}, server).set({20, 2}, syn.mss);
  message.payload = message.header.bytes;
  append(message.payload, frame);
  tell(connection, message);
}

void Offload::on_segment(Connection& connection, const Segment& segment) {
  using enum Connection::State;
  Tcp& tcp = connection.tcp;
  if (connection.state == syn_seen) return;
  if (connection.state == syn_sent && (!segment.has(Segment::kAck) || segment.ack != tcp.send_next)) return;
  if (segment.has(Segment::kReset)) return on_reset(connection, kConnectionReset);
  if (connection.state == syn_sent) {
    tcp.receive_next = segment.sequence;
    tcp.mss = std::min(tcp.mss, segment.mss);
  }
  const bool is_next = tcp.take(segment);
  if (connection.state != open && tcp.is_acknowledged(tcp.send_next)) establish(connection);
  if (connection.stream) connection.stream->on_acknowledgement();
  if (connection.fin_sent && tcp.is_acknowledged(tcp.send_next) &&
      !std::exchange(connection.fin_acknowledged, true))
    tell(connection, Message::of(0x32, connection.tid, 16));
  if (!is_next) return;
  if (!segment.data.empty() && connection.stream) {
    connection.stream->on_fpdu(segment.data);
  } else if (!segment.data.empty()) {
    Message message = Message::of(0x39, connection.tid, 16);
    message.payload = message.header.set({6, 2}, segment.data.size()).set({8, 4}, segment.sequence).bytes;
    append(message.payload, segment.data);
    tell(connection, message);
  }
  if (!segment.has(Segment::kFin)) return;
  connection.peer_closed = true;
  tell(connection, Message::of(0x26, connection.tid));
}

void Offload::establish(Connection& connection) {
  const Tcp& tcp = connection.tcp;
  const bool active = std::exchange(connection.state, Connection::State::open) == Connection::State::syn_sent;
  while (connection.mtu_index != 0 &&
         registers_.mtus.at(connection.mtu_index) > tcp.mss + tcp.ends.header_bytes())
    --connection.mtu_index;
  Message message = Message::of(active ? 0x40 : 0x41, connection.tid, 24);
  message.header.set({8, 4}, connection.origin).set({14, 2, 12, 4}, connection.mtu_index);
  message.header.set({16, 4}, tcp.send_next).set({20, 4}, connection.first_due.value_or(tcp.receive_next));
  tell(connection, message);
}

void Offload::kill(Connection& connection) {
  if (std::exchange(connection.state, Connection::State::dead) != Connection::State::dead)
    by_ends_.erase(connection.tcp.ends);
  connection.tcp.forget_flight();
  if (connection.stream) connection.stream->detach();
}

// Linux is ready for an abort that names the held receive and for one that does not, so the model gives both.
void Offload::on_reset(Connection& connection, uint8_t status) {
  const bool was_opening = connection.state == Connection::State::syn_sent;
  const bool was_closed = connection.fin_acknowledged && connection.peer_closed;
  kill(connection);
  if (was_closed) return;
  Message message = Message::of(was_opening ? 0x25 : 0x2b, connection.tid);
  const uint32_t held = connection.stream && connection.tid % 2 == 0 ? connection.stream->held_index() : 0;
  message.header.set({4, 4}, (was_opening ? connection.origin : held) << 8 | status);
  connection.awaits_abort_reply = !was_opening;
  tell(connection, message);
}

void Offload::abort_all() {
  for (auto& [tid, connection] : connections_) {
    if (connection.state != Connection::State::open) continue;
    connection.tcp.send(Segment::kReset | Segment::kAck);
    on_reset(connection, kConnectionReset);
  }
}

bool Offload::step() {
  const auto now = Tcp::Clock::now();
  for (auto& [tid, connection] : connections_)
    if (!connection.tcp.run_timer(now)) on_reset(connection, kTimedOut);
  for (int round = 0; round < 16; ++round) {
    bool sent = false;
    for (auto& [tid, connection] : connections_) sent |= connection.stream && connection.stream->step();
    if (!sent) return false;
  }
  return true;
}

}  // namespace rdmapmd::model::t6
