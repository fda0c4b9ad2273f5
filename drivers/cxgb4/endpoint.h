#pragma once

#include "cm/ip_endpoint.h"
#include "cxgb4/group.h"

namespace rdmapmd::cxgb4 {

// The calls and events of connection management, over TCP and MPA.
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

  // Of a listener.
  [[nodiscard]] bool has_room() const;
  void on_syn(Connection& connection, uint32_t tid);
  Endpoint* on_request(Connection& connection);

  void on_established();
  // With an errno, or 0 for an orderly close. Only the first counts.
  void on_ended(int cause);
  void on_time_wait_over();

 private:
  enum class State : uint8_t {
    idle,
    listening,
    resolved,
    connecting,
    asked,
    accepting,
    connected,
    disconnected,
    finished
  };

  struct Server {
    Server(Group& owner, const cm::SocketAddress& address, Endpoint& listener);
    ~Server() { group.connections.unlisten(static_cast<uint32_t>(number.start()), v6); }

    Group& group;
    bool v6;
    Number number;
  };

  [[nodiscard]] bool is_idle() const override { return state_ == State::idle; }
  [[nodiscard]] bool is_listening() const override { return state_ == State::listening; }
  [[nodiscard]] std::string_view state_text() const override;
  void on_listen(const cm::LocalPort& next) override;
  [[nodiscard]] Result<cm::Path> find_path(wire::Address& peer) const override;
  Result<uint16_t> choose_port(const cm::Path& path) override;
  void on_resolved(const cm::Path& path, uint32_t peer_scope) override;

  Result<> require_state(State state, std::string_view call) const;
  void announce(Connection& connection);
  Result<Qp*> qp_for(const rdmapmd_cm_param& param) const;
  Result<MpaFrame> reply_with(std::span<const uint8_t> private_data) const;
  void raise(rdma_cm_event_type type, int status = 0, bool with_terms = false);

  Group& group_;
  State state_ = State::idle;
  Connection* connection_ = nullptr;
  std::list<Server> servers_;
  List<Connection> unannounced_;
  UseCount unannounced_count_;
};

}  // namespace rdmapmd::cxgb4
