#pragma once

#include "common/qp1.h"
#include "roce/link.h"

namespace rdmapmd::roce {

class Group;

// The MAD that a packet carries, or null.
const cm::Mad* mad_in(const wire::Packet& packet);

// Turns the MADs that a poll group's QP1 has queued into UD packets.
class MadSender final : public Qp1::Driver {
 public:
  // How long a MAD waits for its next hop, or for room in its ring.
  static constexpr Time kMaxBlocked = std::chrono::milliseconds(250);

  explicit MadSender(Group& group) : group_(group) {}

  void fill(transport::Batch& batch, Time now);

 private:
  bool address(Qp1::TxMad& mad, const cm::Recipient& recipient) override;
  void on_queued() override;
  void count_drop(Qp1::Drop cause) override;
  bool is_paused(const cm::Recipient& recipient, uint64_t& mark) override;

  Group& group_;
  wire::Psn psn_;
  std::array<cm::Mad, transport::Batch::kCapacity> payloads_;  // of the batch that was filled last
};

}  // namespace rdmapmd::roce
