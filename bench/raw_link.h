#pragma once

#include <rte_mempool.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace bench {

// The upper bound for any software transport on two lcores. It sends frames of RoCEv2's size over two ring
// ports, and copies the payload in and out, with no protocol or checksum.
class RawLink {
 public:
  struct Run {
    uint32_t size;
    bool pingpong;
    double seconds;
    // Whether it prefetches, aligns and recycles mbufs as the adapter does, which is not always faster.
    bool tuned;
    alignas(64) std::atomic<bool> over = false;
  };

  RawLink();
  RawLink(const RawLink&) = delete;
  RawLink& operator=(const RawLink&) = delete;
  ~RawLink();

  // The sender and the receiver, which run at the same time on two lcores. The second returns how many frames
  // it received.
  void run_sender(Run& run) { run.tuned ? send_all<true>(run) : send_all<false>(run); }
  uint64_t run_receiver(Run& run) { return run.tuned ? receive_all<true>(run) : receive_all<false>(run); }

 private:
  static constexpr size_t kArea = 256 << 10;

  struct Side {
    uint16_t port;
    alignas(64) std::array<uint8_t, kArea + 4096> area;
  };

  template <bool kTuned>
  void send_all(Run& run);
  template <bool kTuned>
  uint64_t receive_all(Run& run);
  template <bool kTuned>
  void transmit(const Side& side, uint16_t count, const Run& run, size_t& at);
  template <bool kTuned>
  uint16_t receive(Side& side, const Run& run, size_t& at);

  rte_mempool *pool_, *tuned_pool_;
  std::array<Side, 2> sides_{};
};

}  // namespace bench
