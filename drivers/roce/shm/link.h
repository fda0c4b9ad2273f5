#pragma once

#include "roce/link.h"
#include "roce/shm/comp_channel.h"
#include "roce/shm/ring_reader.h"
#include "roce/shm/router.h"

namespace rdmapmd::roce {

// One poll group's link in shared memory. It reads the rings of its own inbox, and writes those of its
// peers'.
class ShmLink final : public Link {
 public:
  // `target` is null if direct transfers are off.
  ShmLink(GroupContext& context, const wire::LocalAddresses& addresses, std::unique_ptr<Member> self,
          DirectTarget* target);

  ShmRouter& router() override { return router_; }
  cm::PortSpace& port_space() override { return router_; }
  SharedArming* shared_arming() override { return &arming_; }

  void poll(Demux& demux, Time now) override;
  bool can_send(Time /*now*/) override { return !self_->inherited(); }
  void send(std::span<const wire::TxPacket> packets, Time now) override;
  void on_empty_batch(Time now) override { publish({}, now); }
  void wake() override { self_->wake(); }
  Wait prepare_wait(Time now) override;
  void on_tap_changed() override;

  // The udp device has a ShmLink for its peers on the same host. Only that device uses the remaining public
  // members.
  class Network {
   public:
    virtual void on_forwarded(Demux& demux, const wire::Packet& packet, Time now) = 0;

   protected:
    ~Network() = default;
  };
  void set_network(Network& network) { network_ = &network; }
  // The descriptor that prepare_wait() returns.
  [[nodiscard]] int fd() const { return peers_.fd(); }
  [[nodiscard]] const Member& self() const { return *self_; }
  // Passes a packet from another host to the group that it is for. Follow it with on_empty_batch().
  void forward(const wire::Packet& packet, Peer& peer, Time now);

 private:
  void receive(Demux& demux, const Record::Packet& header, const wire::Packet& packet, Time now);
  void receive_unusual(Demux& demux, const Record::Packet& header, const wire::Packet& packet, Time now);
  void check_peers(Time now);
  void report_gone_peers(Demux& demux, Time now);

  Peer* peer_of(const wire::TxPacket& packet);
  void write(const wire::TxPacket& packet, Peer* peer, Time now);
  void write_multicast(const wire::TxPacket& packet, Time now);
  void publish(std::span<const wire::TxPacket> packets, Time now);
  bool signal_channels(Peer& peer, std::span<const wire::TxPacket> packets);

  void capture(const wire::TxPacket& packet) const;
  void capture(const wire::Packet& packet) const;

  GroupContext& context_;
  Counters<LinkStat>& stats_;
  const std::unique_ptr<Member> self_;
  DirectTarget* const target_;
  Network* network_ = nullptr;
  Time next_check_{}, next_timer_{};
  bool was_woken_ = false;  // since the last RingReader::request_wake_up()
  RingReader reader_;
  SharedArming arming_;
  const wire::LocalAddresses addresses_;
  Peers peers_;
  ShmRouter router_;
};

}  // namespace rdmapmd::roce
