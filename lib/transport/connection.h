// The state that a QP's requester and responder share, and the TX batch into which both write packets.
#pragma once

#include <array>
#include <utility>

#include "transport/context.h"
#include "transport/keys.h"
#include "wire/packet.h"

namespace rdmapmd::transport {

struct SharedResources;

// How often a link loses or reorders packets.
enum class LossRate : uint8_t { never, rare, usual };

// The part of the QP context that both the requester and the responder read.
struct Connection {
  KeyTable& keys;
  Stats& stats;
  const wire::Route* route = nullptr;  // opaque here: it is only passed on to the link
  PdId pd;                             // for an XRC target, the PD of the SRQ in the latest XRCETH
  uint32_t number;                     // this QP's number
  uint32_t dest_qp_num = 0;
  uint8_t mtu_log2 = 8;
  wire::Service service = wire::Service::rc;
  bool is_direct = false;  // the route has a DirectPath
  LossRate loss_rate = LossRate::rare;
  uint32_t qkey = 0;
  uint32_t bth_flags = service != wire::Service::ud ? wire::Bth::kMigrated : 0;  // of every packet
  uint8_t vendor_err = 0;  // why the QP has failed, for the CQEs with an error
  SharedResources* shared = nullptr;

  [[nodiscard]] bool is_lossless() const { return loss_rate == LossRate::never; }
  [[nodiscard]] bool reliable() const { return service == wire::Service::rc || is_xrc(); }
  [[nodiscard]] bool is_xrc() const { return service == wire::Service::xrc; }
  // Checks an rkey for a request that this QP received. Returns null if the access is not allowed.
  [[nodiscard]] uint8_t* remote(uint32_t key, uint64_t iova, uint64_t length, unsigned access) const {
    return keys.translate_remote(pd, number, key, iova, length, access);
  }

  [[nodiscard]] uint32_t mtu() const { return 1U << mtu_log2; }
  // The number of packets, and so of PSNs, in a message. An empty message takes one.
  [[nodiscard]] uint32_t packets_for(uint32_t length) const {
    return length == 0 ? 1 : ((length - 1) >> mtu_log2) + 1;
  }
};

// A burst of packets to transmit. Their payloads point into registered memory and send queues, so the link
// must copy them before it calls the transport again.
class Batch {
 public:
  static constexpr uint32_t kCapacity = config::kBurst;

  [[nodiscard]] uint32_t size() const { return size_; }
  [[nodiscard]] uint32_t room() const { return limit_ - size_; }
  [[nodiscard]] bool full() const { return size_ == limit_; }
  [[nodiscard]] std::span<const wire::TxPacket> packets() const { return {packets_.data(), size_}; }

  wire::TxPacket& last() { return packets_[size_ - 1]; }

  void clear() {
    size_ = 0;
    limit_ = end_ = kCapacity;
  }
  // Takes no more packets. A direct transfer ends its batch, because it takes as long as a full one.
  void end() { limit_ = end_ = size_; }
  [[nodiscard]] bool has_ended() const { return size_ == end_; }
  // Makes the batch count as full after `packets` more, or at its capacity if that comes first.
  void allow(uint32_t packets) { limit_ = std::min(size_ + packets, kCapacity); }

  // The gather list for the payload of the packet that add() makes next.
  wire::Segment* segments() { return segments_[size_].data(); }

  // The BTH fields that vary from packet to packet, and the payload. `opcode` is RC's: add() converts it to
  // the QP's service.
  struct Header {
    wire::Opcode opcode;
    wire::Psn psn;
    const uint8_t* payload = nullptr;
    uint32_t payload_size = 0;
    bool ack_requested = false;
    bool solicited = false;
  };

  wire::TxPacket& add(const Connection& connection, const Header& header) {
    using wire::Bth;
    wire::TxPacket& packet = packets_[size_++];
    packet.route = connection.route;
    packet.bth.set_first_word(wire::in_service(connection.service, header.opcode),
                              (header.solicited ? Bth::kSolicited : 0U) | connection.bth_flags |
                                  wire::padding_for(header.payload_size) << Bth::kPaddingShift,
                              wire::kDefaultPkey);
    packet.bth.congestion_and_qp = connection.dest_qp_num;
    packet.bth.ack_and_psn = header.psn.value() | (header.ack_requested ? Bth::kAckRequest : 0);
    packet.extension_size = 0;
    packet.segment_count = 0;
    packet.retransmitted = false;
    packet.size = static_cast<uint16_t>(header.payload_size);
    packet.payload = header.payload;
    return packet;
  }

 private:
  uint32_t size_ = 0;
  uint32_t limit_ = kCapacity;
  uint32_t end_ = kCapacity;

  std::array<wire::TxPacket, kCapacity> packets_;
  std::array<std::array<wire::Segment, config::kMaxSge>, kCapacity> segments_;
};

}  // namespace rdmapmd::transport
