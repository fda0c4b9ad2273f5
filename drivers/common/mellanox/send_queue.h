#pragma once

#include "common/mellanox/group.h"
#include "common/mellanox/memory.h"
#include "common/mellanox/requests.h"

namespace rdmapmd::mellanox {

// Checks verbs' requests. A family turns them into the card's.
class SendQueue : public ListNode<SendQueue> {
 public:
  // How much inline data an entry of `size` bytes holds.
  static uint32_t inline_room(const Capabilities& card, ibv_qp_type type, uint32_t size);
  // Writes the real sizes back.
  static Shape grant(const Group& group, rdmapmd_qp_init& init);

  virtual ~SendQueue() = default;

  Posted post(std::span<const ibv_send_wr> requests, bool all_or_none);
  // One doorbell for all that is posted. A QP that is not yet ready to send gets it later.
  void ring() {
    unlink();
    if (qp_.state() >= QpState::rts) [[likely]]
      ring_doorbell();
  }
  // Gives `wc` its id. False if the request is not outstanding.
  bool complete(uint32_t index, ibv_wc& wc) {
    const uint64_t id = ids_[ring_.slot(index)];
    if (!ring_.complete(index)) return false;
    wc.wr_id = id;
    return true;
  }
  [[nodiscard]] bool is_empty() const { return ring_.head == ring_.tail; }

  // A datagram whose next hop is being looked for is kept from the card, and holds up those after it.
  [[nodiscard]] bool holds_datagrams() const { return held_ != 0; }
  virtual void release_datagrams(bool /*even_without_address*/) {}
  // After a reset.
  virtual void clear() { unlink(); }

 protected:
  SendQueue(Group& group, QueuePair& qp, const rdmapmd_qp_init& init);

  // One that has been checked.
  virtual void write(const ibv_send_wr& wr) = 0;
  // Those of a connection that are usual, for as long as they last. Returns how many.
  virtual size_t write_usual(std::span<const ibv_send_wr> requests) = 0;
  virtual void ring_doorbell() = 0;

  // A send or a write of one part. It is valid if it is no longer than `most`.
  static bool is_usual(const ibv_send_wr& wr) {
    static_assert((kSends | kWrites) == 0xf && IBV_WR_SEND == 2);
    return static_cast<uint32_t>(wr.opcode) <= IBV_WR_SEND_WITH_IMM && wr.num_sge == 1;
  }
  [[nodiscard]] uint32_t most(bool inlined) const { return inlined ? max_inline_ : max_length_; }

  Group& group_;
  QueuePair& qp_;
  SendRing& ring_;
  const bool datagrams_;
  const unsigned forced_flags_;
  uint32_t held_ = 0;
  std::vector<uint64_t> ids_;

 private:
  [[nodiscard]] int check(const ibv_send_wr& wr) const;
  [[nodiscard]] int check_unusual(const ibv_send_wr& wr, uint64_t length) const;

  const rdmapmd_pd* pd_;
  // By bit of the opcode.
  uint32_t known_, offered_, unusual_;
  uint32_t max_sge_, max_length_, max_inline_;
};

}  // namespace rdmapmd::mellanox
