#include "support/ring_port.h"

#include <gtest/gtest.h>
#include <rte_eth_ring.h>
#include <rte_mbuf.h>
#include <sanitizer/asan_interface.h>

namespace rdmapmd::test {
namespace {

constexpr unsigned kQueues = 4;
constexpr unsigned kRingSize = 256;

// A net_ring port, the rings behind its RX and TX queues, and its RX mbuf pool. They last as long as the
// process.
struct Rings {
  explicit Rings(const std::string& name)
      : pool(rte_pktmbuf_pool_create(name.c_str(), 6 * kRingSize, 0, 0, 5000, SOCKET_ID_ANY)) {
    for (unsigned i = 0; i < kQueues; ++i) {
      in.at(i) = rte_ring_create((name + "_in" + std::to_string(i)).c_str(), kRingSize, SOCKET_ID_ANY, 0);
      out.at(i) = rte_ring_create((name + "_out" + std::to_string(i)).c_str(), kRingSize, SOCKET_ID_ANY, 0);
    }
    id = static_cast<uint16_t>(rte_eth_from_rings(name.c_str(), in.data(), kQueues, out.data(), kQueues, 0));
  }

  rte_mempool* pool;
  std::array<rte_ring*, kQueues> in{}, out{};
  uint16_t id;
};

Rings& rings_of(Side side) {
  static std::array ports{Rings("cable_a"), Rings("cable_b")};
  return ports.at(static_cast<size_t>(side));
}

std::optional<Bytes> dequeue(rte_ring* ring, const std::function<void(rte_mbuf*)>& on_sent = {}) {
  void* taken = nullptr;
  if (rte_ring_dequeue(ring, &taken) != 0) return std::nullopt;
  auto* mbuf = static_cast<rte_mbuf*>(taken);
  Bytes frame;
  for (const rte_mbuf* segment = mbuf; segment != nullptr; segment = segment->next)
    std::copy_n(rte_pktmbuf_mtod(segment, const uint8_t*), segment->data_len, std::back_inserter(frame));
  EXPECT_EQ(frame.size(), mbuf->pkt_len);
  on_sent ? on_sent(mbuf) : rte_pktmbuf_free(mbuf);
  return frame;
}

}  // namespace

RingPort::~RingPort() {
  const Rings& rings = rings_of(side_);
  for (const auto& each : {rings.in, rings.out})
    for (rte_ring* ring : each)
      while (dequeue(ring)) {
      }
  EXPECT_TRUE(has_all_mbufs()) << "an adapter leaked RX mbufs";
}

bool RingPort::has_all_mbufs() const { return rte_mempool_full(rings_of(side_).pool) != 0; }

uint16_t RingPort::id(Side side) { return rings_of(side).id; }

std::optional<Bytes> RingPort::take() {
  for (rte_ring* ring : rings_of(side_).out)
    if (auto frame = dequeue(ring, on_sent)) return frame;
  return std::nullopt;
}

bool RingPort::give(const Bytes& frame) {
  const Rings& rings = rings_of(side_);
  rte_ring* ring = rings.in.at(queue_for ? queue_for(frame) : 0);
  if (rte_ring_full(ring) != 0) return false;
  rte_mbuf* first = nullptr;
  for (std::span rest(frame); first == nullptr || !rest.empty();) {
    size_t size = std::min(rest.size(), segment_size);
    if (headers_size != 0 && size > 1000) size = first == nullptr ? headers_size : size - sizeof(uint32_t);
    const auto segment = rest.first(size);
    rte_mbuf* mbuf = rte_pktmbuf_alloc(pool != nullptr ? pool : rings.pool);
    if (mbuf == nullptr) return rte_pktmbuf_free(first), false;
    ASAN_UNPOISON_MEMORY_REGION(mbuf->buf_addr, mbuf->buf_len);
    std::ranges::copy(segment, rte_pktmbuf_append(mbuf, static_cast<uint16_t>(segment.size())));
    // Poisoning the tailroom lets ASan catch a read past the end of the frame.
    if (pool == nullptr)
      ASAN_POISON_MEMORY_REGION(rte_pktmbuf_mtod_offset(mbuf, void*, segment.size()),
                                rte_pktmbuf_tailroom(mbuf));
    if (first == nullptr)
      first = mbuf;
    else
      rte_pktmbuf_chain(first, mbuf);
    rest = rest.subspan(segment.size());
  }
  return rte_ring_enqueue(ring, first) == 0;
}

}  // namespace rdmapmd::test
