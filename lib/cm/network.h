#pragma once

#include <chrono>

#include "cm/binding.h"
#include "rdmadev/endpoint.h"

namespace rdmapmd::cm {

using Time = std::chrono::nanoseconds;

// InfiniBand's way to give a time in five bits.
constexpr Time time_of(unsigned code) { return Time(int64_t{4096} << code); }

// The way to a port of an InfiniBand subnet. Its letters come from it, and go to it, as if it were an
// address.
struct LidAddress {
  static LidAddress of(const Address& address) { return view<LidAddress>(&address.bytes[2]); }
  [[nodiscard]] Address address() const {
    Address made{{1}};
    view<LidAddress>(&made.bytes[2]) = *this;
    return made;
  }

  Be16 lid;  // 0 while it is not known
  Be16 pkey_index;
  uint8_t level;
};

struct InfinibandPath {
  LidAddress route;
  uint16_t source_lid, pkey;
  ibv_mtu mtu;
  uint8_t rate = 0;
};

struct Path {
  // Who the peer's letters are from.
  [[nodiscard]] Address peer() const { return subnet ? subnet->route.address() : destination_gid; }
  [[nodiscard]] uint16_t pkey() const { return subnet ? subnet->pkey : 0xffff; }

  Address source_gid{};
  Address destination_gid{};
  uint8_t gid_index = 0;
  Address source_ip{};
  std::optional<InfinibandPath> subnet;  // on InfiniBand
};

// A port's addresses, and the paths from them.
class Routing {
 public:
  // The largest that a path may have.
  [[nodiscard]] virtual ibv_mtu path_mtu() const = 0;
  [[nodiscard]] virtual bool owns(const Address& ip) const = 0;
  [[nodiscard]] virtual Result<Path> path_to(const Address& ip) const = 0;
  // The path back to the sender of a MAD.
  [[nodiscard]] virtual Result<Path> path_back(const Address& from) const { return path_to(from); }
  [[nodiscard]] virtual Result<Path> path_of(const ibv_path_record& /*record*/) const {
    return path_records_unsupported();
  }

 protected:
  ~Routing() = default;
};

// One poll group's access to the port numbers that all users of a device's addresses share.
class PortSpace {
 public:
  // Which of the device's links has a link-local address. Only shared memory has several, the host's.
  [[nodiscard]] virtual Result<uint32_t> scope_of(const SocketAddress& /*address*/) const { return 0; }
  // Enters a binding unless it conflicts with another. `old` is the endpoint's earlier binding, or null.
  virtual Result<Claim> claim(const Binding& binding, const Binding* old) = 0;

 protected:
  ~PortSpace() = default;
};

// Carries the CM's MADs and tells it the time, so that lib/cm has no I/O or clock of its own.
class MadTransport {
 public:
  [[nodiscard]] virtual Time now() const = 0;
  // Sends to the peer's QP1, after all work requests that are posted. The MAD may be lost.
  virtual void send(const Mad& mad, const Address& gid, Recipient recipient) = 0;
  // Whether the recipient is alive, and has not yet read what was sent before the last call with this `mark`.
  // Only shared memory can tell.
  virtual bool is_paused(const Recipient& /*recipient*/, uint64_t& /*mark*/) { return false; }

 protected:
  ~MadTransport() = default;
};

}  // namespace rdmapmd::cm
