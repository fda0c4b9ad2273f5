#include "roce/share/join.h"

#include <rte_memory.h>

#include "roce/frame_link.h"
#include "roce/share/shared_config.h"
#include "roce/shm/channels.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

constexpr uint32_t kOwnerSlot = 0;

// It makes and checks whole frames, so that the owner has only to copy them.
class JoinedLink final : public FrameLink {
 public:
  JoinedLink(const FrameMedium& medium, Group& group, Directory::Slot slot)
      : FrameLink(medium, group),
        channels_(medium.directory, std::move(slot), Ring::kFrameRingSize),
        services_(medium.directory, group.slot) {
    channels_.open(kOwnerSlot);
    if (!out_) throw Failure(ENETDOWN, "the owner of the port has gone: open the device again");
  }

  void poll(Time now) override {
    const auto read = [&](RxChannel& channel, uint32_t limit) {
      const bool valid = channel.read_frames(limit, [&](std::span<const uint8_t> frame) {
        receive({copy_.data(), std::ranges::copy(frame, copy_.data()).out}, now);
        return true;
      });
      if (!valid) stats_.add(LinkStat::rx_drop_broken_ring);
      return valid;
    };
    channels_.poll(now, read, [](SlotOwner) {});
    if (next_hops_.table.deadline() <= now) next_hops_.table.run_timers(now);
  }

  bool can_send(Time now) override {
    if (channels_.inherited()) return false;
    full_since_ = !out_ || out_->has_room(kBatchRoom) ? transport::kNever : std::min(full_since_, now);
    return full_since_ == transport::kNever || now - full_since_ > kStallLimit;
  }

  void send(std::span<const wire::TxPacket> packets, Time /*now*/) override {
    for (const wire::TxPacket& packet : packets) {
      const size_t size = wire::frame_size(packet);
      const bool has_route = out_ && route_of(packet).egress != Egress::drop;
      uint8_t* const frame = has_route ? out_->add_frame(size) : nullptr;
      if (frame == nullptr) {
        stats_.add(has_route ? LinkStat::tx_drop_port_stalled : LinkStat::tx_drop_no_neighbour);
        continue;
      }
      wire::write_frames({&packet, 1}, &frame, icrc_);
      capture({frame, size});
      stats_.add(LinkStat::tx_frames);
      stats_.add(LinkStat::tx_bytes, size);
    }
    if (out_) out_->publish();
  }

  Wait prepare_wait(Time now) override {
    Wait wait = channels_.prepare_wait();
    if (!can_send(now)) wait.timeout = std::min(wait.timeout, kFullRingInterval);
    wait.timeout = std::clamp<Time>(next_hops_.table.deadline() - now, 0ns, wait.timeout);
    return wait;
  }

  void wake() override { channels_.wake(); }

  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override {
    return services_.claim(binding, old);
  }

 private:
  bool send_probe(const wire::ControlFrame& question, Time /*now*/) override {
    if (!out_ || channels_.inherited()) return true;
    uint8_t* frame = out_->add_frame(question.size);
    if (frame == nullptr) return false;
    std::copy_n(question.bytes.begin(), question.size, frame);
    capture({frame, question.size});
    stats_.add(LinkStat::tx_arp);
    out_->publish();
    return true;
  }

  void receive(std::span<const uint8_t> frame, Time now) {
    capture(frame);
    wire::Packet packet;
    if (const auto kind = wire::parse_frame(frame, self_, icrc_, packet); kind != wire::FrameKind::roce) {
      if (on_other(kind, packet, frame, now)) stats_.add(LinkStat::rx_arp);
      return;
    }
    stats_.add(LinkStat::rx_frames);
    stats_.add(LinkStat::rx_bytes, frame.size());
    if (QpTable::slot_for(packet) == group_.slot || packet.bth().destination_qp() == wire::kGsiQp)
      deliver_here(packet, now);
    else if (notifies_target(packet))
      notify_target(packet, now);
    else
      group_.drop(packet, LinkStat::rx_drop_unknown_qp);
  }

  void capture(std::span<const uint8_t> frame) const {
    if (group_.tap.show != nullptr) group_.tap.show(group_.tap.context, frame.data(), frame.size());
  }

  const wire::IcrcKernel& icrc_ = wire::icrc_kernels().front();
  Channels channels_;
  std::optional<TxChannel>& out_ = channels_.to(kOwnerSlot);
  SharedPortSpace services_;
  Time full_since_ = transport::kNever;
  alignas(kCacheLine) std::array<uint8_t, Ring::kMaxFrame> copy_{};
};

class JoinedMedium final : public FrameMedium {
 public:
  JoinedMedium(const std::string& name, std::unique_ptr<Segment> segment, const Addressing& entry,
              ibv_mtu path_mtu)
      : FrameMedium({"roce", segment->as<SharedConfig>().local_addresses, entry.gids(), path_mtu, SOCKET_ID_ANY,
                     config::kMaxGroups,
                     config::kMaxGroups - std::min(segment->as<SharedConfig>().owner_slots, config::kMaxGroups),
                     Clock::of_system(), false, true, segment->as<SharedConfig>().marking},
                    SharedConfig::device_name(name, segment->id), entry),
        segment_(std::move(segment)) {}

  std::pmr::memory_resource& memory() override { return *std::pmr::get_default_resource(); }
  [[nodiscard]] bool up() const override {
    return segment_->as<SharedConfig>().up != 0 && !removed() && directory.is_claimed(SharedConfig::kOwner);
  }
  [[nodiscard]] const std::atomic<bool>& removed() const override { return segment_->as<SharedConfig>().removed; }
  [[nodiscard]] uint64_t missed() const override { return 0; }

  Made<rdmapmd::Group> create_group(Device& device) override {
    auto slot = directory.claim_slot();
    RDMAPMD_TRY(slot);
    ++segment_->as<SharedConfig>().slot_claims[slot->number];
    return std::make_unique<Group>(device, slot->number, [&](Group& group) {
      return std::make_unique<JoinedLink>(*this, group, std::move(*slot));
    });
  }

 private:
  const std::unique_ptr<Segment> segment_;
};

}  // namespace

Made<rdmapmd::Device> join_port(const std::string& name) {
  auto segment = Segment::find(sizeof(SharedConfig), [&](int id) {
    return Directory(SharedConfig::device_name(name, id)).is_claimed(SharedConfig::kOwner);
  });
  if (!segment)
    return fail(ENODEV, "no process of this user shares a port as {:?}: open one with share=", name);
  Addressing addressing;
  for (const SharedConfig::GidEntry entry : segment->as<SharedConfig>().gids) {
    if (!entry.address.is_unicast() || entry.prefix > 128) break;
    addressing.subnets.push_back(
        {entry.address, entry.prefix, entry.gateway.is_any() ? std::nullopt : std::optional(entry.gateway)});
  }
  const uint32_t path_mtu = segment->as<SharedConfig>().path_mtu;
  if (addressing.subnets.empty() || path_mtu < IBV_MTU_256 || path_mtu > IBV_MTU_4096)
    return fail(EPROTO, "the owner of {:?} describes its port wrongly", name);
  return std::make_unique<Device>(
      std::make_unique<JoinedMedium>(name, std::move(segment), addressing, static_cast<ibv_mtu>(path_mtu)));
}

}  // namespace rdmapmd::roce
