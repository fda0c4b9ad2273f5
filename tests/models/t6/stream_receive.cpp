// What a stream does with the FPDUs that arrive.
#include <algorithm>

#include "models/t6/stream.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kTagged{2, 1, 7, 1}, kLast{2, 1, 6, 1};

}  // namespace

void Stream::execute(Opcode opcode, const Block& fpdu) {
  if (opcode > kImmediateSolicited || fpdu.has(kTagged) != (opcode == kWrite || opcode == kReadResponse))
    throw Fault::opcode;
  if (fpdu.has(kTagged)) return place_tagged(opcode, fpdu);
  const uint32_t queue = opcode == kReadRequest ? 1 : opcode == kTerminate ? 2 : 0;
  if (fpdu[{8, 4}] != queue || fpdu[{12, 4}] != due_sequences_.at(queue)) throw Fault::sequence;
  if (fpdu.has(kLast)) ++due_sequences_.at(queue);
  if (queue == 0) return place_untagged(opcode, fpdu);
  if (opcode == kTerminate) {
    running_ = false;
    return hooks_.on_terminate({fpdu.bytes.begin() + 20, fpdu.bytes.end()});
  }
  const Place source{fpdu[{36, 4}], fpdu.wide({40, 8}), fpdu[{32, 4}]};
  if (responses_.size() == most_in_) throw Fault::too_many_reads;
  resources_.keys.check(source, pd_, Keys::kRemoteRead);
  responses_.push_back(
      {kReadResponse, Block(), {source}, {}, {fpdu[{20, 4}], fpdu.wide({24, 8}), source.length}});
}

void Stream::place_tagged(Opcode opcode, const Block& fpdu) {
  const auto payload = std::span(fpdu.bytes).subspan(16);
  const Place sink{fpdu[{4, 4}], fpdu.wide({8, 8}), static_cast<uint32_t>(payload.size())};
  if (opcode == kReadResponse && (reads_.empty() || reads_.front().key != sink.key)) throw Fault::opcode;
  resources_.keys.write(sink, pd_, opcode == kWrite ? Keys::kRemoteWrite : Keys::kLocalWrite, payload);
  if (opcode == kWrite) written_ += sink.length;
  if (!fpdu.has(kLast)) return;
  if (opcode == kWrite) {
    last_write_ = std::exchange(written_, 0);
    return;
  }
  resources_.queues.complete(
      send_cq_, completion(kReadResponse, false, reads_.front().length).set({8, 4}, sink.key), false);
  reads_.pop_front();
}

void Stream::take_receive() {
  if (srq_ == nullptr) {
    const auto request = resources_.queues.fetch(receive_queue_);
    if (!request) throw Fault::no_receive;
    held_ = resources_.parse_receive(*request, "receive");
    return;
  }
  resources_.load(srq_->egress);
  if (srq_->posted.empty()) throw Fault::no_receive;
  held_ = std::move(srq_->posted.front());
  srq_->posted.pop_front();
}

void Stream::place_untagged(Opcode opcode, const Block& fpdu) {
  const bool is_immediate = opcode >= kImmediate;
  const bool invalidates = opcode == kSendInvalidate || opcode == kSendSolicitedInvalidate;
  if (fpdu[{16, 4}] != received_) throw Fault::offset;
  if (!held_) take_receive();
  auto payload = std::span(fpdu.bytes).subspan(20, is_immediate ? 0 : std::dynamic_extent);
  uint32_t skipped = std::exchange(received_, received_ + static_cast<uint32_t>(payload.size()));
  for (const Place& place : held_->places) {
    const uint32_t from = std::min(skipped, place.length);
    const uint32_t part = std::min(place.length - from, static_cast<uint32_t>(payload.size()));
    resources_.keys.write({place.key, place.address + from, part}, srq_ != nullptr ? srq_->pd : pd_,
                          Keys::kLocalWrite, payload);
    payload = payload.subspan(part);
    skipped -= from;
  }
  if (!payload.empty()) throw Fault::length;
  if (!fpdu.has(kLast)) return;
  if (invalidates) resources_.keys.invalidate(fpdu[{4, 4}], pd_, true);
  Block done = completion(is_immediate  ? kImmediate
                          : invalidates ? opcode
                                        : kSend,
                          false, is_immediate ? last_write_ : received_);
  done.set({8, 4}, fpdu[{4, 4}]).set({12, 4}, fpdu[{12, 4}]);
  if (srq_ != nullptr) done.set({20, 4}, held_->index);
  if (is_immediate) done.set({16, 4}, fpdu[{20, 4}]);
  if (srq_ != nullptr) srq_->busy[held_->index - srq_->first_index] = false;
  held_.reset();
  received_ = 0;
  resources_.queues.complete(receive_cq_, done, opcode >= kSendSolicited && opcode != kImmediate);
}

}  // namespace rdmapmd::model::t6
