#include "models/t6/stream.h"

#include <isa-l/crc.h>

namespace rdmapmd::model::t6 {

namespace {

uint32_t crc_of(Bytes bytes) {
  return ~crc32_iscsi(bytes.data(), static_cast<int>(bytes.size()), UINT32_MAX);
}

}  // namespace

Stream::Stream(Host& host, Resources& resources, Tcp& tcp, const Block& init, Hooks hooks)
    : host_(host),
      resources_(resources),
      tcp_(tcp),
      hooks_(std::move(hooks)),
      pd_(init[{24, 4}]),
      qp_(init[{28, 4}]),
      send_queue_(init[{32, 4}]),
      receive_queue_(init[{36, 4}]),
      send_cq_(init[{40, 4}]),
      receive_cq_(init[{44, 4}]),
      most_out_(init[{48, 4}]),
      most_in_(init[{52, 4}]),
      may_send_(init.has({17, 1, 7})) {
  constexpr uint32_t kIetfWithCrc = 0x0c, kShared = 1U << 31, kNoneReady = 0xf;
  auto& egress = resources.queues.egress;
  require(init[{20, 1}] == kIetfWithCrc, "the model's MPA has CRCs and no markers");
  require(init[{56, 4}] == tcp.send_next && init[{60, 4}] == tcp.receive_next,
          "RI_INIT has wrong sequence numbers");
  require(most_out_ <= kMostReads && most_in_ <= kMostReads, "RI_INIT allows too many reads");
  require(look_up(egress, send_queue_, "send queue").kind == Egress::Kind::send &&
              resources.egress_users[send_queue_] == 0,
          "RI_INIT cannot use send queue {}", send_queue_);
  if (receive_queue_ >= kShared) {
    srq_ = &look_up(resources.srqs, receive_queue_ - kShared, "SRQ");
    receive_queue_ = srq_->egress;
  } else {
    require(look_up(egress, receive_queue_, "receive queue").kind == Egress::Kind::receive &&
                init[{64, 4}] * 2 >= egress.at(receive_queue_).slots &&
                kReceiveTable.has(kReceiveTable.first + init[{68, 4}] + init[{64, 4}] * kSlot - 1),
            "RI_INIT cannot use receive queue {}", receive_queue_);
  }
  for (const uint32_t cq : {send_cq_, receive_cq_}) look_up(resources.queues.ingress, cq, "CQ");
  // The initiator's first message tells the responder that it may send.
  if (may_send_ && init[{17, 1, 0, 4}] != kNoneReady) {
    require(most_out_ != 0 || init[{80, 1}] != 0x16, "RI_INIT allows no read, and begins with one");
    append(fetched_.emplace().bytes, init.part(80, 48));
  }
  use_queues(1);
}

void Stream::use_queues(int change) {
  for (const uint32_t queue : {send_queue_, receive_queue_}) resources_.egress_users[queue] += change;
  for (const uint32_t cq : {send_cq_, receive_cq_}) resources_.cq_users[cq] += change;
}

// The receive that it holds is then the driver's to complete.
void Stream::detach() {
  running_ = false;
  if (!std::exchange(attached_, false)) return;
  if (held_ && srq_ != nullptr) srq_->busy[held_->index - srq_->first_index] = false;
  use_queues(-1);
}

Block Stream::completion(Opcode opcode, bool of_send, uint32_t length) const {
  return Block(64).set({0, 4}, qp_ << 12 | (of_send ? 0x10 : 0) | opcode).set({4, 4}, length);
}

void Stream::fail(Block completion, Fault fault) {
  running_ = false;
  hooks_.on_fault(completion.set({0, 4, 5, 5}, static_cast<uint8_t>(fault)));
}

Block Stream::untagged(Opcode opcode, uint32_t queue, uint32_t offset, bool last) {
  Block header(20);
  header.set({2, 1}, last ? 0x41 : 0x01).set({3, 1}, 0x40 | opcode).set({8, 4}, queue);
  header.set({12, 4}, sent_sequences_.at(queue)).set({16, 4}, offset);
  if (last) ++sent_sequences_.at(queue);
  return header;
}

void Stream::transmit(Block header, std::span<const uint8_t> payload) {
  Block& fpdu = header;
  append(fpdu.bytes, payload);
  fpdu.set({0, 2}, fpdu.bytes.size() - 2);
  fpdu.bytes.resize((fpdu.bytes.size() + 3) / 4 * 4);
  append(fpdu.bytes, Block(4).put(0, crc_of(fpdu.bytes)).bytes);
  has_sent_ = true;
  tcp_.send(Segment::kAck, std::move(fpdu.bytes));
}

void Stream::terminate(std::span<const uint8_t> message) {
  running_ = false;
  transmit(untagged(kTerminate, 2, 0, true), message);
}

void Stream::on_fpdu(const Bytes& bytes) {
  if (!running_) return;
  may_send_ = true;
  if (bytes.size() < 20) return fail(completion(kWrite, false), Fault::length);
  const auto opcode = static_cast<Opcode>(bytes[3] & 0xf);
  try {
    Block fpdu;
    fpdu.bytes = bytes;
    const size_t size = 2 + fpdu[{0, 2}];
    if ((size + 3) / 4 * 4 + 4 != bytes.size()) throw Fault::length;
    if (crc_of({bytes.begin(), bytes.end() - 4}) != fpdu.raw<uint32_t>(bytes.size() - 4)) throw Fault::crc;
    fpdu.bytes.resize(size);
    execute(opcode, fpdu);
  } catch (const Fault fault) {
    // A read whose source is bad fails as its response does.
    const bool of_response = opcode == kReadRequest;
    fail(completion(of_response ? kReadResponse : opcode, of_response), fault);
  }
}

}  // namespace rdmapmd::model::t6
