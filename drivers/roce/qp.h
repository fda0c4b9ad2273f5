#pragma once

#include <optional>

#include "roce/group.h"

namespace rdmapmd::roce {

class Qp final : public rdmapmd::Qp, transport::Listener {
 public:
  // Rounds the sizes in `init` up to those that a QP really has.
  static void round_up_caps(rdmapmd_qp_init& init);

  Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> requests, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> requests) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  [[nodiscard]] std::optional<uint32_t> paced_rate() const override;
  Result<> attach(const ibv_gid& gid) override { return group_.join(wire::Address::of(gid), *this); }
  void detach(const ibv_gid& gid) override { group_.leave(wire::Address::of(gid), *this); }

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] bool is_ud() const { return type == IBV_QPT_UD; }
  void prefetch() const override {
    transport_.prefetch();
    __builtin_prefetch(&path_);
  }
  void prefetch_next_request() const override { transport_.prefetch_next_request(); }
  void on_packet(const wire::Packet& packet, Time now) { transport_.on_packet(packet, now); }

 private:
  void on_event(ibv_event_type event) override { events.raise(event); }
  Result<> connect(const ibv_qp_attr& next);
  void disconnect();

  std::unique_ptr<transport::ReceiveQueue> own_rq_;
  Group& group_;
  // With many QPs each cache line that a message touches is a miss.
  alignas(kCacheLine) transport::QueuePair transport_;
  alignas(kCacheLine) Path path_{transport_};
};

template <class IsFromPeer>
void Group::deliver(const wire::Packet& packet, Time now, IsFromPeer is_from_peer) {
  if (packet.traits.has_xrceth) {
    XrcTargets::Shard* part = targets.find(packet.bth().destination_qp());
    if (part == nullptr) return drop(packet, LinkStat::rx_drop_unknown_qp);
    if (!is_from_peer(part->path)) return drop(packet, LinkStat::rx_drop_wrong_peer);
    return part->target.on_packet(packet, now);
  }
  Qp* qp = qps[packet.bth().destination_qp()];
  if (qp == nullptr) [[unlikely]]
    return deliver_without_qp(packet);
  if (!is_from_peer(qp->path()) && !qp->is_ud()) [[unlikely]]
    return drop(packet, LinkStat::rx_drop_wrong_peer);
  qp->on_packet(packet, now);
}

}  // namespace rdmapmd::roce
