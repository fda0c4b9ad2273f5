#pragma once

#include <chrono>
#include <map>
#include <span>

#include "rdmadev/driver.h"

namespace rdmapmd {

// The keepalives of one poll group's QPs. A keepalive is a signaled RDMA write of no bytes, which any
// adapter can send and any peer acknowledges. Its CQE is taken out before the application sees it.
class Keepalives : NonMovable {
 public:
  using Time = std::chrono::nanoseconds;

  // The wr_id of every keepalive. No pointer of the application's can have this value.
  static uint64_t wr_id() { return reinterpret_cast<uintptr_t>(&kMarker); }

  void add(Qp& qp, Time interval);
  void remove(const Qp& qp);
  [[nodiscard]] bool has(const Qp& qp) const { return by_number_.contains(qp.number); }
  // A reset removes the QP's CQEs, so a posted keepalive will never complete.
  void on_reset(const Qp& qp);

  // Takes the place of Cq::poll().
  size_t poll(Cq& cq, std::span<ibv_wc> completions);
  void send_due();
  void shorten(rdmapmd_wait& wait) const;

 private:
  struct Entry {
    Qp& qp;
    Time interval;
    bool is_posted = false;  // it stays set after a failure, until the QP is reset
  };
  using Timers = std::multimap<Time, Entry>;
  static constexpr char kMarker = 0;

  void on_completion(const ibv_wc& wc);

  Timers timers_;
  std::map<uint32_t, Timers::iterator> by_number_;
};

}  // namespace rdmapmd
