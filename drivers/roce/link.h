#pragma once

#include "roce/router.h"

namespace rdmapmd::roce {

class Demux;
class SharedArming;

// Moves one poll group's packets over a medium. Packets cross this interface as wire::Packet and
// wire::TxPacket, so their framing is the link's own concern.
//
// A link is built from a GroupContext, before the rest of its group. It reaches the group's QPs only through
// the Demux that poll() and input() are given. All calls but wake() come from the group's thread.
class alignas(kCacheLine) Link : NonMovable {
 public:
  virtual ~Link() = default;

  // Both objects live as long as the link.
  virtual Router& router() = 0;
  virtual cm::PortSpace& port_space() = 0;
  // This is null unless peers can signal the group's completion channels.
  virtual SharedArming* shared_arming() { return nullptr; }

  // Delivers a bounded number of received packets, and runs the link's timers.
  virtual void poll(Demux& demux, Time now) = 0;
  // A full link applies back-pressure instead of dropping, so each send() must follow a true can_send().
  virtual bool can_send(Time now) = 0;
  virtual void send(std::span<const wire::TxPacket> packets, Time now) = 0;
  // Called instead of send() if the transport has put no packets in a batch.
  virtual void on_empty_batch(Time /*now*/) {}
  // If `needs_end_burst` is set, this follows the last send() of each poll or flush. `in_poll` is true for a
  // poll, after which the application may soon post.
  virtual void end_burst(Time /*now*/, bool /*in_poll*/) {}

  // These exchange mbufs with an application that owns the port, as rdmapmd_input() and rdmapmd_output() say.
  virtual size_t input(Demux& /*demux*/, std::span<rte_mbuf*> mbufs, Time /*now*/) { return mbufs.size(); }
  virtual size_t output(std::span<rte_mbuf*> /*mbufs*/) { return 0; }

  // The group may sleep until `fd` is readable, for `timeout` at most. An `fd` of -1 means none.
  struct Wait {
    int fd;
    Time timeout;
  };
  virtual Wait prepare_wait(Time now) = 0;
  // Ends that sleep. Any thread may call it.
  virtual void wake() = 0;
  // The group calls this once it has noticed that the port was removed.
  virtual void on_removal() {}
  virtual void on_tap_changed() {}

  bool needs_end_burst = false;
};

}  // namespace rdmapmd::roce
