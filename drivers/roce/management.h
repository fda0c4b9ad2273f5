#pragma once

#include "roce/link.h"

namespace rdmapmd::roce {

class Group;

// A poll group's QP 1, which carries connection management.
class Management final : cm::Network {
 public:
  Management(Group& group, uint32_t slot);

  [[nodiscard]] bool has_output() const { return !outbox_.empty(); }
  // Null unless the packet is a management datagram.
  static const cm::Mad* mad_in(const wire::Packet& packet);
  void fill(transport::Batch& batch, Time now);

  cm::Agent agent;

 private:
  struct Letter {
    cm::Mad mad;
    transport::Destination destination;
    uint32_t qp;
    Time expiry;
  };

  [[nodiscard]] Time now() const override;
  [[nodiscard]] ibv_mtu mtu() const override;
  [[nodiscard]] bool owns(const wire::Address& ip) const override;
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override;
  [[nodiscard]] Result<uint32_t> scope_of(const cm::SocketAddress& address) const override;
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override;
  bool is_paused(const cm::Recipient& recipient, uint64_t& mark) override;
  void send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient recipient) override;

  Group& group_;
  wire::Psn psn_;
  std::vector<Letter> outbox_;
  size_t waiting_ = 0;  // at its front, and not tried before the next time
  Time next_retry_{};
  std::array<cm::Mad, transport::Batch::kCapacity> leaving_;
};

}  // namespace rdmapmd::roce
