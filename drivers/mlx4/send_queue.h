#pragma once

#include "mlx4/base/queue_pair.h"
#include "mlx4/group.h"
#include "mlx4/memory.h"

namespace rdmapmd::mlx4 {

// Turns verbs' requests into the card's.
class SendQueue : public Link<SendQueue> {
 public:
  // How much inline data an entry of `size` bytes holds.
  static uint32_t inline_room(ibv_qp_type type, uint32_t size);
  // Writes the real sizes back.
  static Shape grant(const Group& group, rdmapmd_qp_init& init);

  SendQueue(Group& group, QueuePair& qp, const rdmapmd_qp_init& init);

  Posted post(std::span<const ibv_send_wr> requests, bool all_or_none);
  // One doorbell for all that is posted. A QP that is not yet ready to send gets it later.
  void ring();
  uint64_t complete(uint16_t index) { return ids_[ring_.complete(index)]; }
  [[nodiscard]] bool is_empty() const { return ring_.head == ring_.tail; }

  // A datagram whose next hop is being looked for is kept from the card, and holds up those after it.
  [[nodiscard]] bool holds_datagrams() const { return held_ != 0; }
  void release_datagrams(bool even_without_address);
  // After a reset.
  void clear();

 private:
  struct Held {
    NeighbourRef next_hop;
    SendOpcode opcode;
  };

  [[nodiscard]] int check(const ibv_send_wr& wr) const;
  [[nodiscard]] int check_unusual(const ibv_send_wr& wr, uint64_t length) const;
  void write(const ibv_send_wr& wr);
  template <bool kXrc>
  size_t write_usual(std::span<const ibv_send_wr> requests);
  bool write_address(const ibv_send_wr& wr, DatagramSegment& segment, SendOpcode opcode);

  Group& group_;
  QueuePair& qp_;
  SendRing& ring_;
  const rdmapmd_pd* pd_;
  bool datagrams_, xrc_;
  unsigned forced_flags_;
  // By bit of the opcode.
  uint32_t known_, offered_, unusual_;
  uint32_t max_sge_, max_length_, max_inline_;
  uint32_t rung_ = 0, held_ = 0;
  std::vector<uint64_t> ids_;
  std::vector<Held> holds_;  // by slot
};

}  // namespace rdmapmd::mlx4
