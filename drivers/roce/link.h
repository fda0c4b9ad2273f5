#pragma once

#include "cm/agent.h"
#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/path.h"

namespace rdmapmd::roce {

// One poll group's share of the medium.
class alignas(kCacheLine) Link : public transport::Router, public cm::PortSpace, NonMovable {
 public:
  virtual ~Link() = default;

  // Gives a bounded number of packets to the group, and runs the link's own timers.
  virtual void poll(Time now) = 0;
  // A full link holds the transport back and loses nothing, so send() a batch only if this says yes.
  virtual bool can_send(Time now) = 0;
  virtual void send(std::span<const wire::TxPacket> packets, Time now) = 0;

  // As in the API.
  virtual size_t input(std::span<rte_mbuf*> mbufs, Time /*now*/) { return mbufs.size(); }
  virtual size_t output(std::span<rte_mbuf*> /*mbufs*/) { return 0; }
  virtual Result<> set_resolver(Resolver /*resolver*/, Time /*now*/) { return unsupported("neighbours"); }

  struct Wait {
    int fd;
    Time timeout;
  };
  virtual Wait prepare_wait(Time now) = 0;
  // Any thread.
  virtual void wake() = 0;
  // The group has seen that its port was removed.
  virtual void on_removal() {}

  // The first may throw std::bad_alloc, and leaves no trace. The second gives the QP its route, now or later.
  virtual void look_for(const wire::Address& peer, Time now) = 0;
  virtual void connect(Path& path, const transport::Destination& peer, uint32_t peer_qp) = 0;

  // For the group's first and last QP in a multicast group.
  virtual Result<> join(const wire::Address& address) = 0;
  virtual void leave(const wire::Address& address) = 0;

  // As in cm::MadTransport.
  virtual bool is_paused(const cm::Recipient& /*recipient*/, uint64_t& /*mark*/) { return false; }
  // The number of the management QP that takes a message.
  virtual uint32_t management_qp(cm::Recipient recipient) = 0;

  [[nodiscard]] const transport::Destination* destination_of(const ibv_ah& handle,
                                                             transport::PdId pd) const final;
};

}  // namespace rdmapmd::roce
