#include "cm/binding.h"

#include <netinet/in.h>
#include <unistd.h>

#include "cm/network.h"

namespace rdmapmd::cm {
namespace {

// A new socket starts with the value of net.ipv6.bindv6only.
bool host_binds_ipv6_only() {
  const int probe = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return false;
  int on = 0;
  socklen_t size = sizeof on;
  getsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &on, &size);
  close(probe);
  return on != 0;
}

}  // namespace

Result<> Binding::check_conflict(const Binding& other) const {
  if (use == Use::reusable && other.use == Use::reusable) return {};
  if (af_only && other.af_only && ip.is_ipv4() != other.ip.is_ipv4()) return {};
  const bool has_wildcard = ip.is_any() || other.ip.is_any();
  if (!has_wildcard && (ip != other.ip || scope != other.scope)) return {};
  return fail(has_wildcard ? EADDRNOTAVAIL : EADDRINUSE, "port {} is in use", service & UINT16_MAX);
}

bool Binding::matches(const Address& destination, uint32_t destination_scope) const {
  if (ip.is_any()) return !af_only || ip.is_ipv4() == destination.is_ipv4();
  return ip == destination && (destination_scope == 0 || destination_scope == scope);
}

Result<> LocalPort::set_reuse_address(bool on, bool is_idle) {
  if (binding_.use == Binding::Use::listening)
    return fail(EINVAL, "set REUSEADDR before the endpoint listens");
  if (!on && (is_bound() || !is_idle)) return fail(EINVAL, "turn REUSEADDR off before the endpoint is bound");
  if (is_bound()) {
    Binding next = binding_;
    next.use = Binding::Use::reusable;
    RDMAPMD_TRY(change_to(next));
  }
  reuses_address_ = on;
  return {};
}

Result<> LocalPort::set_af_only(bool on, bool is_idle) {
  if (!is_idle) return fail(EINVAL, "set AFONLY before the endpoint listens or has a peer");
  if (is_bound()) {
    Binding next = binding_;
    next.af_only = on;
    RDMAPMD_TRY(change_to(next));
  }
  af_only_ = on;
  return {};
}

// An ephemeral port is first bound exclusively, so that it is never one that others share by REUSEADDR.
Result<> LocalPort::bind(const SocketAddress& address) {
  const bool v4 = address.ip.is_ipv4(), shares = reuses_address_ && address.port != 0;
  Binding next{.ip = is_wildcard(address.ip) ? wildcard(v4) : address.ip,
               .scope = address.scope,
               .af_only = af_only_ ? *af_only_ : v4 || host_binds_ipv6_only(),
               .use = shares ? Binding::Use::reusable : Binding::Use::exclusive};
  LocalPort bound = *this;
  for (int tries = address.port == 0 ? 1000 : 1; !bound.is_bound();) {
    next.service = binding_.service | (address.port != 0 ? address.port : random_port());
    Result<> result = bound.change_to(next);
    const bool is_taken =
        !result && (result.error().code == EADDRINUSE || result.error().code == EADDRNOTAVAIL);
    if (!result && (!is_taken || --tries == 0)) return result;
  }
  if (reuses_address_) RDMAPMD_TRY(bound.set_reuse_address(true, true));
  *this = std::move(bound);
  return {};
}

Result<> LocalPort::listen() {
  LocalPort listening = *this;
  if (!is_bound()) RDMAPMD_TRY(listening.bind({wildcard(true)}));
  Binding next = listening.binding_;
  next.use = Binding::Use::listening;
  return listening.change_to(next).map([&] { *this = std::move(listening); });
}

Result<> LocalPort::change_to(const Binding& next) {
  if (is_bound() && next == binding_) return {};
  return space_->claim(next, is_bound() ? &binding_ : nullptr).map([&](Claim claim) {
    claim_ = std::move(claim);
    binding_ = next;
  });
}

}  // namespace rdmapmd::cm
