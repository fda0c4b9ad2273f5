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
struct LidRoute {
  static LidRoute of(const Address& address) { return view<LidRoute>(&address.bytes[2]); }
  [[nodiscard]] Address address() const {
    Address made{{1}};
    view<LidRoute>(&made.bytes[2]) = *this;
    return made;
  }

  Be16 lid;  // 0 while it is not known
  Be16 pkey_index;
  uint8_t level;
};

struct SubnetPath {
  LidRoute route;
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
  std::optional<SubnetPath> subnet;  // on InfiniBand
};

// What connection management needs of a driver. It has no I/O or clock of its own.
class Network {
 public:
  [[nodiscard]] virtual Time now() const = 0;
  [[nodiscard]] virtual ibv_mtu mtu() const = 0;
  [[nodiscard]] virtual bool owns(const Address& ip) const = 0;
  [[nodiscard]] virtual Result<Path> path_to(const Address& ip) const = 0;
  // To whom a letter is from.
  [[nodiscard]] virtual Result<Path> path_back(const Address& from) const { return path_to(from); }
  [[nodiscard]] virtual Result<Path> path_of(const ibv_path_record& /*record*/) const {
    return takes_no_paths();
  }
  // Which of the device's links has a link-local address. Only shared memory has several, the host's.
  [[nodiscard]] virtual Result<uint32_t> scope_of(const SocketAddress& /*address*/) const { return 0; }
  // As LocalPort::Enter, among all that share the device's addresses.
  virtual Result<Claim> claim(const Binding& binding, const Binding* old) = 0;
  // Whether the recipient is alive, and has not yet read what was sent before the last call with this `mark`.
  // Only shared memory can tell.
  virtual bool is_paused(const Recipient& /*recipient*/, uint64_t& /*mark*/) { return false; }
  // To QP 1, after all that is posted. It may be lost.
  virtual void send(const Mad& mad, const Address& gid, Recipient recipient) = 0;

 protected:
  ~Network() = default;
};

}  // namespace rdmapmd::cm
