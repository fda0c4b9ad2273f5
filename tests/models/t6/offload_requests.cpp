// What the driver asks of connections.
#include <netinet/in.h>

#include <algorithm>

#include "models/t6/offload.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kWantsReply{0, 4, 21, 1}, kFlow{4, 4, 8, 20}, kCplOpcode{16, 1}, kCplId{16, 4, 0, 24};

wire::Address address_at(const Block& request, size_t at, bool v6) {
  return v6 ? request.raw<wire::Address>(at) : wire::Address::of(request[{at, 4}]);
}

const std::map<uint32_t, const char*> kCplNames{
    {0x01, "PASS_OPEN_REQ"},  {0x02, "PASS_ACCEPT_RPL"}, {0x03, "ACT_OPEN_REQ"},      {0x05, "SET_TCB_FIELD"},
    {0x06, "GET_TCB"},        {0x08, "CLOSE_CON_REQ"},   {0x09, "CLOSE_LISTSRV_REQ"}, {0x0a, "ABORT_REQ"},
    {0x0b, "ABORT_RPL"},      {0x0d, "RX_DATA_ACK"},     {0x12, "L2T_WRITE_REQ"},     {0x1a, "TID_RELEASE"},
    {0x81, "PASS_OPEN_REQ6"}, {0x83, "ACT_OPEN_REQ6"}};

}  // namespace

void Offload::reply(uint32_t queue, const Block& request, uint8_t status) {
  if (!request.has(kWantsReply)) return;
  Message message = Message::of(0xe0, 1 << 16, 40);
  message.header.set({14, 1}, status).set({16, 8}, request.wide({8, 8}));
  resources_.queues.deliver(queue, message);
}

void Offload::run(const Egress& queue, const Block& request) {
  const uint32_t kind = request[{0, 1}];
  if (kind == 0x05) return run_cpl(queue, request);
  if (kind != 0x04 && kind != 0x0c) {
    require(queue.kind == Egress::Kind::offload, "a request of the kind {:#x} is on a control queue", kind);
    return run_on_flow(look_up(connections_, request[kFlow], "connection"), request);
  }
  require(queue.kind == Egress::Kind::control, "a request of the kind {:#x} is on an offload queue", kind);
  if (card_.meets_hang()) return;
  if (is_due(card_.fail_after)) return reply(queue.replies, request, EIO);
  if (kind == 0x04)
    resources_.keys.write_memory(request);
  else
    resources_.change(request);
  reply(queue.replies, request);
}

void Offload::run_on_flow(Connection& connection, const Block& request) {
  const uint32_t kind = request[{0, 1}];
  if (kind == 0x0a) {
    std::map<uint32_t, uint32_t> given;
    for (size_t at = 8; at < 8 + 8 * request[{3, 1}]; at += 8) given[request[{at, 1}]] = request[{at + 4, 4}];
    require(!connection.flow_queue && look_up(given, 0, "FLOWC parameter") == kFunction << 8 &&
                look_up(given, 4, "FLOWC parameter") == connection.tcp.send_next,
            "a FLOWC comes twice, or names another function or sequence number");
    connection.flow_queue = look_up(given, 3, "FLOWC parameter");
    return card_.host.record("FLOWC", request.bytes);
  }
  require(connection.flow_queue.has_value(), "a request of the kind {:#x} comes before FLOWC", kind);
  if (kind == 0x0d) return change_mode(connection, request);
  require(kind == 0x0b && request[{3, 1}] == request[{8, 4}],
          "an offload queue has a request of the kind {:#x}", kind);
  require(!connection.fin_sent && !(connection.stream && connection.stream->has_sent()),
          "data comes too late");
  const auto data = request.part(16, request[{3, 1}]);
  card_.host.record(fmt::format("TX_DATA {}", std::string(data.begin() + 7, data.begin() + 10)),
                    request.part(0, 40));
  if (connection.state != Connection::State::open) return;
  connection.tcp.send(Segment::kAck, {data.begin(), data.end()});
  Message credits = Message::of(0xc3, connection.tid, 24);
  credits.header.set({4, 1}, request[{7, 1}]);
  if (request.has(kWantsReply)) resources_.queues.deliver(*connection.flow_queue, credits);
}

// Linux expects no answer for a connection that has been reset.
void Offload::change_mode(Connection& connection, const Block& request) {
  const uint32_t kind = request[{16, 1}], queue = *connection.flow_queue;
  card_.host.record(kind == 0   ? fmt::format("RI_INIT {} {}", request.has({17, 1, 7}) ? "active" : "passive",
                                            request.has({36, 1, 7}) ? "srq" : "rq")
                    : kind == 1 ? "RI_FINI"
                                : "RI_TERMINATE",
                    request.bytes);
  if (connection.state == Connection::State::dead) return;
  require(connection.stream.has_value() == (kind != 0), "RI_WR of type {} is out of its turn", kind);
  if (kind == 0 && is_due(card_.fail_after)) return reply(queue, request, EIO);
  if (kind == 1) connection.stream->detach();
  if (kind == 2) connection.stream->terminate(request.part(24, request[{20, 4}]));
  if (kind == 0) {
    const auto on_fault = [this, queue](const Block& completion) {
      Message message = Message::of(0xe0, 2 << 16);
      append(message.header.bytes, completion.part(0, 32));
      resources_.queues.deliver(queue, message);
    };
    const auto on_terminate = [this, &connection](const Bytes& reason) {
      Message message = Message::of(0xa2, connection.tid);
      message.payload = message.header.set({6, 2}, reason.size()).bytes;
      append(message.payload, reason);
      tell(connection, message);
    };
    connection.stream.emplace(card_.host, resources_, connection.tcp, request,
                              Stream::Hooks{on_fault, on_terminate});
  }
  reply(queue, request);
}

void Offload::run_cpl(const Egress& queue, const Block& request) {
  const uint32_t opcode = request[kCplOpcode], id = request[kCplId];
  const char* name = look_up(kCplNames, opcode, "CPL");
  require((16 + request[{3, 1}] + 15) / 16 == request[{7, 1}], "the lengths of {} disagree", name);
  card_.host.record(name, request.part(0, 16 + request[{3, 1}]));
  if (opcode == 0x12) return write_route(request);
  if ((opcode & 0x7f) == 0x01) return listen(request, opcode > 0x80);
  if ((opcode & 0x7f) == 0x03) return open(request, opcode > 0x80);
  if (opcode == 0x09) {
    require(look_up(servers_, id, "server").address.is_ipv4() != request.has({20, 2, 14, 1}),
            "server {} has the other IP", id);
    servers_.erase(id);
    return resources_.queues.deliver(request[{20, 2, 0, 10}], Message::of(0x20, id));
  }
  Connection& connection = look_up(connections_, id, "connection");
  require(request[kFlow] == id, "{} names two connections", name);
  require((queue.kind == Egress::Kind::offload) == (opcode == 0x08 || opcode == 0x0a || opcode == 0x0b),
          "{} is on the wrong kind of queue", name);
  if (opcode == 0x02) {
    require(connection.state == Connection::State::syn_seen, "connection {} is accepted twice", id);
    take_options(connection, request.wide({24, 8}), request[{20, 4}], request[{32, 4}]);
    connection.state = Connection::State::syn_answered;
    connection.tcp.send(Segment::kSyn | Segment::kAck);
  } else if (opcode == 0x05) {
    require(request[{22, 2, 0, 5}] == 3 && request.wide({24, 8}) == 0x3ff,
            "the model's TCB has only the field of the queue");
    connection.queue = request[{36, 4, 0, 10}];
    if (!request.has({20, 2, 15, 1}))
      resources_.queues.deliver(request[{20, 2, 0, 10}], Message::of(0x3a, id));
  } else if (opcode == 0x06) {
    Message message = Message::of(0x22, id);
    message.payload = message.header.set({6, 2}, 128).bytes;
    append(message.payload,
           Block(128).set({4, 4}, connection.stream ? connection.stream->held_index() : 0).bytes);
    resources_.queues.deliver(request[{20, 2, 0, 10}], message);
  } else if (opcode != 0x0d) {
    end(connection, opcode, request);
  }
}

void Offload::end(Connection& connection, uint32_t opcode, const Block& request) {
  using enum Connection::State;
  if (opcode == 0x08) {
    require(connection.flow_queue && !std::exchange(connection.fin_sent, true),
            "a close comes twice, or before FLOWC");
    if (connection.stream) connection.stream->detach();
    if (connection.state == open) connection.tcp.send(Segment::kFin | Segment::kAck);
  } else if (opcode == 0x0a) {
    require(connection.state != syn_seen, "a connection is aborted before it is accepted");
    if (connection.state != dead && !request.has({25, 1}))
      connection.tcp.send(Segment::kReset | Segment::kAck);
    kill(connection);
    Message message = Message::of(0x2d, connection.tid);
    message.header.set({4, 4, 8}, connection.stream ? connection.stream->held_index() : 0);
    tell(connection, message);
  } else if (opcode == 0x0b) {
    require(std::exchange(connection.awaits_abort_reply, false), "an abort is answered that never came");
  } else {
    require(connection.state == dead || connection.state == syn_seen ||
                (connection.fin_acknowledged && connection.peer_closed),
            "connection {} is released while it lives", connection.tid);
    require(!connection.awaits_abort_reply, "connection {} is released before its abort is answered",
            connection.tid);
    kill(connection);
    connections_.erase(request[kCplId]);
  }
}

void Offload::write_route(const Block& request) {
  const uint32_t port = request[{20, 2, 8, 3}];
  require(kRoutes.has(request[{22, 2}]) && port % kLoopback == 0, "L2T_WRITE_REQ names no entry or no port");
  routes_[request[{22, 2}]] = {request.raw<wire::Mac>(26), request[{24, 2}], port};
  if (!request.has({20, 2, 15, 1}))
    resources_.queues.deliver(request[{16, 4, 14, 10}], Message::of(0x23, request[kCplId]));
}

void Offload::listen(const Block& request, bool v6) {
  const uint32_t number = request[kCplId];
  const size_t options = v6 ? 64 : 40;
  const Server server{address_at(request, 24, v6), static_cast<uint16_t>(request[{20, 2}]),
                      request[{options, 8, 2, 10}]};
  require(kServers.has(number) && !servers_.contains(number) && (!v6 || number % 2 == 0),
          "server {} cannot be made", number);
  require(request[{options, 8, 22, 2}] == 1 && request.has({options, 8, 0, 1}),
          "the model's servers always ask");
  require(!v6 || server.address.is_any() || local_ipv6.contains(server.address),
          "the CLIP table lacks a server's address");
  servers_[number] = server;
  resources_.queues.deliver(server.queue, Message::of(0x24, number));
}

void Offload::open(const Block& request, bool v6) {
  constexpr uint8_t kTableFull = 3, kExists = 0x16;
  const size_t options = v6 ? 56 : 32;
  const Ends ends{address_at(request, 24, v6), address_at(request, v6 ? 40 : 28, v6),
                  static_cast<uint16_t>(request[{20, 2}]), static_cast<uint16_t>(request[{22, 2}])};
  require(!v6 || local_ipv6.contains(ends.local), "the CLIP table lacks a connection's address");
  const auto [mac, vlan, port] = look_up(routes_, request[{options, 8, 36, 12}], "L2 entry");
  require(request.wide({options + 16, 8, 24}) ==
              (IPPROTO_TCP << 21 | port << 1 | (vlan == Segment::kNoVlan ? 0 : (1 << 16 | vlan) << 4)),
          "ACT_OPEN_REQ's filter tuple does not follow the filter mode");
  if (by_ends_.contains(ends) || connections_.size() > kConnections.last) {
    Message refusal = Message::of(0x25, 0);
    refusal.header.set({4, 4}, request[kCplId] << 8 | (by_ends_.contains(ends) ? kExists : kTableFull));
    return resources_.queues.deliver(request[{16, 4, 14, 10}], refusal);
  }
  Connection& connection = add(ends);
  connection.origin = request[kCplId];
  connection.state = Connection::State::syn_sent;
  connection.tcp.mss = UINT16_MAX;
  take_options(connection, request.wide({options, 8}), request[{options + 12, 4}], request[{options + 8, 4}]);
  connection.tcp.send(Segment::kSyn);
}

void Offload::take_options(Connection& connection, uint64_t first, uint32_t second, uint32_t sequence) {
  require((first >> 8 & 0xf) == 5 && (first >> 2 & 3) == 0 && (first >> 28 & 0xff) == kSourceMacIndex,
          "a connection has a wrong mode, channel or source address");
  require((second >> 10 & 1) != 0 && (second >> 18 & 1) != 0,
          "a connection lacks a queue or a sequence number");
  connection.queue = second & 0x3ff;
  connection.route = first >> 36 & 0xfff;
  connection.mtu_index = static_cast<uint32_t>(first >> 60);
  look_up(routes_, connection.route, "L2 entry");
  const uint32_t mtu = registers_.mtus.at(connection.mtu_index);
  require(mtu <= port_.mtu, "a connection's MTU is above the port's");
  connection.tcp.mss =
      static_cast<uint16_t>(std::min<uint32_t>(connection.tcp.mss, mtu - connection.tcp.ends.header_bytes()));
  connection.tcp.send_next = sequence;
}

}  // namespace rdmapmd::model::t6
