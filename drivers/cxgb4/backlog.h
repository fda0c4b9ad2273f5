#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

namespace rdmapmd::cxgb4 {

class Qp;

// A completion whose request still holds its place in its queue.
struct Done {
  Qp* qp;
  bool is_of_send;
  uint32_t index;  // of the request, or of the SRQ's slot
  ibv_wc wc;
};

// A CQ's completions that have left the card's ring. Room for all is set aside beforehand, so that a flush
// cannot fail, and is touched only when it is used.
class Backlog {
 public:
  // With twice the room, moving those that wait to the front is rare.
  void reserve(size_t most) {
    if (2 * most > all_.capacity()) all_.reserve(3 * most);
  }

  [[nodiscard]] bool empty() const { return all_.empty(); }
  [[nodiscard]] std::span<const Done> waiting() const { return std::span(all_).subspan(taken_); }

  void push(const Done& done) {
    if (all_.size() == all_.capacity()) compact();
    all_.push_back(done);
  }
  Done pop() {
    const Done done = all_[taken_];
    if (++taken_ == all_.size()) compact();
    return done;
  }
  void remove(const Qp& qp) {
    compact();
    std::erase_if(all_, [&qp](const Done& done) { return done.qp == &qp; });
  }

 private:
  void compact() {
    all_.erase(all_.begin(), all_.begin() + static_cast<ptrdiff_t>(taken_));
    taken_ = 0;
  }

  std::vector<Done> all_;
  size_t taken_ = 0;
};

}  // namespace rdmapmd::cxgb4
