#pragma once

#include "cm/agent.h"
#include "support/rollback.h"

namespace rdmapmd::cm {

// A listener, or one end of a connection or of a UD lookup.
class Endpoint final : public Cm {
 public:
  Endpoint(Agent& agent, void* own_context, rdma_port_space port_space);
  ~Endpoint() override;

  // endpoint.cpp: the application's calls
  Result<> set_reuse_address(bool on) override;
  Result<> set_af_only(bool on) override;
  Result<> bind(const sockaddr& address) override;
  Result<> listen(uint32_t backlog) override;
  Result<> resolve(const sockaddr& peer) override;
  Result<> follow(const ibv_path_record& path) override;
  Result<> connect(const rdmapmd_cm_param& param) override;
  Result<> accept(const rdmapmd_cm_param& param) override;
  Result<> reject(uint16_t reason, std::span<const uint8_t> private_data) override;
  Result<> hand_over(Group& target) override;
  Result<> establish() override;
  Result<> notify_established() override;
  Result<> disconnect() override;
  Result<int> qp_attributes(ibv_qp_attr& attributes) const override;
  [[nodiscard]] rdma_addr addresses() const override;

  // endpoint_input.cpp: the peer's messages, and their absence
  [[nodiscard]] std::optional<Reason> objection_to(const Mad& request, const Address& from) const;
  [[nodiscard]] bool backlog_is_full() const;
  void spawn(const Mad& request, const Address& from);
  [[nodiscard]] bool talks_to(const Mad& mad, const Address& from) const;
  void on_message(const Mad& mad);
  void on_repeated_request();
  void on_timeout();
  void on_peer_gone();
  [[nodiscard]] uint32_t peer_nonce() const { return peer_nonce_; }

  [[nodiscard]] const Binding& binding() const { return port_.binding(); }

 private:
  enum class State : uint8_t {
    idle,
    listening,
    resolved,
    asking,
    asked,
    replied,
    answered,
    established,
    leaving,
    time_wait,
    closed
  };

  [[nodiscard]] Result<> require_state(State state, std::string_view call) const;
  [[nodiscard]] uint64_t service_at(uint16_t port) const { return uint64_t{port_space_} << 16 | port; }
  [[nodiscard]] Ids ids() const { return {id_, peer_id_}; }
  [[nodiscard]] uint64_t guid() const { return be64toh(group.device.info.attr.node_guid); }
  [[nodiscard]] Letter letter(const Mad& mad) const {
    return {mad, path_.peer(), {peer_id_, service_at(peer_.port), peer_.ip, peer_scope_}};
  }
  [[nodiscard]] Mad with_ece(Mad mad) const {
    mad.modifier = ece.options;
    return mad;
  }
  [[nodiscard]] Request make_request(const rdmapmd_cm_param& param) const;
  void take_port(LocalPort next);
  [[nodiscard]] Result<Path> path_to_self(bool v4) const;
  void set_path(const Path& path);
  Result<> raise_qp(Qp* subject, ibv_qp_state last);
  // Of what is agreed so far, for a call that may yet fail.
  [[nodiscard]] auto keep_terms() {
    return Rollback([this, before = std::tuple(terms_, qp_type_, qp_number_, retries_)] {
      std::tie(terms_, qp_type_, qp_number_, retries_) = before;
    });
  }
  void fail_qp();
  void answer(const Mad& mad);
  void send_rejection(Reason reason, std::span<const uint8_t> private_data = {});
  void send_disconnect();
  void enter(State state);

  void announce(const Mad& request, const Address& from, uint16_t port);
  void take_request(const Request& request, rdmapmd_cm_event& event);
  void set_peer_id(uint32_t id);
  bool tries_smaller_mtu(const Mad& rejection);
  bool is_too_early(const Rejection& rejection);
  void on_reply(const Mad& mad);
  void on_lookup_reply(const LookupReply& reply);
  void on_rejection(int reason, std::span<const uint8_t> private_data = {});
  void on_established();
  void on_disconnected(int status = 0);
  [[nodiscard]] rdmapmd_cm_event event(rdma_cm_event_type type, int status = 0,
                                       std::span<const uint8_t> private_data = {});

  Agent& agent_;
  const rdma_port_space port_space_;
  ibv_qp_attr terms_;
  LocalPort port_;
  Ledger::Record& record_;  // after all that may throw
  const uint32_t id_ = record_.id;
  uint32_t peer_id_ = 0;
  uint64_t transaction_ = id_;
  State state_ = State::idle;
  bool was_too_early_ = false;
  std::optional<Entry<Endpoint>> among_listeners_, among_peers_of_slot_;
  uint32_t peer_nonce_ = 0;  // as Agent::sender_nonce
  std::optional<Use> half_open_;
  uint32_t backlog_ = 0;
  uint8_t retries_ = Agent::kMaxRetries;
  SocketAddress local_, peer_;
  uint32_t peer_scope_ = 0;  // by Network::scope_of()
  Path path_;
  ibv_qp_type qp_type_;
  uint32_t qp_number_ = 0;
  std::unique_ptr<const Mad> request_;  // that made it
  std::optional<Mad> last_answer_;      // for a peer that asks again
};

}  // namespace rdmapmd::cm
