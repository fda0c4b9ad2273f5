#pragma once

#include "common/qp1.h"
#include "roce/group_context.h"
#include "roce/link.h"

namespace rdmapmd::roce {

// Returns the MAD that a packet carries, or null unless it is an intact UD packet with the GSI Q_Key.
const cm::Mad* mad_in(const wire::Packet& packet);

// A poll group's QP1, the GSI QP. It holds the group's CM agent, and turns the agent's MADs into UD packets.
class GsiQp final : Qp1::Driver {
 public:
  GsiQp(rdmapmd::Group& group, GroupContext& context, Link& link);

  cm::Agent& agent() { return qp1_.agent; }
  [[nodiscard]] bool has_output() const { return qp1_.has_output(); }
  void fill(transport::Batch& batch, Time now);

 private:
  // A MAD waits at most this long for its next hop to resolve, or for room in a shared-memory ring.
  static constexpr Time kMaxBlocked = std::chrono::milliseconds(250);

  bool address(Qp1::TxMad& mad, const cm::Recipient& recipient) override;
  void on_queued() override;
  void count_drop(Qp1::Drop cause, const wire::Address& gid) override;
  bool is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) override;

  rdmapmd::Group& group_;
  GroupContext& context_;
  Router& router_;
  wire::Psn psn_;
  wire::Address last_unresolved_{};                            // keeps each retry from being logged
  std::array<cm::Mad, transport::Batch::kCapacity> payloads_;  // the last batch points into these
  Qp1 qp1_;
};

}  // namespace rdmapmd::roce
