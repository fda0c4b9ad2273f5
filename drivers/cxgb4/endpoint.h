#pragma once

#include "cm/ip_endpoint.h"
#include "cxgb4/group.h"

namespace rdmapmd::cxgb4 {

// A connection management endpoint over TCP and MPA, which is what iw_cm provides in Linux. It has the
// application's calls and events, and its Connection talks to the card.
class Endpoint final : public cm::IpEndpoint {
 public:
  Endpoint(Group& owner, void* own_context);
  ~Endpoint() override;

  Result<> connect(const rdmapmd_cm_param& param) override;
  Result<> accept(const rdmapmd_cm_param& param) override;
  Result<> reject(uint16_t reason, std::span<const uint8_t> private_data) override;
  Result<> establish() override {
    return fail(EINVAL, "an iWARP connection is established without this call");
  }
  Result<> hand_over(rdmapmd::Group& target) override;
  Result<> notify_established() override;
  Result<> disconnect() override;
  Result<int> qp_attributes(ibv_qp_attr& attributes) const override;
  [[nodiscard]] rdma_addr addresses() const override;

  // These three are for a listener. has_room() checks its backlog, on_syn() takes a new TCP connection, and
  // on_request() makes the endpoint for a connection whose MPA request has arrived.
  [[nodiscard]] bool has_room() const;
  void on_syn(Connection& connection, uint32_t tid);
  Endpoint* on_request(Connection& connection);

  void on_established();
  // `cause` is an errno, or 0 for an orderly close. Only the first call has an effect.
  void on_ended(int cause);
  void on_time_wait_over();

 private:
  // Named after Linux's enum iw_cm_state where that has the state. Code compares them, so their order
  // matters.
  enum class State : uint8_t {
    idle,
    listening,
    resolved,
    conn_sent,
    conn_recv,
    accepting,  // accept() waits for RDMA mode
    established,
    disconnected,
    finished
  };

  // A listening server in the card, for one local address.
  struct Server {
    Server(Group& owner, const cm::SocketAddress& address, Endpoint& listener);
    ~Server() { group.connections.unlisten(static_cast<uint32_t>(stid.start()), v6); }

    Group& group;
    bool v6;
    Allocation stid;
  };

  [[nodiscard]] bool is_idle() const override { return state_ == State::idle; }
  [[nodiscard]] bool is_listening() const override { return state_ == State::listening; }
  [[nodiscard]] std::string_view state_text() const override;
  void on_listen(const cm::LocalPort& next) override;
  [[nodiscard]] Result<cm::Path> find_path(wire::Address& peer) const override;
  Result<uint16_t> choose_port(const cm::Path& path) override;
  void on_resolved(const cm::Path& path, uint32_t peer_scope) override;

  Result<> require_state(State state, std::string_view call) const;
  void raise_connect_request(Connection& connection);
  Result<Qp*> qp_for(const rdmapmd_cm_param& param) const;
  Result<MpaFrame> make_reply(std::span<const uint8_t> private_data) const;
  void raise(rdma_cm_event_type type, int status = 0, bool with_conn_param = false);

  Group& group_;
  State state_ = State::idle;
  Connection* connection_ = nullptr;
  std::list<Server> servers_;
  List<Connection> awaiting_mpa_;  // a listener's connections that have sent no MPA request yet
  UseCount awaiting_mpa_count_;
};

}  // namespace rdmapmd::cxgb4
