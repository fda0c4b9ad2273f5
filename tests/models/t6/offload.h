#pragma once

#include "models/t6/port.h"
#include "models/t6/stream.h"

namespace rdmapmd::model::t6 {

// The TCP offload engine, and the firmware's part in it.
class Offload {
 public:
  Offload(Function& card, const Registers& registers, Port& port, Resources& resources)
      : card_(card), registers_(registers), port_(port), resources_(resources) {}

  // A work request of a control queue or an offload queue.
  void run(const Egress& queue, const Block& request);
  // False if it is for no connection or server.
  bool receive(const Bytes& frame);
  // The connections take turns, an FPDU each. True if there is more to send.
  bool step();
  // As a peer's reset would, but the peer is reset too.
  void abort_all();

  std::set<wire::Address> local_ipv6;

 private:
  // What is added to the number of a port for the way back into it.
  static constexpr uint32_t kLoopback = 4;

  struct Connection {
    enum class State : uint8_t { syn_sent, syn_seen, syn_answered, open, dead };

    uint32_t tid = 0;
    State state = State::syn_seen;
    uint32_t origin = 0;  // the driver's number for the attempt, or the server
    uint32_t queue = 0, route = 0, mtu_index = 0;
    std::optional<uint32_t> flow_queue;
    std::optional<uint32_t>
        first_due;  // of a passive one, whose first data may come with the end of the handshake

    bool fin_sent = false, fin_acknowledged = false, peer_closed = false, awaits_abort_reply = false;
    Tcp tcp;
    std::optional<Stream> stream;
  };

  struct Server {
    wire::Address address;
    uint16_t port;
    uint32_t queue;
  };

  struct Route {
    wire::Mac mac;
    uint32_t vlan, port;
  };

  // offload_requests.cpp
  void run_cpl(const Egress& queue, const Block& request);
  void run_on_flow(Connection& connection, const Block& request);
  void change_mode(Connection& connection, const Block& request);
  void write_route(const Block& request);
  void listen(const Block& request, bool v6);
  void open(const Block& request, bool v6);
  void take_options(Connection& connection, uint64_t first, uint32_t second, uint32_t sequence);
  void end(Connection& connection, uint32_t opcode, const Block& request);
  void reply(uint32_t queue, const Block& request, uint8_t status = 0);

  // offload.cpp
  Connection& add(const Ends& ends);
  void on_syn(const Segment& syn, const Bytes& frame, uint32_t server);
  void on_segment(Connection& connection, const Segment& segment);
  void establish(Connection& connection);
  void on_reset(Connection& connection, uint8_t status);
  void kill(Connection& connection);
  void tell(Connection& connection, Message message) {
    resources_.queues.deliver(connection.queue, std::move(message));
  }

  Function& card_;
  const Registers& registers_;
  Port& port_;
  Resources& resources_;
  std::map<uint32_t, Connection> connections_;
  std::map<Ends, Connection*> by_ends_;
  std::map<uint32_t, Server> servers_;
  std::map<uint32_t, Route> routes_;
};

}  // namespace rdmapmd::model::t6
