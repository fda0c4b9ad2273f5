#include "cxgb4/base/queues.h"

namespace rdmapmd::cxgb4 {

namespace {

struct Entry {
  static constexpr uint8_t kInBuffers = 0, kNotification = 2;

  Message::Kind kind;
  std::array<uint8_t, 7> steering;
  std::array<uint8_t, Message::kShortest> message;
  Be32 size_or_queue;
  uint8_t generation_and_type;
};

}  // namespace

IngressQueue::IngressQueue(Hca& hca, const Port& port, Role role, uint32_t vector)
    : hca_(hca), ring_(hca, 1024), made_(make(port, role, vector)), free_(hca.chip, [this] {
        hca_.chip.run({Opcode::IQ, Head::kExecute, Head::kOwnFunction, Head::kFree},
                      IngressCommand{0, made_.number, free_list_ ? made_.free_list : Be16(0xffff), 0xffff});
      }) {
  ring_.attach(number());
  if (!free_list_) return;
  free_list_->attach(made_.free_list);
  give_buffers();
}

IngressCommand IngressQueue::make(const Port& port, Role role, uint32_t vector) {
  constexpr uint32_t kForNews = 1 << 28, kInterrupts = 1 << 12, kPadded = 1 << 2;
  constexpr uint16_t kArmedByDoorbell = 1 << 14, kBurstsTo256Bytes = 2 << 4;
  bytes_.reserve(role == Role::with_buffers ? kLongestMessage : Message::kShortest);
  IngressCommand command{.ring =
                             ring_.placement((role == Role::news ? kForNews : 0) |
                                                 uint32_t{port.interface} << 16 | kInterrupts | vector,
                                             static_cast<uint16_t>(kArmedByDoorbell | port.channel << 12))};
  if (role == Role::with_buffers) {
    buffers_.emplace(hca_.dma, size_t{kBuffers} * hca_.facts.buffer_size);
    command.buffers =
        free_list_.emplace(hca_, kBuffers / kBuffersInASlot).placement(kPadded, kBurstsTo256Bytes);
  }
  return hca_.chip.run({Opcode::IQ, Head::kMake, Head::kOwnFunction, Head::kAllocate | Head::kStart}, command)
      .body;
}

std::optional<Message> IngressQueue::next() {
  const uint8_t* place = ring_.peek();
  if (place == nullptr) return std::nullopt;
  const Entry entry = view<Entry>(place);
  const uint8_t type = entry.generation_and_type >> 4 & 3;
  ring_.pop();
  ring_.publish();
  ring_.release();
  if (type == Entry::kNotification) return Message{Message::notification, entry.size_or_queue};
  const uint32_t size = type == Entry::kInBuffers ? entry.size_or_queue & INT32_MAX : Message::kShortest;
  if (size > bytes_.capacity() || size < hca_.facts.packet_shift ||
      (type == Entry::kInBuffers && !buffers_)) {
    hca_.chip.give_up("it reports a message that fits no buffer");
    return std::nullopt;
  }
  if (type == Entry::kInBuffers)
    copy_from_buffers(size);
  else
    bytes_.assign(entry.message.begin(), entry.message.end());
  if (entry.kind == Message::frame)
    return Message{entry.kind, 0, std::span(bytes_).subspan(hca_.facts.packet_shift)};
  bytes_.resize(std::max(bytes_.size(), Message::kShortest));
  return Message{entry.kind, view<Be32>(bytes_.data()) & 0xffffff, bytes_};
}

void IngressQueue::copy_from_buffers(uint32_t size) {
  const uint32_t each = hca_.facts.buffer_size;
  for (bytes_.clear(); bytes_.size() < size; ++taken_) {
    const uint8_t* buffer = buffers_->data() + size_t{taken_ % kBuffers} * each;
    bytes_.insert(bytes_.end(), buffer, buffer + std::min<size_t>(each, size - bytes_.size()));
  }
  give_buffers();
}

// One slot stays empty, or a full list would look empty.
void IngressQueue::give_buffers() {
  while (given_ - taken_ + 2 * kBuffersInASlot <= kBuffers)
    free_list_->push([this](uint8_t* slot) {
      for (Be64& address : view<std::array<Be64, kBuffersInASlot>>(slot))
        address = buffers_->address() + uint64_t{given_++ % kBuffers} * hca_.facts.buffer_size;
      return kSlot;
    });
  free_list_->ring(false);
}

EgressQueue::EgressQueue(Hca& hca, const Port& port, Opcode kind, const IngressQueue& replies)
    : hca_(hca), kind_(kind), ring_(hca, 1024), number_(make(port, replies)), free_(hca.chip, [this] {
        const Head head{kind_, Head::kExecute, Head::kOwnFunction, Head::kFree};
        if (kind_ == Opcode::EQ_ETH)
          hca_.chip.run(head, EthernetEgressCommand{{number_}});
        else
          hca_.chip.run(head, EgressCommand{number_});
      }) {
  ring_.attach(number_);
}

uint32_t EgressQueue::make(const Port& port, const IngressQueue& replies) {
  constexpr uint32_t kRelaxedWithStatusPage = 1 << 22 | 2 << 20, kReportsWhenIdle = 1 << 30,
                     kNumberBits = 0xfffff;
  constexpr uint16_t kBurstsTo512Bytes = 3 << 4, kReportsEvery32Slots = 5;
  const Head head{kind_, Head::kMake, Head::kOwnFunction, Head::kAllocate | Head::kStart};
  const EgressCommand command{
      .replies_and_number = kind_ == Opcode::EQ_CTRL ? uint32_t{replies.number()} << 20 : 0,
      .ring = ring_.placement(kRelaxedWithStatusPage | uint32_t{port.channel} << 16 | replies.number(),
                              kBurstsTo512Bytes | kReportsEvery32Slots)};
  if (kind_ != Opcode::EQ_ETH) return hca_.chip.run(head, command).body.replies_and_number & kNumberBits;
  const EthernetEgressCommand for_frames{command, kReportsWhenIdle | uint32_t{port.interface} << 16};
  return hca_.chip.run(head, for_frames).body.common.replies_and_number & kNumberBits;
}

void EgressQueue::post(std::span<const std::byte> request) {
  Chip& chip = hca_.chip;
  if (!pci::wait_until(std::chrono::seconds(10),
                       [&] { return chip.has_given_up() || ring_.room() >= slots_for(request.size()); }))
    chip.give_up("it has taken no request for 10 s");
  if (chip.has_given_up()) return;
  ring_.push([&](uint8_t* place) {
    std::memset(place, 0, size_t{kSlot} * slots_for(request.size()));
    std::memcpy(place, request.data(), request.size());
    return request.size();
  });
  ring_.ring();
}

}  // namespace rdmapmd::cxgb4
