#pragma once

#include "cm/id_table.h"

namespace rdmapmd::cm {

// The InfiniBand communication manager (CM) of one poll group, which is what cm.c is in Linux. It dispatches
// each received MAD to its endpoint, and retransmits the MADs that get no response. When memory runs out it
// drops a MAD, as a network might.
class Agent : NonMovable {
 public:
  // The same values as Linux's CMA_MAX_CM_RETRIES and CMA_CM_RESPONSE_TIMEOUT.
  static constexpr uint8_t kMaxRetries = 15;
  static constexpr uint8_t kResponseTimeout = 20;  // 4.3 s

  Agent(Group& owner, IdTable::Prefix id_prefix, const Routing& routes, PortSpace& ports, MadTransport& mads)
      : group(owner), routing(routes), port_space(ports), transport(mads), ids_(id_prefix) {}

  // When run_timers() must next be called.
  [[nodiscard]] Time deadline() const { return ids_.deadline(); }

  Made<Cm> create(const rdmapmd_cm_init& init);
  // Handles a MAD that QP1 received. `from` is the sender's GID, or on InfiniBand its LidAddress.
  void on_message(const Mad& mad, const Address& from);
  void run_timers(Time now);
  // The poll group that sent MADs under this nonce has gone. This ends the connections to it,
  // for which a kernel CM would have sent DREQs or REJs.
  void on_sender_gone(uint32_t nonce);

  Group& group;
  const Routing& routing;
  PortSpace& port_space;
  MadTransport& transport;
  // Identifies a poll group in shared memory. A link that knows the sender's nonce sets this before it calls
  // on_message().
  uint32_t sender_nonce = 0;

 private:
  friend class Endpoint;
  using Record = IdTable::Record;

  void drop(CmDrop cause) { group.device.count_drop(cause); }

  // The endpoints of this group that are bound to one service ID.
  struct Port {
    Time bound_at{};  // when the latest of them was bound
    uint32_t endpoints = 0;
    List<ListItem<Endpoint>> listeners;
  };

  void send(const OutgoingMad& outgoing);
  // Sends a MAD now, and again with exponential back-off until the record's timer is restarted.
  void send_with_retries(Record& record, const OutgoingMad& outgoing, uint8_t retries);
  // Also cancels the record's retransmission.
  void start_timer(Record& record, Time deadline);
  // Retires a record that has no endpoint and nothing to retransmit. A passive one stays for a while, so that
  // a duplicate REQ is recognised.
  void linger(Record& record);
  static void warn_of_silence(const Record& record);
  bool recipient_is_paused(Record& record);
  // Passes a MAD to the group that its connection request was handed over to.
  void forward(const IdTable::NewOwner& new_owner, const Mad& mad, const Address& from);
  void dispatch(const Mad& mad, const Address& from);
  // Handles a REQ or SIDR_REQ that is not a duplicate.
  void on_request(const Mad& mad, const Address& from);
  void refuse(const Mad& request, const Address& from, RejReason reason);
  // Handles any other MAD that matches no endpoint.
  void on_unmatched(const Mad& mad, const Address& from);
  // Answers `mad` with a REJ, or with a failing SIDR_REP, without making an endpoint.
  void send_stateless_rej(const Mad& mad, const Address& from, RejReason reason);

  IdTable ids_;
  std::map<uint64_t, Port> ports_;                           // by service ID
  std::array<List<ListItem<Endpoint>>, 128> by_peer_nonce_;  // hashed, for on_sender_gone()
  UseCount half_open_;                                       // passive endpoints in REQ_RCVD or REP_SENT
};

}  // namespace rdmapmd::cm
