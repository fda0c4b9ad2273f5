// Who may share a port, and whose a request is. The rules are those of Linux's cma.c.
#pragma once

#include <memory>

#include "cm/address.h"

namespace rdmapmd::cm {

// What an endpoint is bound to.
struct Binding {
  // Where several match a request, the later of these comes first.
  enum class Use : uint8_t { reusable, exclusive, listening };

  // As cma_check_port.
  [[nodiscard]] Result<> check_beside(const Binding& other) const;
  // As cma_match_private_data, for the address that a request asks for. A scope of 0 is any.
  [[nodiscard]] bool matches(const Address& destination, uint32_t destination_scope) const;
  // Linux checks at a bind, and again when an endpoint that could share its port begins to listen.
  [[nodiscard]] bool needs_check(const Binding* old) const {
    return old == nullptr || (old->use == Use::reusable && use == Use::listening);
  }

  auto operator<=>(const Binding&) const = default;

  uint64_t service = 0;  // the port space and the port
  Address ip{};          // a loopback address is kept as the wildcard of its version
  uint32_t scope = 0;    // of a link-local address, on a device that has several links
  bool af_only = false;
  Use use = Use::reusable;
};

// A binding's entry in its device's table, which goes with the last copy of this.
using Claim = std::shared_ptr<const void>;

class PortSpace;

// An endpoint's port, with the options that say who may share it. A call that fails changes nothing.
class LocalPort {
 public:
  LocalPort(PortSpace& space, uint64_t space_id) : binding_{space_id << 16}, space_(&space) {}

  [[nodiscard]] bool is_bound() const { return claim_ != nullptr; }
  [[nodiscard]] uint16_t number() const { return static_cast<uint16_t>(binding_.service); }
  [[nodiscard]] const Binding& binding() const { return binding_; }
  [[nodiscard]] const Claim& claim() const { return claim_; }

  // `is_idle` says that the endpoint neither listens nor has a peer.
  Result<> set_reuse_address(bool on, bool is_idle);
  Result<> set_af_only(bool on, bool is_idle);
  // For one that is not bound. Port 0 chooses one.
  Result<> bind(const SocketAddress& address);
  // Binds 0.0.0.0 first, if it is not bound.
  Result<> listen();

 private:
  Result<> change_to(const Binding& next);

  Binding binding_;
  PortSpace* space_;
  Claim claim_;
  bool reuses_address_ = false;
  std::optional<bool> af_only_;
};

}  // namespace rdmapmd::cm
