// The protocol of an RC, UC or XRC QP: lib/transport, between the QP's rings.
#pragma once

#include "models/mellanox/port.h"
#include "models/mellanox/queues.h"
#include "transport/queue_pair.h"

namespace rdmapmd::model::mellanox {

class Qp;
struct Request;

class Connection final : public ListNode<Connection>, transport::XrcDomain {
 public:
  Connection(Qp& qp, uint32_t entries, size_t stride);

  // Follows the QP's state and context.
  void modify(bool tells_of_drain);
  void report(Block& context) const;
  void fail();
  void forget(const mellanox::Srq& srq);
  void post(const Request& request);
  void on_packet(const Arrival& arrival, const wire::Packet& packet);
  // Passes on what the transport has done.
  void settle(bool solicited = false);

 private:
  struct Events final : transport::Listener {
    void on_event(ibv_event_type event) override { seen.push_back(event); }
    std::vector<ibv_event_type> seen;
  };

  void raise(ibv_event_type event);
  std::optional<transport::XrcDomain::Srq> find(uint32_t number) override;
  [[nodiscard]] mellanox::Srq* srq_named(uint32_t number) const;
  transport::ReceiveQueue& receives_in(uint32_t pd);

  Qp& qp_;
  Path path_{};
  Events events_;
  transport::CompletionQueue sent_, received_;
  // By PD. They hold the receive in progress, and for the length of a packet the next one.
  std::map<uint32_t, transport::ReceiveQueue> receives_;
  transport::QueuePair transport_;
};

}  // namespace rdmapmd::model::mellanox
