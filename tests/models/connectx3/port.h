// An Ethernet port: its tables, and the framing of RoCE v1 and v2.
#pragma once

#include "models/connectx3/command.h"
#include "wire/packet.h"
#include "wire/route.h"

namespace rdmapmd::model::connectx3 {

// Where a packet goes. The transport passes it on as a route.
struct Path : wire::Route {
  unsigned port;
  wire::Mac next_hop;
  wire::Address destination;
  uint32_t mac_index, gid_index;
  std::optional<uint16_t> tag;
  Options options;
};

// A frame that came in, without its VLAN tag.
struct Arrival {
  explicit Arrival(Bytes tagged);

  [[nodiscard]] const wire::Ethernet& ethernet() const { return view<wire::Ethernet>(frame.data()); }

  Bytes frame;
  std::optional<uint16_t> tag;
  unsigned version = 0;         // of RoCE, or 0
  size_t headers = 0, end = 0;  // where the BTH starts, and where the ICRC ends
};

class Port {
 public:
  explicit Port(bool speaks_v2) : speaks_v2_(speaks_v2) {}

  void configure(Command& command);
  void start();

  [[nodiscard]] bool owns(const wire::Mac& mac) const;
  [[nodiscard]] bool owns(const wire::Address& gid, unsigned version) const;
  [[nodiscard]] unsigned version_of(uint32_t gid_index) const { return gid(gid_index).version; }
  [[nodiscard]] uint16_t vlan(uint32_t index) const;
  [[nodiscard]] bool takes(unsigned version) const { return version == 1 || (version == 2 && v2_enabled_); }
  [[nodiscard]] bool fits(const Bytes& frame) const { return frame.size() + 4 <= mtu_; }

  [[nodiscard]] Bytes frame_of(const Path& path, const wire::Outgoing& packet) const;

  bool running = false;
  bool filters_multicast = true;

 private:
  struct Gid {
    wire::Address address;
    unsigned version;
  };

  [[nodiscard]] const Gid& gid(uint32_t index) const;
  [[nodiscard]] wire::Mac mac(uint32_t index) const;
  void set_gids(const Block& table, size_t stride);

  bool speaks_v2_, v2_enabled_ = false;
  size_t mtu_ = 0;
  Block macs_{1024}, vlans_{512};
  std::array<Gid, 128> gids_{};
};

// Of a frame that is RoCE.
uint32_t icrc_of(const Arrival& packet);
// Fills in the last four bytes.
void seal(Bytes& frame);

}  // namespace rdmapmd::model::connectx3
