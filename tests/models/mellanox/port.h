// What a card needs of a port, on either kind of link.
#pragma once

#include <functional>

#include "models/mellanox/command.h"
#include "wire/packet.h"
#include "wire/route.h"

namespace rdmapmd::model::mellanox {

// Where a packet goes. The transport passes it on as a route.
struct Path : wire::Route {
  unsigned port;
  bool global;
  wire::Address destination;
  uint32_t gid_index;
  uint32_t source;  // the low bits of a LID, or the index of a MAC address
  Options options;
  uint32_t lid, level, pkey_index;
  wire::Mac next_hop;
  std::optional<uint16_t> tag;
};

// A frame that a port has taken in.
struct Arrival {
  Bytes frame;
  size_t headers = 0,
         end = 0;  // where the BTH starts, and where the ICRC ends. 0 for a frame that is not RDMA
  std::optional<wire::Grh> grh;
  wire::Address source{}, destination{};
  uint32_t source_lid = 0, path_bits = 0, level = 0, pkey_index = 0;
  unsigned version = 0;  // of RoCE, or 0
  std::optional<wire::Mac> source_mac;
  std::optional<uint16_t> tag;
};

class Port : NonMovable {
 public:
  // `tell` raises the event of a port that has become active, or is no longer.
  struct Wiring {
    unsigned number;
    bool has_link;
    std::function<void(bool)> tell;
  };

  virtual ~Port() = default;

  [[nodiscard]] virtual bool is_infiniband() const = 0;
  virtual void configure(Command& command) = 0;
  virtual void start() = 0;
  virtual void stop() { running = false; }
  virtual void set_link(bool up) = 0;

  [[nodiscard]] virtual Bytes frame_of(const Path& path, const wire::TxPacket& packet) const = 0;
  // Copies the frame to `looped` if it is for this port. True if it goes on the wire.
  virtual bool route(Bytes& frame) = 0;
  // Null if it is damaged, or not for this port.
  virtual std::optional<Arrival> admit(Bytes frame) = 0;
  [[nodiscard]] virtual bool came_by(const Arrival& arrival, const Path& path) const = 0;
  [[nodiscard]] virtual bool is_in_partition(const Arrival& /*arrival*/, uint32_t /*pkey_index*/) const {
    return true;
  }

  Wiring wiring;
  bool running = false;
  std::vector<Bytes> looped;
  std::array<uint64_t, 4> traffic{};  // frames and bytes in, and out

 protected:
  explicit Port(Wiring own_wiring) : wiring(std::move(own_wiring)) {}
};

// From the BTH to the ICRC.
inline size_t size_of(const wire::TxPacket& packet) {
  return sizeof(wire::Bth) + packet.extension_size + packet.size + packet.bth.padding() + wire::kIcrcSize;
}

inline void write_packet(uint8_t* place, const wire::TxPacket& packet) {
  view<wire::Bth>(place) = packet.bth;
  packet.copy_payload(
      std::copy_n(packet.extension.begin(), packet.extension_size, place + sizeof(wire::Bth)));
}

}  // namespace rdmapmd::model::mellanox
