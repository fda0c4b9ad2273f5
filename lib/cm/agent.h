#pragma once

#include "cm/id_table.h"

namespace rdmapmd::cm {

// One poll group's connection management: it finds each message's endpoint, and repeats what is not answered.
// Short of memory it loses messages, as a network does.
class Agent : NonMovable {
 public:
  static constexpr uint8_t kMaxRetries = 15;
  static constexpr uint8_t kResponseTimeout = 20;  // 4.3 s

  Agent(Group& owner, uint32_t slot, const Routing& routes, PortSpace& ports, MadTransport& mads)
      : group(owner), routing(routes), port_space(ports), transport(mads), ids_(slot) {}

  [[nodiscard]] Time deadline() const { return ids_.deadline(); }

  Made<Cm> create(const rdmapmd_cm_init& init);
  void on_message(const Mad& mad, const Address& from);
  void run_timers(Time now);
  // The slot's owner with this nonce is dead. A kernel would have said goodbye for its ids.
  void on_slot_gone(uint32_t slot, uint32_t nonce);

  Group& group;
  const Routing& routing;
  PortSpace& port_space;
  MadTransport& transport;
  // Tells the successive owners of a slot apart. A link that knows it sets it before on_message().
  uint32_t sender_nonce = 0;

 private:
  friend class Endpoint;
  using Record = IdTable::Record;

  struct Port {
    Time bound_at{};  // by its latest endpoint
    uint32_t endpoints = 0;
    List<ListItem<Endpoint>> listeners;
  };

  void send(const OutgoingMad& letter);
  void send_until_answered(Record& record, const OutgoingMad& letter, uint8_t retries);
  void start_timer(Record& record, Time deadline);
  // Once its endpoint has gone and nothing is repeated any more.
  void let_fade(Record& record);
  bool recipient_is_paused(Record& record);
  void pass_on(const IdTable::NewOwner& new_owner, const Mad& mad, const Address& from);
  void dispatch(const Mad& mad, const Address& from);
  void on_request(const Mad& mad, const Address& from);
  void on_stray(const Mad& mad, const Address& from);
  void refuse(const Mad& mad, const Address& from, RejReason reason);

  IdTable ids_;
  std::map<uint64_t, Port> ports_;  // by service
  std::array<List<ListItem<Endpoint>>, 1U << (32 - IdTable::kSlotShift)> by_peer_slot_;
  UseCount half_open_;
};

}  // namespace rdmapmd::cm
