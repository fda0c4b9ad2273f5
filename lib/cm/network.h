// What the CM needs from a driver: paths, port numbers, and a way to send MADs.
#pragma once

#include <chrono>

#include "cm/binding.h"
#include "rdmadev/endpoint.h"

namespace rdmapmd::cm {

using Time = std::chrono::nanoseconds;

// Decodes InfiniBand's five-bit timeout, which is 4.096 us * 2^code.
constexpr Time time_of(unsigned code) { return Time(int64_t{4096} << code); }

// The LID, P_Key index and SL by which an InfiniBand port is reached. The CM knows a MAD's source and
// destination as an Address, so on InfiniBand these three are packed into one in place of a GID.
struct LidAddress {
  static LidAddress of(const Address& address) { return view<LidAddress>(&address.bytes[2]); }
  [[nodiscard]] Address address() const {
    Address made{{1}};
    view<LidAddress>(&made.bytes[2]) = *this;
    return made;
  }

  Be16 lid;  // 0 while it is not known
  Be16 pkey_index;
  uint8_t sl;  // the service level
};

// The fields of a path record that RoCE does not have.
struct InfinibandPath {
  LidAddress route;
  uint16_t source_lid, pkey;
  ibv_mtu mtu;
  uint8_t rate = 0;
};

// A resolved route to a peer.
struct Path {
  // The address that MADs are sent to, and that the peer's MADs come from.
  [[nodiscard]] Address peer() const { return ib ? ib->route.address() : destination_gid; }
  [[nodiscard]] uint16_t pkey() const { return ib ? ib->pkey : 0xffff; }

  Address source_gid{};
  Address destination_gid{};
  uint8_t gid_index = 0;
  Address source_ip{};
  std::optional<InfinibandPath> ib;  // only on InfiniBand
};

// A port's addresses, and the paths from them.
class Routing {
 public:
  // The largest path MTU that the port allows.
  [[nodiscard]] virtual ibv_mtu path_mtu() const = 0;
  [[nodiscard]] virtual bool owns(const Address& ip) const = 0;
  [[nodiscard]] virtual Result<Path> path_to(const Address& ip) const = 0;
  // The path back to the sender of a MAD.
  [[nodiscard]] virtual Result<Path> path_back(const Address& from) const { return path_to(from); }
  // The path that an SA path record describes.
  [[nodiscard]] virtual Result<Path> path_of(const ibv_path_record& /*record*/) const {
    return path_records_unsupported();
  }

 protected:
  ~Routing() = default;
};

// One poll group's access to the port numbers that all users of a device's addresses share.
class PortSpace {
 public:
  // The scope ID of a link-local address: it says which of the device's links has the address. Only the
  // shared-memory device has several links, which are the host's interfaces.
  [[nodiscard]] virtual Result<uint32_t> scope_of(const SocketAddress& /*address*/) const { return 0; }
  // Adds a binding to the table, unless it conflicts with another. `old` is the endpoint's earlier binding,
  // or null.
  virtual Result<Claim> claim(const Binding& binding, const Binding* old) = 0;

 protected:
  ~PortSpace() = default;
};

// Carries the CM's MADs and tells it the time, so that lib/cm has no I/O or clock of its own.
class MadTransport {
 public:
  [[nodiscard]] virtual Time now() const = 0;
  // Sends a MAD to the peer's QP1, behind all WRs that are already posted. The MAD may be lost.
  virtual void send(const Mad& mad, const Address& gid, Recipient recipient) = 0;
  // Whether the recipient's process is alive but has not yet read what was sent before the previous call with
  // this `mark`. Such a wait uses up no retries. Only shared memory can tell.
  virtual bool is_paused(const Address& /*gid*/, const Recipient& /*recipient*/, uint64_t& /*mark*/) {
    return false;
  }

 protected:
  ~MadTransport() = default;
};

}  // namespace rdmapmd::cm
