#include "sim/connections.h"

#include "sim/cm_host.h"
#include "support/connecting.h"

namespace rdmapmd::test {
namespace {

using namespace std::chrono_literals;

// One run of simulate_connections().
class ConnectionsRun {
 public:
  ConnectionsRun(Rng& rng, const Impairments& impairments)
      : rng_(rng), network_(impairments, rng), pairs_(rng.between(1, 4)) {
    listener_ = make_endpoint(kServer, nullptr);
    require(rdmapmd_cm_bind(listener_, address_) == 0 && rdmapmd_cm_listen(listener_, 2) == 0,
            "a server can listen");
    for (size_t i = 0; i < pairs_.size(); ++i) {
      for (const size_t side : {kClient, kServer})
        pairs_[i][side] = {
            .side = side, .number = static_cast<uint32_t>(2 + i), .peer = &pairs_[i][1 - side]};
      schedule(1ms, [this, &end = pairs_[i][kClient]] { connect(end); });
    }
  }
  ~ConnectionsRun() {
    for (auto& pair : pairs_)
      for (const End& end : pair)
        if (end.cm != nullptr) rdmapmd_cm_destroy(end.cm);
    rdmapmd_cm_destroy(listener_);
  }

  void run(ConnectionsOutcome& outcome) {
    for (Time next{}; next != transport::kNever; next = next_event()) {
      now_ = next;
      require(now_ < 1h, "the hosts become idle");
      network_.deliver(now_);
      while (!actions_.empty() && actions_.begin()->first <= now_)
        actions_.extract(actions_.begin()).mapped()();
      for (const size_t side : {kClient, kServer}) step(side);
    }
    for (const auto& [client, server] : pairs_) check_at_end(client, server, outcome);
  }

 private:
  static constexpr size_t kClient = 0, kServer = 1;

  // One end of a connection: its CM id, its QP, and what has happened to it.
  struct End {
    [[nodiscard]] bool saw(rdma_cm_event_type type) const { return (events >> type & 1) != 0; }
    // The text of this end's private data and of its message.
    [[nodiscard]] std::string text() const { return fmt::format("side {} of {}", side, number); }

    size_t side = 0;
    uint32_t number = 0;  // of its QP
    End* peer = nullptr;
    rdmapmd_cm* cm = nullptr;
    transport::QueuePair* qp = nullptr;
    uint32_t events = 0;
    bool has_accepted = false, has_rejected = false, is_destroyed = false;
    bool has_received = false, send_completed = false;
  };

  rdmapmd_cm* make_endpoint(size_t side, End* context) {
    const rdmapmd_cm_init init{.size = sizeof init, .context = context, .port_space = RDMA_PS_TCP};
    return rdmapmd_cm_create(&hosts_[side], &init);
  }

  static rdmapmd_cm_param conn_param_of(const End& end, const std::string& text) {
    rdmapmd_cm_param param = cm_param(nullptr, text);
    param.qp_type = IBV_QPT_RC;
    param.conn.qp_num = end.number;
    param.ack_timeout = 18;
    return param;
  }

  // Schedules an action after a random delay of at most `most`.
  void schedule(Time most, std::function<void()> action) {
    actions_.emplace(now_ + most * rng_.below(1000) / 1000, std::move(action));
  }

  void connect(End& end) {
    const std::string text = end.text();
    const rdmapmd_cm_param param = conn_param_of(end, text);
    end.cm = make_endpoint(kClient, &end);
    require(rdmapmd_cm_resolve(end.cm, address_) == 0 && rdmapmd_cm_connect(end.cm, &param) == 0,
            "a client can connect");
    if (rng_.percent(10)) schedule(3s, [&end] { destroy(end); });
  }

  // The accept or the reject fails if the client has given up meanwhile.
  void accept_or_reject(End& end) {
    const std::string text = end.text();
    const rdmapmd_cm_param param = conn_param_of(end, text);
    if (rng_.percent(15))
      end.has_rejected = rdmapmd_cm_reject(end.cm, text.data(), static_cast<uint8_t>(text.size())) == 0;
    else if (rdmapmd_cm_accept(end.cm, &param) == 0)
      make_qp(end);
  }

  void make_qp(End& end) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RTS};
    int mask = 0;
    require(rdmapmd_cm_qp_attr(end.cm, &attributes, &mask) == 0 && attributes.dest_qp_num == end.number,
            "an end learns its peer's QP");
    end.qp = &hosts_[end.side].host.connect(end.number, attributes);
    end.has_accepted = true;
  }

  // Sends this end's message, and schedules a disconnect or a destroy.
  void send_message(End& end) {
    const std::string text = end.text();
    ibv_sge sge{reinterpret_cast<uintptr_t>(text.data()), static_cast<uint32_t>(text.size())};
    const ibv_send_wr wr{.wr_id = UINT64_MAX,
                         .sg_list = &sge,
                         .num_sge = 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    int error = 0;
    require(end.qp->post_send({&wr, 1}, error) == 1, "a connected QP takes a WR");
    if (end.side == kServer && rng_.percent(50)) return;
    schedule(rng_.among<Time>({100us, 10s}), [this, &end] {
      if (rng_.percent(30)) return destroy(end);
      require(end.cm == nullptr || rdmapmd_cm_disconnect(end.cm) == 0, "a connection can be disconnected");
      fail_qp(end);
    });
  }

  static void fail_qp(End& end) {
    if (end.qp != nullptr) end.qp->modify({.qp_state = IBV_QPS_ERR});
  }

  static void destroy(End& end) {
    if (end.cm != nullptr) rdmapmd_cm_destroy(std::exchange(end.cm, nullptr));
    end.is_destroyed = true;
    fail_qp(end);
  }

  void step(size_t side) {
    CmHost& own = hosts_[side];
    own.step([&](const ibv_wc& wc, std::span<const uint8_t> bytes) {
      End& end = pairs_.at(wc.qp_num - 2)[side];
      if (wc.status != IBV_WC_SUCCESS) return;
      if (wc.opcode == IBV_WC_SEND) return void(end.send_completed = true);
      require(!std::exchange(end.has_received, true) &&
                  std::string(bytes.begin(), bytes.end()) == end.peer->text(),
              "a message arrives once, intact and on its own connection");
    });
    for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(&own, &event, 1) == 1;)
      on_event(event.context != nullptr ? *static_cast<End*>(event.context)
                                        : pairs_.at(event.conn.qp_num - 2)[kServer],
               event);
    for (Frame& frame : own.host.emit(now_)) network_.send(std::move(frame), hosts_[1 - side].host, now_);
  }

  void on_event(End& end, const rdmapmd_cm_event& event) {
    const End& peer = *end.peer;
    require(!end.saw(event.type),
            "nothing happens twice to a connection, and a duplicate REQ makes no other");
    end.events |= 1U << event.type;
    switch (event.type) {
      case RDMA_CM_EVENT_CONNECT_REQUEST:
        require(private_data_of(event) == peer.text(), "a REQ has its private data");
        rdmapmd_cm_set_context(end.cm = event.cm, &end);
        return schedule(rng_.among<Time>({10us, 2s}), [this, &end] { accept_or_reject(end); });
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        require(peer.has_accepted && private_data_of(event) == peer.text(),
                "a REP is the server's, with its private data");
        make_qp(end);
        // This fails if the server has given up since it sent its REP.
        if (rdmapmd_cm_establish(end.cm) == 0) send_message(end);
        return;
      case RDMA_CM_EVENT_ESTABLISHED:
        require(end.has_accepted && peer.has_accepted,
                "a connection is established only if both ends have accepted");
        return send_message(end);
      case RDMA_CM_EVENT_REJECTED:
        require(peer.has_rejected ? private_data_of(event) == peer.text()
                                  : peer.is_destroyed || peer.saw(RDMA_CM_EVENT_UNREACHABLE) ||
                                        peer.saw(RDMA_CM_EVENT_REJECTED),
                "a REJ has a cause, and its private data");
        return fail_qp(end);
      case RDMA_CM_EVENT_UNREACHABLE:
        require(network_.impaired() > cm::Agent::kMaxRetries,
                "an end gives up only when all of its retries were impaired");
        return fail_qp(end);
      default: return fail_qp(end);
    }
  }

  [[nodiscard]] Time next_event() const {
    Time next =
        std::min(network_.next_arrival(), actions_.empty() ? transport::kNever : actions_.begin()->first);
    for (const CmHost& each : hosts_) {
      next = std::min(next, each.next_timer());
      if (each.host.scheduler.has_output() || each.host.has_completions()) next = std::min(next, now_ + 1us);
    }
    return std::max(next, now_);
  }

  // A REJ is sent only once, so a server that has not yet replied may miss it. Its REP is then rejected in
  // turn.
  void check_at_end(const End& client, const End& server, ConnectionsOutcome& outcome) const {
    const auto has_ended = [](const End& end) {
      return end.is_destroyed || end.has_rejected || end.saw(RDMA_CM_EVENT_REJECTED) ||
             end.saw(RDMA_CM_EVENT_UNREACHABLE) || end.saw(RDMA_CM_EVENT_TIMEWAIT_EXIT);
    };
    require(has_ended(client), "a client always learns how its attempt has ended");
    require(has_ended(server) || server.events == 0 || network_.impaired() > cm::Agent::kMaxRetries,
            "a server learns of the end, unless every DREQ was impaired");
    for (const End* end : {&client, &server}) {
      require(!end->send_completed || end->peer->has_received, "a message that succeeded has arrived");
      outcome.messages += end->has_received ? 1 : 0;
    }
    ++outcome.attempts;
    outcome.established += server.saw(RDMA_CM_EVENT_ESTABLISHED) ? 1 : 0;
    outcome.rejected += client.saw(RDMA_CM_EVENT_REJECTED) ? 1 : 0;
    outcome.unreachable += client.saw(RDMA_CM_EVENT_UNREACHABLE) ? 1 : 0;
  }

  Rng& rng_;
  Network network_;
  Time now_{};
  std::array<CmHost, 2> hosts_{{{kClient, now_}, {kServer, now_}}};
  const SocketAddress address_{CmHost::address_of(kServer).gid()};
  rdmapmd_cm* listener_ = nullptr;
  std::vector<std::array<End, 2>> pairs_;
  std::multimap<Time, std::function<void()>> actions_;
};

}  // namespace

void simulate_connections(Rng& rng, const Impairments& impairments, ConnectionsOutcome& outcome) {
  ConnectionsRun(rng, impairments).run(outcome);
}

}  // namespace rdmapmd::test
