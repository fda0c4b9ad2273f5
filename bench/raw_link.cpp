#include "raw_link.h"

#include <rte_cycles.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <cstring>
#include <stdexcept>

namespace bench {
namespace {

constexpr uint16_t kBurst = 32;
constexpr uint16_t kRingSize = 256;
constexpr size_t kHeaders = 54;
constexpr size_t kIcrc = 4;

void require(bool done) {
  if (!done) throw std::runtime_error("cannot set up the raw link");
}

}  // namespace

RawLink::RawLink()
    : pool_(rte_pktmbuf_pool_create("raw", 1023, 128, 0, RTE_PKTMBUF_HEADROOM + 4224, SOCKET_ID_ANY)) {
  constexpr std::array kNames{"raw0", "raw1"};
  std::array<rte_ring*, 2> rings{};
  for (size_t i = 0; i < 2; ++i)
    rings[i] = rte_ring_create(kNames[i], kRingSize, SOCKET_ID_ANY, RING_F_SP_ENQ | RING_F_SC_DEQ);
  require(pool_ != nullptr && rings[0] != nullptr && rings[1] != nullptr);
  for (size_t i = 0; i < 2; ++i) {
    const auto port = static_cast<uint16_t>(rte_eth_from_rings(kNames[i], &rings[i], 1, &rings[1 - i], 1, 0));
    const rte_eth_conf configuration{};
    require(rte_eth_dev_configure(port, 1, 1, &configuration) == 0 &&
            rte_eth_rx_queue_setup(port, 0, kRingSize, 0, nullptr, pool_) == 0 &&
            rte_eth_tx_queue_setup(port, 0, kRingSize, 0, nullptr) == 0 && rte_eth_dev_start(port) == 0);
    sides_[i].port = port;
  }
}

void RawLink::run_sender(Run& run) {
  size_t at = 0;
  const uint64_t end =
      rte_rdtsc() + static_cast<uint64_t>(run.seconds * static_cast<double>(rte_get_tsc_hz()));
  while (rte_rdtsc() < end) {
    transmit(sides_[0], run.pingpong ? 1 : kBurst, run, at);
    while (run.pingpong && receive(sides_[0], run, at) == 0) {
    }
  }
  run.over = true;
}

uint64_t RawLink::run_receiver(Run& run) {
  size_t at = 0;
  uint64_t total = 0;
  while (!run.over.load(std::memory_order_relaxed)) {
    const uint16_t count = receive(sides_[1], run, at);
    total += count;
    if (count != 0 && run.pingpong) transmit(sides_[1], 1, run, at);
  }
  while (const uint16_t count = receive(sides_[1], run, at)) total += count;
  return total;
}

void RawLink::transmit(const Side& side, uint16_t count, const Run& run, size_t& at) {
  const size_t size = run.size;
  std::array<rte_mbuf*, kBurst> mbufs;
  if (rte_pktmbuf_alloc_bulk(pool_, mbufs.data(), count) != 0) return;
  for (uint16_t i = 0; i < count; ++i, at = (at + size) % kArea) {
    mbufs[i]->pkt_len = mbufs[i]->data_len = static_cast<uint16_t>(kHeaders + size + kIcrc);
    auto* frame = rte_pktmbuf_mtod(mbufs[i], uint8_t*);
    std::memset(frame, i, kHeaders);
    std::memcpy(frame + kHeaders, &side.area[at], size);
  }
  for (uint16_t sent = 0; sent < count;) sent += rte_eth_tx_burst(side.port, 0, &mbufs[sent], count - sent);
}

uint16_t RawLink::receive(Side& side, const Run& run, size_t& at) {
  const size_t size = run.size;
  std::array<rte_mbuf*, kBurst> mbufs;
  const uint16_t count = rte_eth_rx_burst(side.port, 0, mbufs.data(), kBurst);
  for (uint16_t i = 0; i < count; ++i, at = (at + size) % kArea)
    std::memcpy(&side.area[at], rte_pktmbuf_mtod(mbufs[i], uint8_t*) + kHeaders, size);
  rte_pktmbuf_free_bulk(mbufs.data(), count);
  return count;
}

}  // namespace bench
