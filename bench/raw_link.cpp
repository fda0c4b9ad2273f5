#include "raw_link.h"

#include <rte_cycles.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <cstring>
#include <span>
#include <stdexcept>

#include "support/prefetch.h"

namespace bench {
namespace {

constexpr uint16_t kBurst = 32;
constexpr uint16_t kRingSize = 256;
constexpr size_t kHeaders = 54;
constexpr size_t kIcrc = 4;

void require(bool done) {
  if (!done) throw std::runtime_error("cannot set up the raw link");
}

rte_mempool* make_pool(const char* name) {
  return rte_pktmbuf_pool_create(name, 1023, 128, 0, RTE_PKTMBUF_HEADROOM + 4224, SOCKET_ID_ANY);
}

// A tuned frame starts where its payload is aligned, which is known without a look at the mbuf.
uint8_t* tuned_frame_of(rte_mbuf* mbuf) {
  return reinterpret_cast<uint8_t*>(mbuf + 1) + RTE_PKTMBUF_HEADROOM + RTE_CACHE_LINE_SIZE - kHeaders;
}

// Prefetches the start of the frames up to kAhead beyond number `index`, as far as earlier calls have not.
template <bool kForWriting>
void prefetch_ahead(std::span<rte_mbuf*> mbufs, size_t index) {
  constexpr size_t kAhead = 8;
  for (size_t i = index == 0 ? 0 : index + kAhead; i <= index + kAhead && i < mbufs.size(); ++i)
    for (const uint8_t* line : {tuned_frame_of(mbufs[i]), tuned_frame_of(mbufs[i]) + kHeaders})
      kForWriting ? rdmapmd::prefetch_for_writing(line) : rdmapmd::prefetch_for_reading(line);
}

}  // namespace

RawLink::RawLink() : pool_(make_pool("raw")), tuned_pool_(make_pool("raw_tuned")) {
  constexpr std::array kNames{"raw0", "raw1"};
  std::array<rte_ring*, 2> rings{};
  for (size_t i = 0; i < 2; ++i)
    rings[i] = rte_ring_create(kNames[i], kRingSize, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ);
  require(pool_ != nullptr && tuned_pool_ != nullptr && rings[0] != nullptr && rings[1] != nullptr);
  for (size_t i = 0; i < 2; ++i) {
    const auto port = static_cast<uint16_t>(rte_eth_from_rings(kNames[i], &rings[i], 1, &rings[1 - i], 1, 0));
    const rte_eth_conf configuration{};
    require(rte_eth_dev_configure(port, 1, 1, &configuration) == 0 &&
            rte_eth_rx_queue_setup(port, 0, kRingSize, 0, nullptr, pool_) == 0 &&
            rte_eth_tx_queue_setup(port, 0, kRingSize, 0, nullptr) == 0 && rte_eth_dev_start(port) == 0);
    sides_[i].port = port;
  }
}

RawLink::~RawLink() {
  for (const Side& side : sides_) rte_eth_dev_stop(side.port);
}

template <bool kTuned>
void RawLink::send_all(Run& run) {
  size_t at = 0;
  const uint64_t end =
      rte_rdtsc() + static_cast<uint64_t>(run.seconds * static_cast<double>(rte_get_tsc_hz()));
  while (rte_rdtsc() < end) {
    transmit<kTuned>(sides_[0], run.pingpong ? 1 : kBurst, run, at);
    while (run.pingpong && receive<kTuned>(sides_[0], run, at) == 0) {
    }
  }
  run.over = true;
}

template <bool kTuned>
uint64_t RawLink::receive_all(Run& run) {
  size_t at = 0;
  uint64_t total = 0;
  while (!run.over.load(std::memory_order_relaxed)) {
    const uint16_t count = receive<kTuned>(sides_[1], run, at);
    total += count;
    if (count != 0 && run.pingpong) transmit<kTuned>(sides_[1], 1, run, at);
  }
  while (const uint16_t count = receive<kTuned>(sides_[1], run, at)) total += count;
  return total;
}

template <bool kTuned>
void RawLink::transmit(const Side& side, uint16_t count, const Run& run, size_t& at) {
  const size_t size = run.size;
  const auto length = static_cast<uint16_t>(kHeaders + size + kIcrc);
  std::array<rte_mbuf*, kBurst> mbufs;
  if ((kTuned ? rte_mempool_get_bulk(tuned_pool_, reinterpret_cast<void**>(mbufs.data()), count)
              : rte_pktmbuf_alloc_bulk(pool_, mbufs.data(), count)) != 0)
    return;
  for (uint16_t i = 0; i < count; ++i, at = (at + size) % kArea) {
    if (kTuned) prefetch_ahead<true>({mbufs.data(), count}, i);
    if (!kTuned || mbufs[i]->pkt_len != length) mbufs[i]->pkt_len = mbufs[i]->data_len = length;
    auto* frame = kTuned ? tuned_frame_of(mbufs[i]) : rte_pktmbuf_mtod(mbufs[i], uint8_t*);
    std::memset(frame, i, kHeaders);
    std::memcpy(frame + kHeaders, &side.area[at], size);
  }
  for (uint16_t sent = 0; sent < count;) sent += rte_eth_tx_burst(side.port, 0, &mbufs[sent], count - sent);
}

template <bool kTuned>
uint16_t RawLink::receive(Side& side, const Run& run, size_t& at) {
  const size_t size = run.size;
  std::array<rte_mbuf*, kBurst> mbufs;
  const uint16_t count = rte_eth_rx_burst(side.port, 0, mbufs.data(), kBurst);
  for (uint16_t i = 0; i < count; ++i, at = (at + size) % kArea) {
    if (kTuned) prefetch_ahead<false>({mbufs.data(), count}, i);
    const uint8_t* frame = kTuned ? tuned_frame_of(mbufs[i]) : rte_pktmbuf_mtod(mbufs[i], uint8_t*);
    std::memcpy(&side.area[at], frame + kHeaders, size);
  }
  if (!kTuned)
    rte_pktmbuf_free_bulk(mbufs.data(), count);
  else if (count != 0)
    rte_mempool_put_bulk(tuned_pool_, reinterpret_cast<void**>(mbufs.data()), count);
  return count;
}

template void RawLink::send_all<false>(Run& run);
template void RawLink::send_all<true>(Run& run);
template uint64_t RawLink::receive_all<false>(Run& run);
template uint64_t RawLink::receive_all<true>(Run& run);

}  // namespace bench
