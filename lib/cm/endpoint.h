#pragma once

#include "cm/agent.h"
#include "cm/ip_endpoint.h"
#include "support/rollback.h"

namespace rdmapmd::cm {

// A listener, one end of a connection, or one end of a SIDR exchange, by which a UD QP learns its peer's QPN
// and Q_Key. It combines Linux's rdma_cm_id and ib_cm_id.
class Endpoint final : public IpEndpoint {
 public:
  Endpoint(Agent& agent, void* own_context, rdma_port_space port_space);
  ~Endpoint() override;

  // endpoint.cpp: the application's calls
  Result<> set_path_record(const ibv_path_record& path) override;
  Result<> connect(const rdmapmd_cm_param& param) override;
  Result<> accept(const rdmapmd_cm_param& param) override;
  Result<> reject(uint16_t reason, std::span<const uint8_t> private_data) override;
  Result<> hand_over(Group& target) override;
  Result<> establish() override;
  Result<> notify_established() override;
  Result<> disconnect() override;
  Result<int> qp_attributes(ibv_qp_attr& attributes) const override;
  [[nodiscard]] rdma_addr addresses() const override;

  // endpoint_input.cpp: received MADs and timeouts

  // These three are called on a listener. check_request() returns the reason to reject a REQ or SIDR_REQ, if
  // any.
  [[nodiscard]] std::optional<RejReason> check_request(const Mad& request, const Address& from) const;
  [[nodiscard]] bool backlog_is_full() const;
  void create_child(const Mad& request, const Address& from);
  // Whether the MAD's source, kind and communication ID fit this endpoint.
  [[nodiscard]] bool is_from_peer(const Mad& mad, const Address& from) const;
  void on_message(const Mad& mad);
  void on_duplicate_request();
  void on_timeout();
  // The peer's process has died. Only shared memory can tell.
  void on_peer_gone();
  void on_keepalive_failure() override;
  [[nodiscard]] uint32_t peer_nonce() const { return peer_nonce_; }

 private:
  // The CM's states, named after Linux's enum ib_cm_state. Code compares them, so their order matters.
  //   - There are no MRA_* states: sending or receiving an MRA leaves the state as it is.
  //   - There is no DREQ_RCVD, because a DREQ gets its DREP at once.
  //   - SIDR_REQ_SENT and SIDR_REQ_RCVD are req_sent and req_rcvd with a UD QP type.
  enum class State : uint8_t {
    idle,
    listening,
    resolved,  // IDLE, after the RDMA CM has resolved the address and route
    req_sent,
    req_rcvd,
    rep_sent,
    rep_rcvd,
    established,
    dreq_sent,
    timewait,
    closed  // Linux returns to IDLE, but an endpoint is never used again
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
  [[nodiscard]] uint64_t service_id_of(uint16_t port) const { return uint64_t{port_space_} << 16 | port; }
  [[nodiscard]] CommIds ids() const { return {local_id_, remote_id_}; }
  [[nodiscard]] uint64_t guid() const { return be64toh(group.device.info.attr.node_guid); }
  // Addresses a MAD to the peer.
  [[nodiscard]] OutgoingMad to_peer(const Mad& mad) const {
    return {mad, path_.peer(), {remote_id_, service_id_of(peer_.port), peer_.ip, peer_scope_}};
  }
  // Adds the options of enhanced connection establishment (ECE) to a REQ or REP.
  [[nodiscard]] Mad with_ece(Mad mad) const {
    mad.attr_mod = ece.options;
    return mad;
  }
  [[nodiscard]] Req make_req(const rdmapmd_cm_param& param) const;
  Agent::Port& use_port(const LocalPort& next);
  void set_path(const Path& path);
  // Moves a QP through INIT and RTR, as far as `last`. A null QP is one that the application moves itself.
  Result<> bring_up_qp(Qp* target_qp, ibv_qp_state last);
  // Returns a guard that restores the negotiated parameters, unless it is cancelled.
  [[nodiscard]] auto save_qp_parameters() {
    return Rollback([this, before = std::tuple(qp_attr_, qp_type_, local_qpn_, max_cm_retries_)] {
      std::tie(qp_attr_, qp_type_, local_qpn_, max_cm_retries_) = before;
    });
  }
  void move_qp_to_error();
  // Sends a MAD once, and keeps it to answer the peer's duplicates.
  void send_response(const Mad& mad);
  // For UD this sends a SIDR_REP with the status `reject`.
  void send_rej(RejReason reason, std::span<const uint8_t> private_data = {});
  void send_dreq();
  // Also cancels any retransmission.
  void enter(State state);

  void raise_connect_request(const Mad& request, const Address& from, uint16_t port);
  void apply_req(const Req& req, rdmapmd_cm_event& event);
  void set_remote_id(uint32_t id);
  void set_peer_nonce(uint32_t nonce);
  bool retry_with_smaller_mtu(const Mad& rej);
  bool ignore_early_rej(const Rej& rej);
  void on_rep(const Mad& mad);
  void on_sidr_rep(const SidrRep& sidr_rep);
  void on_rej(int reason, std::span<const uint8_t> private_data = {});
  void on_established();
  void on_disconnected(int status = 0);
  [[nodiscard]] rdmapmd_cm_event event(rdma_cm_event_type type, int status = 0,
                                       std::span<const uint8_t> private_data = {});

  Agent& agent_;
  const rdma_port_space port_space_;
  ibv_qp_attr qp_attr_;                   // as negotiated so far
  IdTable::Record& record_;               // initialised after every member that may throw
  const uint32_t local_id_ = record_.id;  // the local communication ID
  uint32_t remote_id_ = 0;                // 0 until the peer's REQ or REP arrives
  uint64_t transaction_id_ = local_id_;
  State state_ = State::idle;
  bool ignored_early_rej_ = false;
  std::optional<ListItem<Endpoint>> listener_link_, peer_nonce_link_;  // in the agent's lists
  uint32_t peer_nonce_ = 0;                                            // see Agent::sender_nonce
  std::optional<Use> half_open_;
  uint8_t max_cm_retries_ = Agent::kMaxRetries;
  uint32_t peer_scope_ = 0;  // from PortSpace::scope_of()
  Path path_;
  ibv_qp_type qp_type_;
  uint32_t local_qpn_ = 0;
  std::unique_ptr<const Mad> request_;  // the REQ or SIDR_REQ that made a passive endpoint
  std::optional<Mad> last_response_;    // sent again when a duplicate arrives
};

}  // namespace rdmapmd::cm
