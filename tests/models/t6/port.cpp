#include "models/t6/port.h"

#include <algorithm>

namespace rdmapmd::model::t6 {

namespace {

constexpr size_t kSentBytes = 0x30400, kSentFrames = 0x30408, kArrivedBytes = 0x30540,
                 kArrivedFrames = 0x30548;

wire::Mac destination_of(const Bytes& frame) { return view<wire::Mac>(frame.data()); }

}  // namespace

bool Port::accepts(const Bytes& frame) const {
  if (!is_enabled || frame.size() < 14 || frame.size() > mtu + 18) return false;
  const wire::Mac to = destination_of(frame);
  if (std::ranges::count(to, 0xff) == 6) return takes_broadcast;
  return macs.contains(to) || ((to[0] & 1) != 0 && takes_multicast);
}

Block Port::describe() const {
  constexpr uint32_t k25G = 8, kPause = 0x100f0000, kNoDcb = 1 << 27, kSfp28 = 20 << 13,
                     kCopperCable = 4 << 8;
  Block answer(32);
  answer.set({0, 1}, 0x1b)
      .set({4, 4}, 0x0a << 16 | 2)
      .set({8, 4}, (is_up() ? 1U << 31 : 0) | kNoDcb | kSfp28 | kCopperCable);
  return answer.set({14, 2}, mtu)
      .set({16, 4}, is_up() ? k25G : 0)
      .set({20, 4}, k25G | kPause)
      .set({24, 4}, k25G);
}

void Port::announce() {
  if (!news_queue) return;
  Message news = Message::of(0xe0, 0);
  append(news.header.bytes, describe().bytes);
  queues_.deliver(*news_queue, news);
}

void Port::run(const Block& request) {
  const uint32_t size = request[{22, 2}];
  require(request[{0, 1}] == 0x08 && request[{16, 1}] == 0xee,
          "the model's Ethernet queues take only plain frames");
  require(request[{16, 4, 16, 4}] == 0 && request[{16, 4, 8, 3}] == kFunction,
          "a frame names another port or function");
  Bytes frame;
  if (request[{3, 1}] > 16) {
    require(request[{3, 1}] == 16 + size, "the lengths of a frame disagree");
    append(frame, request.part(32, size));
    card_.host.record("WR frame", request.part(0, 32));
  } else {
    append(frame, card_.dma_read(request.wide({40, 8}), request[{36, 4}]).bytes);
    // The other parts come in pairs: two lengths, then two addresses.
    for (size_t i = 0; i + 1 < request[{34, 2}]; ++i) {
      const size_t pair = 48 + i / 2 * 24;
      append(frame,
             card_.dma_read(request.wide({pair + 8 + i % 2 * 8, 8}), request[{pair + i % 2 * 4, 4}]).bytes);
    }
  }
  transmit(std::move(frame));
}

void Port::transmit(Bytes frame) {
  frame.resize(std::max<size_t>(frame.size(), 60));
  if (!is_up()) return;
  registers_.count(kSentFrames, 1);
  registers_.count(kSentBytes, static_cast<uint32_t>(frame.size()));
  card_.host.transmit(std::move(frame));
}

void Port::count_arrival(const Bytes& frame) {
  registers_.count(kArrivedFrames, 1);
  registers_.count(kArrivedBytes, static_cast<uint32_t>(frame.size()));
}

void Port::give_to_host(const Bytes& frame) {
  const auto queue = default_queue ? queues_.ingress.find(*default_queue) : queues_.ingress.end();
  if (queue == queues_.ingress.end() || queue->second.backlog.size() > 64) return;
  Message message = Message::of(0x3b, 0, 16);
  message.header.set({6, 2}, frame.size());
  message.payload.resize(registers_.packet_shift());
  append(message.payload, frame);
  queues_.deliver(*default_queue, std::move(message));
}

}  // namespace rdmapmd::model::t6
