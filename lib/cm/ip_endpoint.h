#pragma once

#include "cm/network.h"

namespace rdmapmd::cm {

// Bind, listen and resolve, which are the same over InfiniBand's CM and over iWARP. As in Linux, where
// cma.c sits above both ib_cm and iw_cm, a derived class has the connection's state machine.
class IpEndpoint : public Cm {
 public:
  Result<> set_reuse_address(bool on) final { return port_.set_reuse_address(on, is_idle()); }
  Result<> set_af_only(bool on) final { return port_.set_af_only(on, is_idle()); }
  Result<> bind(const sockaddr& address) final;
  Result<> listen(uint32_t backlog) final;
  Result<> resolve(const sockaddr& peer) final;

  [[nodiscard]] const Binding& binding() const { return port_.binding(); }

 protected:
  // `space_id` is the rdma_port_space, or 0 where all port spaces share their ports.
  IpEndpoint(Group& owner, void* own_context, const Routing& routing, PortSpace& space, uint64_t space_id)
      : Cm(owner, own_context), port_(space, space_id), routing_(routing), space_(space) {}

  // An idle endpoint neither listens nor has a peer.
  [[nodiscard]] virtual bool is_idle() const = 0;
  [[nodiscard]] virtual bool is_listening() const = 0;
  // The error of a call that the state does not allow.
  [[nodiscard]] tl::unexpected<Error> wrong_state(std::string_view call) const;

  // These two are called before `next` replaces `port_`. If they throw, the call has changed nothing.
  virtual void on_bind(const LocalPort& /*next*/, const Address& /*ip*/) {}
  virtual void on_listen(const LocalPort& next) = 0;
  // The path to `peer`. A wildcard address stands for this host, and may be replaced by one that can be used.
  [[nodiscard]] virtual Result<Path> find_path(Address& peer) const = 0;
  // The source port of an endpoint that connects without a bind.
  virtual Result<uint16_t> choose_port(const Path& path) = 0;
  virtual void on_resolved(const Path& path, uint32_t peer_scope) = 0;

  LocalPort port_;
  SocketAddress local_, peer_;
  uint32_t backlog_ = 0;

 private:
  const Routing& routing_;
  PortSpace& space_;
};

}  // namespace rdmapmd::cm
