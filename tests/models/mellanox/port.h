// The interface between the HCA and a port, for both InfiniBand and Ethernet.
#pragma once

#include <functional>

#include "models/mellanox/layout.h"
#include "models/mellanox/queues.h"
#include "wire/packet.h"
#include "wire/route.h"

namespace rdmapmd::model::mellanox {

// An address vector, from a QPC's primary path or from a UD WQE. The transport carries it as a wire::Route.
struct Path : wire::Route {
  unsigned port;
  bool global;
  wire::Address destination;
  uint32_t gid_index;
  uint32_t source;  // the source LID's path bits, or an index in the MAC table
  Options options;
  uint32_t lid, sl, pkey_index;
  wire::Mac next_hop;
  unsigned roce_version;
  std::optional<uint16_t> vlan_tag;
};

// A frame that a port has accepted, with what the port parsed from its headers.
struct RxFrame {
  // The transport's view of an RDMA frame, or nothing if its lengths are wrong.
  [[nodiscard]] std::optional<wire::Packet> packet() const {
    const auto& bth = view<wire::Bth>(&frame[bth_offset]);
    const wire::OpcodeTraits traits = wire::traits_of(bth.opcode);
    const size_t start = bth_offset + sizeof bth + traits.extension_size, icrc = end - wire::kIcrcSize;
    if (start + bth.padding() > icrc || icrc - start > kPage) return std::nullopt;
    return wire::Packet{&frame[sizeof(wire::Ethernet)],
                        nullptr,
                        &bth,
                        &frame[start],
                        static_cast<uint32_t>(icrc - start - bth.padding()),
                        traits};
  }

  Bytes frame;
  // The offsets of the BTH and of the ICRC's end. Both are 0 for a frame that is not RDMA.
  size_t bth_offset = 0, end = 0;
  std::optional<wire::Grh> grh;
  wire::Address source{}, destination{};
  uint32_t source_lid = 0, path_bits = 0, sl = 0, pkey_index = 0;
  unsigned version = 0;  // 1 or 2, or 0 if it is not RoCE
  std::optional<wire::Mac> source_mac;
  std::optional<uint16_t> vlan_tag;
};

// A physical port. It adds and checks the headers below the BTH.
class Port : NonMovable {
 public:
  // How the port is connected.
  struct Wiring {
    // Reports that the port has become active, or has gone down.
    void raise_port_event(bool up) const {
      raise(Event::port_change, Block(32).set(eqe::kSubtype, up ? 4 : 1).set(eqe::kPort, number));
    }

    unsigned number;
    bool has_link;
    std::function<void(Event, const Block&)> raise;
  };

  virtual ~Port() = default;

  [[nodiscard]] virtual bool is_infiniband() const = 0;
  // SET_PORT, INIT_PORT and CLOSE_PORT.
  virtual void configure(Command& command) = 0;
  virtual void start() = 0;
  virtual void stop() { running = false; }
  virtual void set_link(bool up) = 0;

  [[nodiscard]] virtual Bytes build_frame(const Path& path, const wire::TxPacket& packet) const = 0;
  // Copies the frame to `loopback` if it is addressed to this port. Returns true if it also goes on the wire.
  virtual bool route(Bytes& frame) = 0;
  // Parses a received frame. Returns nothing if it is damaged or is not addressed to this port.
  virtual std::optional<RxFrame> accept(Bytes frame) = 0;
  // Whether a packet comes from the remote end of `path`.
  [[nodiscard]] virtual bool is_from_peer(const RxFrame& rx, const Path& path) const = 0;
  [[nodiscard]] virtual bool is_in_partition(const RxFrame& /*rx*/, uint32_t /*pkey_index*/) const {
    return true;
  }
  // Returns the response to a packet for QP0, if the firmware answers it without the driver.
  virtual std::optional<Bytes> answer(const RxFrame& /*rx*/) { return std::nullopt; }

  Wiring wiring;
  bool configured = false, running = false;
  std::vector<Bytes> loopback;
  std::array<uint64_t, 4> traffic{};  // RX frames, RX bytes, TX frames, TX bytes

 protected:
  explicit Port(Wiring own_wiring) : wiring(std::move(own_wiring)) {}
};

// Returns a packet's size from the start of its BTH to the end of its ICRC.
inline size_t size_of(const wire::TxPacket& packet) {
  return sizeof(wire::Bth) + packet.extension_size + packet.size + packet.bth.padding() + wire::kIcrcSize;
}

inline void write_packet(uint8_t* to, const wire::TxPacket& packet) {
  view<wire::Bth>(to) = packet.bth;
  packet.copy_payload(std::copy_n(packet.extension.begin(), packet.extension_size, to + sizeof(wire::Bth)));
}

}  // namespace rdmapmd::model::mellanox
