// The TOE's handling of the driver's WRs and CPL messages.
#include <netinet/in.h>

#include <algorithm>

#include "models/t6/layout.h"
#include "models/t6/offload.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kWrCompletion{0, 4, 21, 1}, kFlowId{4, 4, 8, 20}, kCplOpcode{16, 1}, kCplId{16, 4, 0, 24};
constexpr Field kShove{12, 4, 17, 1}, kRxCredits{20, 4, 0, 26};

wire::Address address_at(const Block& wr, size_t at, bool v6) {
  return v6 ? wr.raw<wire::Address>(at) : wire::Address::of(wr[{at, 4}]);
}

const std::map<uint32_t, const char*> kCplNames{{CPL_PASS_OPEN_REQ, "PASS_OPEN_REQ"},
                                                {CPL_PASS_ACCEPT_RPL, "PASS_ACCEPT_RPL"},
                                                {CPL_ACT_OPEN_REQ, "ACT_OPEN_REQ"},
                                                {CPL_SET_TCB_FIELD, "SET_TCB_FIELD"},
                                                {CPL_GET_TCB, "GET_TCB"},
                                                {CPL_CLOSE_CON_REQ, "CLOSE_CON_REQ"},
                                                {CPL_CLOSE_LISTSRV_REQ, "CLOSE_LISTSRV_REQ"},
                                                {CPL_ABORT_REQ, "ABORT_REQ"},
                                                {CPL_ABORT_RPL, "ABORT_RPL"},
                                                {CPL_RX_DATA_ACK, "RX_DATA_ACK"},
                                                {CPL_L2T_WRITE_REQ, "L2T_WRITE_REQ"},
                                                {CPL_TID_RELEASE, "TID_RELEASE"},
                                                {CPL_PASS_OPEN_REQ6, "PASS_OPEN_REQ6"},
                                                {CPL_ACT_OPEN_REQ6, "ACT_OPEN_REQ6"}};

}  // namespace

void Offload::reply(uint32_t queue, const Block& wr, uint8_t status) {
  if (!wr.has(kWrCompletion)) return;
  Message message = Message::of(CPL_FW6_MSG, 1 << 16, 40);
  message.header.set({14, 1}, status).set({16, 8}, wr.wide({8, 8}));
  resources_.sge.deliver(queue, message);
}

void Offload::run(const EgressQueue& queue, const Block& wr) {
  const uint32_t opcode = wr[fw_wr::kOpcode];
  if (opcode == FW_TP_WR) return run_cpl(queue, wr);
  if (opcode != FW_ULPTX_WR && opcode != FW_RI_RES_WR) {
    require(queue.kind == EgressQueue::Kind::offload, "a WR with opcode {:#x} is on a control queue", opcode);
    return run_on_flow(look_up(connections_, wr[kFlowId], "connection"), wr);
  }
  require(queue.kind == EgressQueue::Kind::control, "a WR with opcode {:#x} is on an offload queue", opcode);
  if (card_.should_hang()) return;
  if (is_due(card_.fail_after)) return reply(queue.reply_queue, wr, EIO);
  if (opcode == FW_ULPTX_WR)
    resources_.tpt.write_memory(wr);
  else
    resources_.run_res_wr(wr);
  reply(queue.reply_queue, wr);
}

void Offload::check_flowc(const Connection& connection, std::map<uint32_t, uint32_t> given) const {
  enum : uint8_t { kPfVf, kChannel, kPort, kSendNext = 4, kReceiveNext, kSendBuffer, kMss };
  const auto value = [&](uint32_t mnemonic) { return look_up(given, mnemonic, "FLOWC parameter"); };
  const Tcp& tcp = connection.tcp;
  require(!connection.flow_queue, "a FLOWC comes twice");
  require(
      value(kPfVf) == kPf << 8 && value(kChannel) == capabilities_.port && value(kPort) == capabilities_.port,
      "a FLOWC names another PF or port");
  // The MPA request, and a FIN, may have arrived since.
  require(value(kSendNext) == tcp.send_next && tcp.receive_next - value(kReceiveNext) <= UINT16_MAX,
          "a FLOWC has wrong sequence numbers");
  require(value(kMss) <= std::max<uint32_t>(tcp.mss, 128) && value(kSendBuffer) >= value(kMss),
          "a FLOWC has too large an MSS");
}

void Offload::run_on_flow(Connection& connection, const Block& wr) {
  const uint32_t opcode = wr[fw_wr::kOpcode];
  if (opcode == FW_FLOWC_WR) {
    std::map<uint32_t, uint32_t> given;
    for (size_t at = 8; at < 8 + 8 * wr[fw_wr::kImmediateLength]; at += 8)
      given[wr[{at, 1}]] = wr[{at + 4, 4}];
    check_flowc(connection, given);
    connection.flow_queue = resources_.sge.relative(look_up(given, 3, "FLOWC parameter"));
    return card_.host.record("FLOWC", wr.bytes);
  }
  require(connection.flow_queue.has_value(), "a WR with opcode {:#x} comes before FLOWC", opcode);
  if (opcode == FW_RI_INIT_WR) return run_ri_wr(connection, wr);
  require(opcode == FW_OFLD_TX_DATA_WR && wr[fw_wr::kImmediateLength] == wr[{8, 4}],
          "an offload queue has a WR with opcode {:#x}", opcode);
  require(!connection.fin_sent && !(connection.stream && connection.stream->has_sent()),
          "TX_DATA comes after the FIN or the first FPDU");
  require(wr.has(kShove), "TX_DATA is not pushed, so TCP would wait for more");
  const auto data = wr.slice(16, wr[fw_wr::kImmediateLength]);
  card_.host.record(fmt::format("TX_DATA {}", std::string(data.begin() + 7, data.begin() + 10)),
                    wr.slice(0, 40));
  if (connection.state != Connection::State::open) return;
  connection.tcp.send(Segment::kAck, {data.begin(), data.end()});
  Message credits = Message::of(CPL_FW4_ACK, connection.tid, 24);
  credits.header.set({4, 1}, wr[fw_wr::kLen16]);
  if (wr.has(kWrCompletion)) resources_.sge.deliver(*connection.flow_queue, credits);
}

// Executes a FW_RI_INIT_WR of type INIT, FINI or TERMINATE. Linux expects no reply for a connection that has
// been reset.
void Offload::run_ri_wr(Connection& connection, const Block& wr) {
  const uint32_t type = wr[ri_wr::kType], queue = *connection.flow_queue;
  card_.host.record(type == FW_RI_TYPE_INIT
                        ? fmt::format("RI_INIT {} {}", wr.has(ri_wr::kInitiator) ? "active" : "passive",
                                      wr.has(ri_wr::kUsesSrq) ? "srq" : "rq")
                    : type == FW_RI_TYPE_FINI ? "RI_FINI"
                                              : "RI_TERMINATE",
                    wr.bytes);
  if (connection.state == Connection::State::dead) return;
  require(connection.stream.has_value() == (type != FW_RI_TYPE_INIT), "RI_WR of type {} is out of order",
          type);
  if (type == FW_RI_TYPE_INIT && is_due(card_.fail_after)) return reply(queue, wr, EIO);
  if (type == FW_RI_TYPE_FINI) connection.stream->detach();
  if (type == FW_RI_TYPE_TERMINATE) connection.stream->terminate(wr.slice(24, wr[ri_wr::kTerminateLength]));
  if (type == FW_RI_TYPE_INIT) {
    const auto on_error_cqe = [this, queue](const Block& completion) {
      Message message = Message::of(CPL_FW6_MSG, 2 << 16);
      append(message.header.bytes, completion.slice(0, 32));
      resources_.sge.deliver(queue, message);
    };
    const auto on_terminate = [this, &connection](const Bytes& reason) {
      Message message = Message::of(CPL_RDMA_TERMINATE, connection.tid);
      message.payload = message.header.set(cpl_reply::kLength, reason.size()).bytes;
      append(message.payload, reason);
      send_to_host(connection, message);
    };
    connection.stream.emplace(card_.host, resources_, connection.tcp, wr,
                              Stream::Hooks{on_error_cqe, on_terminate});
  }
  reply(queue, wr);
}

void Offload::run_cpl(const EgressQueue& queue, const Block& wr) {
  const uint32_t opcode = wr[kCplOpcode], id = wr[kCplId];
  const char* name = look_up(kCplNames, opcode, "CPL");
  require((16 + wr[fw_wr::kImmediateLength] + 15) / 16 == wr[fw_wr::kLen16], "the lengths of {} disagree",
          name);
  card_.host.record(name, wr.slice(0, 16 + wr[fw_wr::kImmediateLength]));
  if (opcode == CPL_L2T_WRITE_REQ) return write_l2t(wr);
  if ((opcode & 0x7f) == CPL_PASS_OPEN_REQ) return listen(wr, opcode > 0x80);
  if ((opcode & 0x7f) == CPL_ACT_OPEN_REQ) return open(wr, opcode > 0x80);
  if (opcode == CPL_CLOSE_LISTSRV_REQ) {
    require(look_up(servers_, id, "server").address.is_ipv4() != wr.has(cpl_request::kListenIpv6),
            "server {} has the other IP version", id);
    servers_.erase(id);
    return deliver_to(wr[cpl_request::kReplyQueue], Message::of(CPL_CLOSE_LISTSRV_RPL, id));
  }
  Connection& connection = look_up(connections_, id, "connection");
  require(wr[kFlowId] == id, "{} names two connections", name);
  require((queue.kind == EgressQueue::Kind::offload) ==
              (opcode == CPL_CLOSE_CON_REQ || opcode == CPL_ABORT_REQ || opcode == CPL_ABORT_RPL),
          "{} is on the wrong kind of queue", name);
  if (opcode == CPL_PASS_ACCEPT_RPL) {
    require(connection.state == Connection::State::syn_pending, "connection {} is accepted twice", id);
    take_options(connection, wr.wide(cpl_request::kAcceptOpt0), wr[cpl_request::kAcceptOpt2],
                 wr[cpl_request::kAcceptIss]);
    connection.state = Connection::State::syn_received;
    connection.tcp.send(Segment::kSyn | Segment::kAck);
  } else if (opcode == CPL_SET_TCB_FIELD) {
    require(wr[cpl_request::kTcbWord] == 3 && wr.wide(cpl_request::kTcbMask) == 0x3ff,
            "the model's TCB has only the RSS queue field");
    connection.queue = resources_.sge.relative(wr[cpl_request::kTcbRssQueue]);
    if (!wr.has(cpl_request::kNoReply))
      deliver_to(wr[cpl_request::kReplyQueue], Message::of(CPL_SET_TCB_RPL, id));
  } else if (opcode == CPL_GET_TCB) {
    Message message = Message::of(CPL_GET_TCB_RPL, id);
    message.payload = message.header.set(cpl_reply::kLength, 128).bytes;
    append(message.payload,
           Block(128).set({4, 4}, connection.stream ? connection.stream->held_index() : 0).bytes);
    deliver_to(wr[cpl_request::kReplyQueue], message);
  } else if (opcode == CPL_RX_DATA_ACK) {
    require(wr[kRxCredits] <= connection.unreturned_credits, "more RX credits are returned than were used");
    connection.unreturned_credits -= wr[kRxCredits];
  } else {
    end(connection, opcode, wr);
  }
}

void Offload::end(Connection& connection, uint32_t opcode, const Block& wr) {
  using enum Connection::State;
  if (opcode == CPL_CLOSE_CON_REQ) {
    require(connection.flow_queue && !std::exchange(connection.fin_sent, true),
            "a close comes twice, or before FLOWC");
    if (connection.stream) connection.stream->detach();
    if (connection.state == open) connection.tcp.send(Segment::kFin | Segment::kAck);
  } else if (opcode == CPL_ABORT_REQ) {
    require(connection.state != syn_pending, "a connection is aborted before it is accepted");
    if (connection.state != dead && !wr.has(cpl_request::kAbortWithoutRst))
      connection.tcp.send(Segment::kReset | Segment::kAck);
    kill(connection);
    Message message = Message::of(CPL_ABORT_RPL_RSS, connection.tid);
    message.header.set({4, 4, 8}, connection.stream ? connection.stream->held_index() : 0);
    send_to_host(connection, message);
  } else if (opcode == CPL_ABORT_RPL) {
    require(std::exchange(connection.awaits_abort_reply, false), "an abort is answered that never came");
  } else {
    require(connection.state == dead || connection.state == syn_pending ||
                (connection.fin_acknowledged && connection.peer_closed),
            "connection {} is released while it is open", connection.tid);
    require(!connection.awaits_abort_reply, "connection {} is released before its abort is answered",
            connection.tid);
    kill(connection);
    connections_.erase(wr[kCplId]);
  }
}

void Offload::write_l2t(const Block& wr) {
  const uint32_t port = wr[cpl_request::kL2tPort];
  require(capabilities_.l2t_entries.has(wr[cpl_request::kL2tIndex]) && port % kLoopback == capabilities_.port,
          "L2T_WRITE_REQ names no entry or no port");
  l2t_[wr[cpl_request::kL2tIndex]] = {wr.raw<wire::Mac>(26), wr[cpl_request::kL2tVlan], port};
  if (!wr.has(cpl_request::kNoReply))
    deliver_to(wr[cpl_request::kTidQueue], Message::of(CPL_L2T_WRITE_RPL, wr[kCplId]));
}

void Offload::listen(const Block& wr, bool v6) {
  const uint32_t number = wr[kCplId];
  const size_t options = v6 ? 64 : 40;
  const Server server{address_at(wr, 24, v6), static_cast<uint16_t>(wr[cpl_request::kLocalPort]),
                      resources_.sge.relative(wr[{options, 8, 2, 10}])};
  require(capabilities_.stids.has(number) && !servers_.contains(number) && (!v6 || number % 2 == 0),
          "server {} cannot be made", number);
  require(wr[{options, 8, 22, 2}] == 1 && wr.has({options, 8, 0, 1}),
          "only servers with CPL_CONN_POLICY_ASK are modelled");
  require(!v6 || server.address.is_any() || clip_table.contains(server.address),
          "the CLIP table lacks a server's address");
  // An IPv6 server takes two STIDs.
  const auto neighbour = servers_.find(number ^ 1);
  require(neighbour == servers_.end() || (!v6 && neighbour->second.address.is_ipv4()),
          "server {} overlaps another", number);
  servers_[number] = server;
  resources_.sge.deliver(server.queue, Message::of(CPL_PASS_OPEN_RPL, number));
}

// The fields that the filter mode selects, packed from the lowest bit up. Only four matter to a connection.
uint64_t Offload::filter_tuple(const L2tEntry& entry) const {
  constexpr std::array<unsigned, 6> kWidths{1, 3, 17, 17, 8, 8};
  const auto field = [&](unsigned index, uint64_t value) -> uint64_t {
    for (unsigned i = 0; i < index; ++i) value <<= (capabilities_.filter_mode >> i & 1) * kWidths.at(i);
    return (capabilities_.filter_mode >> index & 1) != 0 ? value : 0;
  };
  return field(1, entry.port) |
         field(2, capabilities_.has_vnic_ids ? 1 << 16 | kPf << 7 | capabilities_.vi_number() : 0) |
         field(3, entry.vlan == Segment::kNoVlan ? 0 : 1 << 16 | entry.vlan) | field(5, IPPROTO_TCP);
}

void Offload::open(const Block& wr, bool v6) {
  constexpr uint8_t kErrTcamFull = 3, kErrConnExists = 0x16;
  const size_t options = v6 ? 56 : 32;
  const FourTuple tuple{address_at(wr, 24, v6), address_at(wr, v6 ? 40 : 28, v6),
                        static_cast<uint16_t>(wr[cpl_request::kLocalPort]),
                        static_cast<uint16_t>(wr[cpl_request::kPeerPort])};
  require(!v6 || clip_table.contains(tuple.local), "the CLIP table lacks a connection's address");
  require(
      wr.wide({options + 16, 8, 24}) == filter_tuple(look_up(l2t_, wr[{options, 8, 36, 12}], "L2T entry")),
      "ACT_OPEN_REQ's filter tuple does not follow the filter mode");
  if (by_tuple_.contains(tuple) || connections_.size() == capabilities_.tids.size()) {
    Message failure = Message::of(CPL_ACT_OPEN_RPL, 0);
    failure.header.set({4, 4}, wr[kCplId] << 8 | (by_tuple_.contains(tuple) ? kErrConnExists : kErrTcamFull));
    return deliver_to(wr[cpl_request::kTidQueue], failure);
  }
  Connection& connection = add(tuple);
  connection.atid_or_stid = wr[kCplId];
  connection.state = Connection::State::syn_sent;
  connection.tcp.mss = UINT16_MAX;
  take_options(connection, wr.wide({options, 8}), wr[{options + 12, 4}], wr[{options + 8, 4}]);
  connection.tcp.send(Segment::kSyn);
}

void Offload::take_options(Connection& connection, uint64_t opt0, uint32_t opt2, uint32_t iss) {
  require((opt0 >> 8 & 0xf) == 5 && (opt0 >> 2 & 3) == capabilities_.port && port_.has_smt_entry &&
              (opt0 >> 28 & 0xff) == capabilities_.smt_index,
          "opt0 has a wrong ULP mode, TX channel or SMT index");
  require((opt2 >> 31) != 0 && (opt2 >> 10 & 1) != 0 && (opt2 >> 18 & 1) != 0,
          "opt2 lacks a valid RSS queue or ISS");
  const uint64_t window = (opt0 >> 12 & 0x3ff) << 10, scale = (opt2 >> 28 & 1) != 0 ? opt0 >> 50 & 0xf : 0;
  require(window != 0 && window >> scale <= UINT16_MAX, "TCP cannot advertise a window of {} bytes", window);
  connection.queue = resources_.sge.relative(opt2 & 0x3ff);
  connection.l2t_index = opt0 >> 36 & 0xfff;
  connection.mtu_index = static_cast<uint32_t>(opt0 >> 60);
  look_up(l2t_, connection.l2t_index, "L2T entry");
  const uint32_t mtu = registers_.mtus.at(connection.mtu_index);
  require(mtu <= port_.mtu, "a connection's MTU is above the port's");
  connection.tcp.mss = static_cast<uint16_t>(
      std::min<uint32_t>(connection.tcp.mss, mtu - connection.tcp.tuple.header_bytes()));
  connection.tcp.send_next = iss;
}

}  // namespace rdmapmd::model::t6
