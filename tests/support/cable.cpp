#include "support/cable.h"

#include <gtest/gtest.h>
#include <rte_eth_ring.h>
#include <rte_mbuf.h>

namespace rdmapmd::test {
namespace {

constexpr unsigned kQueues = 2;
constexpr unsigned kRingSize = 256;
constexpr size_t kLogSize = 1000;

// Frames come in on the first queue only, as on a NIC without RSS.
struct RingPort {
  explicit RingPort(const std::string& name) {
    for (unsigned i = 0; i < kQueues; ++i) {
      in.at(i) = rte_ring_create((name + "_in" + std::to_string(i)).c_str(), kRingSize, SOCKET_ID_ANY, 0);
      out.at(i) = rte_ring_create((name + "_out" + std::to_string(i)).c_str(), kRingSize, SOCKET_ID_ANY, 0);
    }
    id = static_cast<uint16_t>(rte_eth_from_rings(name.c_str(), in.data(), kQueues, out.data(), kQueues, 0));
  }

  std::array<rte_ring*, kQueues> in{}, out{};
  uint16_t id;
};

RingPort& port_of(Side side) {
  static std::array ports{RingPort("cable_a"), RingPort("cable_b")};
  return ports.at(static_cast<size_t>(side));
}

rte_mempool* pool() {
  static rte_mempool* const mbufs =
      rte_pktmbuf_pool_create("cable", 8 * kRingSize, 0, 0, 5000, SOCKET_ID_ANY);
  return mbufs;
}

std::optional<Frame> dequeue(rte_ring* ring) {
  void* taken = nullptr;
  if (rte_ring_dequeue(ring, &taken) != 0) return std::nullopt;
  auto* mbuf = static_cast<rte_mbuf*>(taken);
  const auto* data = rte_pktmbuf_mtod(mbuf, const uint8_t*);
  Frame frame{{data, data + mbuf->data_len}};
  rte_pktmbuf_free(mbuf);
  return frame;
}

void enqueue(rte_ring* ring, const Frame& frame) {
  rte_mbuf* mbuf = rte_pktmbuf_alloc(pool());
  std::ranges::copy(frame.bytes, rte_pktmbuf_append(mbuf, static_cast<uint16_t>(frame.bytes.size())));
  rte_ring_enqueue(ring, mbuf);
}

}  // namespace

Cable::~Cable() {
  for (const Side side : {Side::a, Side::b})
    for (const auto& rings : {port_of(side).in, port_of(side).out})
      for (rte_ring* ring : rings)
        while (dequeue(ring)) {
        }
  EXPECT_EQ(rte_mempool_in_use_count(pool()), 0U) << "an adapter kept frames that it received";
}

uint16_t Cable::port(Side side) { return port_of(side).id; }

void Cable::pump() {
  for (const auto& [source, sink] : {std::pair{Side::a, Side::b}, {Side::b, Side::a}}) {
    Direction& direction = from(source);
    for (rte_ring* ring : port_of(source).out)
      while (auto frame = dequeue(ring)) carry(direction, std::move(*frame));
    rte_ring* in = port_of(sink).in.front();
    for (; !direction.passed.empty() && rte_ring_full(in) == 0; direction.passed.pop_front())
      enqueue(in, direction.passed.front());
  }
}

void Cable::carry(Direction& direction, Frame frame) const {
  std::deque<Frame>& log = frame.is_ipv4() ? direction.log : direction.arp;
  if (log.size() == kLogSize) log.pop_front();
  log.push_back(frame);

  Fate fate = frame.is_ipv4() || carries_arp ? Fate::pass : Fate::lose;
  if (frame.is_ipv4() && direction.judge) fate = direction.judge(frame);
  if (fate != Fate::lose)
    (fate == Fate::pass ? direction.passed : direction.held).push_back(std::move(frame));
}

void Cable::script(Side side, std::vector<Fate> fates, Fate rest) {
  judge(side, [fates = std::move(fates), rest, next = size_t{0}](Frame&) mutable {
    return next < fates.size() ? fates[next++] : rest;
  });
}

void Cable::release(Side side) {
  Direction& direction = from(side);
  direction.judge = nullptr;
  std::ranges::move(std::exchange(direction.held, {}), std::back_inserter(direction.passed));
}

}  // namespace rdmapmd::test
