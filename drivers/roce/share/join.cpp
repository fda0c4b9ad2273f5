#include "roce/share/join.h"

#include <rte_memory.h>

#include "roce/ethernet_router.h"
#include "roce/group.h"
#include "roce/share/channels.h"
#include "roce/share/shared_config.h"
#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

namespace {

using namespace std::chrono_literals;

constexpr uint32_t kOwnerSlot = 0;
constexpr uint32_t kMaxReadPackets = 512;  // about half of what the ring from the owner holds

// One poll group's link in a joined process: a pair of frame rings to the owner's lead group. It builds and
// checks whole Ethernet frames itself, so the owner only has to copy them.
class JoinedLink final : public Link {
 public:
  JoinedLink(const EthernetMedium& medium, GroupContext& context, Channels::Slot slot)
      : context_(context),
        stats_(context.stats.link),
        self_(medium.local_addresses),
        router_(medium, context,
                [this](const wire::ControlFrame& frame, Time) { return send_control(frame); }),
        channels_(medium.directory, std::move(slot)),
        port_space_(medium.directory, context.slot) {
    context.scheduler.limit_reads(kMaxReadPackets);
    channels_.open(kOwnerSlot);
    if (!out_) throw Failure(ENETDOWN, "the owner of the port has gone: open the device again");
  }

  Router& router() override { return router_; }
  cm::PortSpace& port_space() override { return port_space_; }

  void poll(Demux& demux, Time now) override {
    const auto read = [&](RxChannel& channel, uint32_t limit) {
      const bool valid = channel.read_frames(limit, [&](std::span<const uint8_t> frame) {
        receive(demux, {copy_.data(), std::ranges::copy(frame, copy_.data()).out}, now);
        return true;
      });
      if (!valid) stats_.add(LinkStat::rx_drop_broken_ring);
      return valid;
    };
    channels_.poll(now, read);
    router_.run_timers(now);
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
    wait.timeout = std::min(wait.timeout, transport::time_until(router_.deadline(), now));
    return wait;
  }

  void wake() override { channels_.wake(); }

 private:
  bool send_control(const wire::ControlFrame& control) {
    if (!out_ || channels_.inherited()) return true;
    uint8_t* frame = out_->add_frame(control.size);
    if (frame == nullptr) return false;
    std::copy_n(control.bytes.begin(), control.size, frame);
    capture({frame, control.size});
    stats_.add(LinkStat::tx_arp);
    out_->publish();
    return true;
  }

  // The owner replies to ARP requests and neighbour solicitations, so this link only learns from them.
  void receive(Demux& demux, std::span<const uint8_t> frame, Time now) {
    capture(frame);
    wire::Packet packet;
    const wire::FrameKind kind = wire::parse_frame(frame, self_, icrc_, packet);
    if (kind == wire::FrameKind::multicast) return demux.deliver_multicast(packet, now);
    if (kind != wire::FrameKind::roce)
      return stats_.add(router_.learn(kind, frame, now) ? LinkStat::rx_arp : drop_counter_for(kind, frame));
    stats_.add(LinkStat::rx_frames);
    stats_.add(LinkStat::rx_bytes, frame.size());
    if (QpTable::slot_for(packet) == context_.slot || packet.bth().destination_qp() == wire::kGsiQp)
      demux.deliver(packet, now);
    else if (Demux::is_xrc_target_cnp(packet))
      demux.deliver_xrc_target_cnp(packet, now);
    else
      demux.drop(packet, LinkStat::rx_drop_unknown_qp);
  }

  void capture(std::span<const uint8_t> frame) const {
    if (context_.tap.show != nullptr) context_.tap.show(context_.tap.context, frame.data(), frame.size());
  }

  const GroupContext& context_;
  Counters<LinkStat>& stats_;
  const wire::LocalAddresses self_;
  const wire::IcrcKernel& icrc_ = wire::icrc_kernels().front();
  EthernetRouter router_;
  Channels channels_;
  std::optional<TxChannel>& out_ = channels_.to(kOwnerSlot);
  SharedPortSpace port_space_;
  Time full_since_ = transport::kNever;
  alignas(kCacheLine) std::array<uint8_t, FrameRing::kMaxFrame> copy_{};
};

Medium::Properties joined_properties(const SharedConfig& shared, const Addressing& subnets,
                                     ibv_mtu path_mtu) {
  return {.driver = "roce",
          .node_guid = guid_of(shared.local_addresses.mac),
          .gids = subnets.gids(),
          .path_mtu = path_mtu,
          .socket = SOCKET_ID_ANY,
          .slots = config::kMaxGroups,
          .groups = config::kMaxGroups - std::min(shared.owner_slots, config::kMaxGroups),
          .clock = Clock::of_system(),
          .shared = true,
          .marking = shared.marking};
}

// The port of another process as a medium. Its addresses and state come from the owner's SharedConfig.
class JoinedMedium final : public EthernetMedium {
 public:
  JoinedMedium(const std::string& name, std::unique_ptr<Segment> segment, const Addressing& subnets,
               ibv_mtu path_mtu)
      : EthernetMedium(joined_properties(segment->as<SharedConfig>(), subnets, path_mtu),
                       SharedConfig::device_name(name, segment->id), subnets,
                       segment->as<SharedConfig>().local_addresses),
        segment_(std::move(segment)) {}

  std::pmr::memory_resource& memory() override { return *std::pmr::get_default_resource(); }
  [[nodiscard]] bool up() const override {
    return segment_->as<SharedConfig>().up != 0 && !removed() &&
           Directory::is_claimed(SharedConfig::owner_name(directory));
  }
  [[nodiscard]] const std::atomic<uint8_t>& removed() const override {
    return segment_->as<SharedConfig>().removed;
  }
  [[nodiscard]] uint64_t missed() const override { return 0; }

  Made<rdmapmd::Group> create_group(Device& device) override {
    auto slot = Channels::claim_any_slot(directory);
    RDMAPMD_TRY(slot);
    ++segment_->as<SharedConfig>().slot_claims[slot->number];
    return std::make_unique<Group>(device, GroupNumbers::of_slot(slot->number), [&](GroupContext& context) {
      return std::make_unique<JoinedLink>(*this, context, std::move(*slot));
    });
  }

 private:
  const std::unique_ptr<Segment> segment_;
};

}  // namespace

Made<rdmapmd::Device> join_port(const std::string& name) {
  auto segment = Segment::find(sizeof(SharedConfig), [&](int id) {
    return Directory::is_claimed(SharedConfig::owner_name(Directory(SharedConfig::device_name(name, id))));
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
