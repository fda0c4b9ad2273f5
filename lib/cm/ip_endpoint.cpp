#include "cm/ip_endpoint.h"

namespace rdmapmd::cm {

tl::unexpected<Error> IpEndpoint::wrong_state(std::string_view call) const {
  return fail(EINVAL, "an endpoint cannot {} while it {}", call, state_text());
}

Result<> IpEndpoint::bind(const sockaddr& address) {
  if (!is_idle()) return wrong_state("bind");
  if (port_.is_bound()) return fail(EINVAL, "the endpoint is bound already");
  const SocketAddress wanted = SocketAddress::of(address);
  if (!is_wildcard(wanted.ip) && !routing_.owns(wanted.ip))
    return fail(EADDRNOTAVAIL, "the device does not have that address");
  auto scope = space_.scope_of(wanted);
  RDMAPMD_TRY(scope);
  if (*scope != 0 && wanted.scope == 0) return fail(EINVAL, "a link-local address needs its scope id");
  LocalPort next = port_;
  RDMAPMD_TRY(next.bind({wanted.ip, wanted.port, *scope}));
  on_bind(next, wanted.ip);
  port_ = std::move(next);
  local_ = {wanted.ip, port_.number(), wanted.scope};
  return {};
}

// A second call only changes the backlog.
Result<> IpEndpoint::listen(uint32_t backlog) {
  if (!is_listening()) {
    if (!is_idle()) return wrong_state("listen");
    LocalPort next = port_;
    RDMAPMD_TRY(next.listen());
    on_listen(next);
    if (!port_.is_bound()) local_ = {next.binding().ip, next.number()};
    port_ = std::move(next);
  }
  backlog_ = backlog;
  return {};
}

Result<> IpEndpoint::resolve(const sockaddr& peer) {
  if (!is_idle()) return wrong_state("resolve");
  SocketAddress wanted = SocketAddress::of(peer);
  auto path = find_path(wanted.ip);
  RDMAPMD_TRY(path);
  if (!local_.ip.is_any() && local_.ip.is_ipv4() != wanted.ip.is_ipv4())
    return fail(EINVAL, "the endpoint is bound to another version of IP");
  const auto scope = space_.scope_of(wanted);
  if (!scope) return fail(ENETUNREACH, "{}", scope.error().message);
  if (!port_.is_bound()) RDMAPMD_TRY(choose_port(*path).map([this](uint16_t port) { local_.port = port; }));
  // A loopback source address is replaced unless the peer is on this device, as another host could not use
  // it.
  const bool is_local = path->source_gid == path->destination_gid;
  if (local_.ip.is_any() || (is_wildcard(local_.ip) && !is_local)) {
    local_.ip = is_wildcard(wanted.ip) ? wanted.ip : path->source_ip;
    local_.scope = is_link_local(local_.ip) ? wanted.scope : 0;
  }
  peer_ = wanted;
  on_resolved(*path, *scope);
  return {};
}

}  // namespace rdmapmd::cm
