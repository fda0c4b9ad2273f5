#pragma once

#include "cm/agent.h"
#include "cm/ip_endpoint.h"
#include "support/rollback.h"

namespace rdmapmd::cm {

// A listener, or one end of a connection or of a UD lookup.
class Endpoint final : public IpEndpoint {
 public:
  Endpoint(Agent& agent, void* own_context, rdma_port_space port_space);
  ~Endpoint() override;

  // endpoint.cpp: the application's calls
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
  [[nodiscard]] std::optional<RejReason> objection_to(const Mad& request, const Address& from) const;
  [[nodiscard]] bool backlog_is_full() const;
  void spawn(const Mad& request, const Address& from);
  [[nodiscard]] bool talks_to(const Mad& mad, const Address& from) const;
  void on_message(const Mad& mad);
  void on_repeated_request();
  void on_timeout();
  void on_peer_gone();
  [[nodiscard]] uint32_t peer_nonce() const { return peer_nonce_; }

 private:
  enum class State : uint8_t {
    idle,
    listening,
    resolved,
    req_sent,
    req_rcvd,
    rep_sent,
    rep_rcvd,
    established,
    dreq_sent,
    time_wait,
    closed
  };

  [[nodiscard]] bool is_idle() const override { return state_ == State::idle; }
  [[nodiscard]] bool is_listening() const override { return state_ == State::listening; }
  [[nodiscard]] std::string_view state_text() const override;
  void on_bind(const LocalPort& next, const Address& ip) override;
  void on_listen(const LocalPort& next) override;
  [[nodiscard]] Result<Path> find_path(Address& peer) const override;
  // A connection is known by its communication ids, so this port need not be unique.
  Result<uint16_t> choose_port(const Path& /*path*/) override { return random_port(); }
  void on_resolved(const Path& path, uint32_t peer_scope) override;

  [[nodiscard]] Result<> require_state(State state, std::string_view call) const;
  [[nodiscard]] uint64_t service_at(uint16_t port) const { return uint64_t{port_space_} << 16 | port; }
  [[nodiscard]] CommIds ids() const { return {id_, peer_id_}; }
  [[nodiscard]] uint64_t guid() const { return be64toh(group.device.info.attr.node_guid); }
  [[nodiscard]] OutgoingMad letter(const Mad& mad) const {
    return {mad, path_.peer(), {peer_id_, service_at(peer_.port), peer_.ip, peer_scope_}};
  }
  [[nodiscard]] Mad with_ece(Mad mad) const {
    mad.modifier = ece.options;
    return mad;
  }
  [[nodiscard]] Req make_request(const rdmapmd_cm_param& param) const;
  Agent::Port& use_port(const LocalPort& next);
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
  void send_rejection(RejReason reason, std::span<const uint8_t> private_data = {});
  void send_disconnect();
  void enter(State state);

  void announce(const Mad& request, const Address& from, uint16_t port);
  void take_request(const Req& request, rdmapmd_cm_event& event);
  void set_peer_id(uint32_t id);
  bool tries_smaller_mtu(const Mad& rejection);
  bool is_too_early(const Rej& rejection);
  void on_reply(const Mad& mad);
  void on_lookup_reply(const SidrRep& reply);
  void on_rejection(int reason, std::span<const uint8_t> private_data = {});
  void on_established();
  void on_disconnected(int status = 0);
  [[nodiscard]] rdmapmd_cm_event event(rdma_cm_event_type type, int status = 0,
                                       std::span<const uint8_t> private_data = {});

  Agent& agent_;
  const rdma_port_space port_space_;
  ibv_qp_attr terms_;
  IdTable::Record& record_;  // after all that may throw
  const uint32_t id_ = record_.id;
  uint32_t peer_id_ = 0;
  uint64_t transaction_ = id_;
  State state_ = State::idle;
  bool was_too_early_ = false;
  std::optional<ListItem<Endpoint>> among_listeners_, among_peers_of_slot_;
  uint32_t peer_nonce_ = 0;  // as Agent::sender_nonce
  std::optional<Use> half_open_;
  uint8_t retries_ = Agent::kMaxRetries;
  uint32_t peer_scope_ = 0;  // by PortSpace::scope_of()
  Path path_;
  ibv_qp_type qp_type_;
  uint32_t qp_number_ = 0;
  std::unique_ptr<const Mad> request_;  // that made it
  std::optional<Mad> last_answer_;      // for a peer that asks again
};

}  // namespace rdmapmd::cm
