#pragma once

#include <optional>

#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/path.h"

namespace rdmapmd::roce {

class Group;

// An RC, UC, UD or XRC initiator QP: the transport's QueuePair, and the path to its peer.
class Qp final : public rdmapmd::Qp, transport::Listener {
 public:
  // Rounds the capabilities in `init` up to those that the QP will really have.
  static void round_up_caps(rdmapmd_qp_init& init);

  Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);
  ~Qp() override;

  Posted post_send(std::span<const ibv_send_wr> wrs, unsigned flags) override;
  Posted post_receive(std::span<const ibv_recv_wr> wrs) override;
  Result<> modify(const ibv_qp_attr& next, int mask) override;
  Result<> refresh(ibv_qp_attr& current) override;
  [[nodiscard]] std::optional<uint32_t> paced_rate() const override;
  Result<> attach(const ibv_gid& gid) override;
  void detach(const ibv_gid& gid) override;

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] bool is_ud() const { return type == IBV_QPT_UD; }
  void prefetch() const override {
    transport_.prefetch();
    prefetch_for_reading(&path_);
  }
  void prefetch_next_wqe() const override { transport_.prefetch_next_wqe(); }
  void on_packet(const wire::Packet& packet, Time now) { transport_.on_packet(packet, now); }
  const wire::Bth* const* on_run(const wire::Run& run, const wire::Bth* const* from) {
    return transport_.on_run(run, from);
  }
  bool on_middle(const wire::Packet& packet, Time now) { return transport_.on_middle(packet, now); }

 private:
  [[nodiscard]] Group& own_group() const;
  Posted post_rest(std::span<const ibv_send_wr> wrs, size_t posted, unsigned flags);
  void on_event(ibv_event_type event) override { events.raise(event); }
  void on_qp_failure(const transport::QpFailure& failure) override;
  void on_error_state() override;
  Result<> connect(const ibv_qp_attr& next);
  void disconnect();

  std::unique_ptr<transport::ReceiveQueue> own_rq_;
  // These are aligned to touch few cache lines, because with many QPs each line costs a miss per message.
  alignas(kCacheLine) transport::QueuePair transport_;
  alignas(kCacheLine) Path path_{transport_};
};

}  // namespace rdmapmd::roce
