#pragma once

#include "cm/agent.h"
#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/path.h"

namespace rdmapmd::roce {

// The addressing side of a link: it turns destinations into the routes by which the link sends.
class Router : public transport::Router {
 public:
  // Starts to resolve the peer of a connection. It may throw std::bad_alloc or Failure, and need not be
  // undone.
  virtual void resolve(Path& path, const wire::Address& peer, uint32_t peer_qp, Time now) = 0;
  // Follows resolve(). It gives the path's QP its route, at once or when the resolution ends.
  virtual void connect(Path& path, const transport::Destination& peer) = 0;
  // Implements rdmapmd_set_resolver().
  virtual Result<> set_resolver(Resolver /*resolver*/, Time /*now*/) { return unsupported("neighbours"); }

  // See Group::neighbours().
  [[nodiscard]] virtual std::vector<std::string> neighbours() const { return {}; }

  // These are called when the first QP of the poll group attaches to the address, and when the last detaches.
  virtual Result<> join_multicast(const wire::Address& address) = 0;
  virtual void leave_multicast(const wire::Address& address) = 0;

  // Returns the destination QP number for a MAD. On a network that is always QP1.
  virtual uint32_t gsi_qp_for(const wire::Address& /*gid*/, cm::Recipient /*recipient*/) {
    return wire::kGsiQp;
  }
  // See cm::MadTransport::is_paused().
  virtual bool is_paused(const wire::Address& /*gid*/, const cm::Recipient& /*recipient*/,
                         uint64_t& /*mark*/) {
    return false;
  }

  [[nodiscard]] const transport::Destination* destination_of(const ibv_ah& handle,
                                                             transport::PdId pd) const final;

 protected:
  ~Router() = default;
};

}  // namespace rdmapmd::roce
