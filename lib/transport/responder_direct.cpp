// The responder's part in direct transfers: packets whose payload it reads from the requester's memory.
#include "transport/responder.h"

namespace rdmapmd::transport {

// A packet that cannot be executed gets a PSN sequence error NAK. The requester then sends ordinary packets,
// which either succeed or report the error by the usual rules.
void Responder::on_reference(const wire::Packet& packet, const Reference& reference, DirectPath& path) {
  if (faulted_ || packet.bth().psn() != expected_) {
    on_request(packet);
    return;
  }
  on_expected_psn();
  const bool sends = packet.traits.operation == wire::Operation::send;
  const Message message = sends ? Message::send : Message::write;
  if ((!sends && packet.traits.operation != wire::Operation::write) ||
      message_ != (packet.traits.first ? Message::none : message) || reference.length == 0 ||
      reference.length > DirectPath::kMaxBytes ||
      (!packet.traits.last && reference.length % connection_.mtu() != 0))
    return nak_sequence_error();
  if (packet.traits.first) received_ = 0;
  if (packet.traits.first && !sends) reth_ = packet.extension<wire::Reth>();
  if ((sends || packet.traits.immediate) && !take_wqe()) return;

  std::array<wire::Segment, config::kMaxSge> segments;
  const size_t count = sends ? segments_of_send(reference.length, segments.data())
                             : segments_of_write(reference.length, packet.traits.last, segments.data());
  if (count == 0 || !path.read(reference, std::span(segments).first(count))) return nak_sequence_error();
  message_ = message;
  received_ += reference.length;
  if (packet.traits.invalidate && !invalidate(packet)) return;
  const bool completes = packet.traits.last && (sends || packet.traits.immediate);
  if (completes && complete(packet, sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) == nullptr) return;
  expected_ += connection_.packets_for(reference.length) - 1;
  accept(packet);
}

// These two list where the next `size` bytes of the message go, and return 0 if they may not be placed.
size_t Responder::segments_of_send(uint32_t size, wire::Segment* segments) const {
  size_t count = 0;
  const bool allowed = received_ + uint64_t{size} <= std::min(wqe_->capacity, config::kMaxMessageSize) &&
                       connection_.keys.for_each_segment(
                           receives_->pd(), wqe_->sges(), received_, size, IBV_ACCESS_LOCAL_WRITE,
                           [&](std::span<uint8_t> segment) { segments[count++] = segment; });
  return allowed ? count : 0;
}

size_t Responder::segments_of_write(uint32_t size, bool last, wire::Segment* segments) const {
  const uint32_t left = reth_.length - received_;
  if ((access_ & IBV_ACCESS_REMOTE_WRITE) == 0 || reth_.length > config::kMaxMessageSize ||
      (last ? size != left : size >= left))
    return 0;
  const uint8_t* bytes =
      connection_.remote(reth_.rkey, reth_.address + received_, left, IBV_ACCESS_REMOTE_WRITE);
  if (bytes == nullptr) return 0;
  *segments = {bytes, size};
  return 1;
}

// The direct transfer may have finished a write that began in packets, so no message is in progress now.
void Responder::on_transferred(wire::Psn expected) {
  skip_to({expected, msn_ + 1});
  message_ = Message::none;
}

}  // namespace rdmapmd::transport
