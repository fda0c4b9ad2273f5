// Port binding in the RDMA CM: which endpoints may share a port, and which listener gets a connection
// request. The rules are those of Linux's cma.c.
#pragma once

#include <memory>

#include "cm/address.h"

namespace rdmapmd::cm {

// The address and port that an endpoint is bound to, with the options that govern sharing.
struct Binding {
  // When several bindings match a connection request, the one with the greatest value wins.
  enum class Use : uint8_t { reusable, exclusive, listening };

  // Fails if this binding conflicts with another of the same port (Linux: cma_check_port).
  [[nodiscard]] Result<> check_conflict(const Binding& other) const;
  // Whether a request for this destination belongs to the binding (Linux: cma_match_private_data). A scope of
  // 0 matches any.
  [[nodiscard]] bool matches(const Address& destination, uint32_t destination_scope) const;
  // Whether conflicts must be checked when this replaces `old`. Linux checks at bind, and again when a
  // REUSEADDR endpoint begins to listen.
  [[nodiscard]] bool needs_check(const Binding* old) const {
    return old == nullptr || (old->use == Use::reusable && use == Use::listening);
  }

  auto operator<=>(const Binding&) const = default;

  uint64_t service = 0;  // the service ID: the port space and the port
  Address ip{};          // a loopback address is stored as the wildcard of its IP version
  uint32_t scope = 0;    // of a link-local address, on a device that has several links
  bool af_only = false;
  Use use = Use::reusable;
};

// A reference to a binding's entry in the device's port table. The entry is removed with the last reference.
using Claim = std::shared_ptr<const void>;

class PortSpace;

// An endpoint's local port, with its REUSEADDR and AFONLY options. A call that fails changes nothing.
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
  // The port must not be bound yet. Port 0 chooses an ephemeral port.
  Result<> bind(const SocketAddress& address);
  // If the port is not bound, this binds it to 0.0.0.0 first.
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
