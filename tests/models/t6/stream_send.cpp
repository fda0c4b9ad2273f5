// What a stream sends: the requests of its send queue, and responses to reads.
#include <algorithm>

#include "models/t6/stream.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kSignaled{1, 1, 0, 1}, kSolicited{1, 1, 2, 1}, kReadFence{1, 1, 3, 1},
    kLocalFence{1, 1, 4, 1}, kWithImmediate{1, 1, 6, 1}, kRequestIndex{2, 2}, kCompletedIndex{14, 2};
constexpr uint8_t kWriteRequest = 0x14, kSendRequest = 0x15, kReadWorkRequest = 0x16,
                  kInvalidateRequest = 0x1a;

}  // namespace

bool Stream::step() {
  if (running_ && srq_ != nullptr && srq_->is_broken) fail(completion(kSend, false), Fault::receive_table);
  if (!running_ || !may_send_ || !tcp_.has_room()) return false;
  const bool responds = !responses_.empty() && (!request_ || request_->sent == 0);
  if (!responds && !request_ && !begin_request()) return false;
  Outgoing& message = responds ? responses_.front() : *request_;
  try {
    if (message.opcode == kReadRequest)
      send_read(message.request);
    else if (message.opcode == kInvalidate)
      resources_.keys.invalidate(message.request[{12, 4}], pd_, false);
    else
      send_part(message);
  } catch (const Fault fault) {
    // A request fails in its turn.
    if (!responds && (!unacknowledged_.empty() || !reads_.empty())) return false;
    fail(completion(message.opcode, true).set(kCompletedIndex, responds ? 0 : message.request[kRequestIndex]),
         fault);
    return false;
  }
  if (message.sent != message.sink.length) return true;
  if (responds)
    responses_.pop_front();
  else
    end_request(*std::exchange(request_, std::nullopt));
  return true;
}

bool Stream::begin_request() {
  if (!fetched_) fetched_ = resources_.queues.fetch(send_queue_);
  if (!fetched_) return false;
  const bool reads = (*fetched_)[{0, 1}] == kReadWorkRequest;
  require(!reads || most_out_ != 0, "QP {} reads, and RI_INIT allowed it none", qp_);
  if (reads && reads_.size() == most_out_) return false;
  if (!reads_.empty() && (fetched_->has(kReadFence) || fetched_->has(kLocalFence))) return false;
  request_ = parse_request(*std::exchange(fetched_, std::nullopt));
  return true;
}

Stream::Outgoing Stream::parse_request(const Block& request) const {
  const uint32_t kind = request[{0, 1}];
  if (kind == kReadWorkRequest || kind == kInvalidateRequest) {
    host_.record(kind == kInvalidateRequest ? "WR invalidate" : "WR read", request.bytes);
    return {kind == kInvalidateRequest ? kInvalidate : kReadRequest, request};
  }
  require(kind == kWriteRequest || kind == kSendRequest, "a send queue has a request of the kind {:#x}",
          kind);
  Outgoing message{kind == kWriteRequest ? kWrite : static_cast<Opcode>(request[{11, 1}]), request};
  require(kind == kWriteRequest || (message.opcode >= kSend && message.opcode < kTerminate),
          "a send has a wrong opcode");
  message.sink = {request[{20, 4}], request.wide({24, 8}), request[{16, 4}]};
  const bool is_inline = request[{32, 1}] == 0x81;
  if (is_inline)
    append(message.immediate, request.part(40, request[{36, 4}]));
  else
    message.sources = parse_places(request, 32);
  uint64_t length = message.immediate.size();
  for (const Place& source : message.sources) length += source.length;
  require(length == message.sink.length, "a request's length is not that of its parts");
  host_.record(
      fmt::format("WR {} {}", kind == kWriteRequest ? "write" : "send", is_inline ? "inline" : "listed"),
      request.part(0, is_inline ? 40 : request.bytes.size()));
  return message;
}

void Stream::send_part(Outgoing& message) {
  const bool is_tagged = message.opcode == kWrite || message.opcode == kReadResponse;
  const uint32_t right = message.opcode == kReadResponse ? Keys::kRemoteRead : Keys::kLocalRead;
  const uint32_t size = std::min(message.sink.length - message.sent, (tcp_.mss - 24U) & ~3U);
  Bytes payload = message.immediate;
  uint32_t skipped = message.sent;
  for (const Place& source : message.sources) {
    resources_.keys.check(source, pd_, right);
    const uint32_t from = std::min(skipped, source.length);
    const uint32_t part = std::min(source.length - from, size - static_cast<uint32_t>(payload.size()));
    append(payload, resources_.keys.read({source.key, source.address + from, part}, pd_, right));
    skipped -= from;
  }
  const bool last = message.sent + size == message.sink.length;
  Block header(16);
  if (is_tagged) {
    header.set({2, 1}, last ? 0xc1 : 0x81).set({3, 1}, 0x40 | message.opcode).set({4, 4}, message.sink.key);
    header.set({8, 8}, message.sink.address + message.sent);
  } else {
    header = untagged(message.opcode, 0, message.sent, last).set({4, 4}, message.request[{12, 4}]);
  }
  transmit(header, payload);
  message.sent += size;
}

void Stream::send_read(const Block& request) {
  const Place sink{request[{16, 4}], request.wide({20, 8}), request[{28, 4}]};
  // The request has its fields in the order of the wire.
  transmit(untagged(kReadRequest, 1, 0, true), request.part(16, 28));
  reads_.push_back(sink);
}

void Stream::end_request(const Outgoing& message) {
  const Block& request = message.request;
  if (message.opcode == kWrite && request.has(kWithImmediate))
    transmit(untagged(request.has(kSolicited) ? kImmediateSolicited : kImmediate, 0, 0, true),
             request.part(8, 8));
  if (message.opcode == kReadRequest || !request.has(kSignaled)) return;
  unacknowledged_.emplace_back(
      tcp_.send_next,
      completion(message.opcode, true, message.sent).set(kCompletedIndex, request[kRequestIndex]));
  on_acknowledgement();
}

void Stream::on_acknowledgement() {
  for (; running_ && !unacknowledged_.empty() && tcp_.is_acknowledged(unacknowledged_.front().first);
       unacknowledged_.pop_front())
    resources_.queues.complete(send_cq_, unacknowledged_.front().second, false);
}

}  // namespace rdmapmd::model::t6
