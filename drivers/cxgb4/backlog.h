#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

#include "support/cq_index.h"

namespace rdmapmd::cxgb4 {

class Qp;

// A completion whose request still holds its place in its queue.
struct Done {
  Qp* qp;  // null in a hole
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
    if (2 * most <= all_.capacity()) return;
    CqIndex index(3 * most);
    all_.reserve(3 * most);
    index_ = std::move(index);
  }

  [[nodiscard]] bool empty() const { return all_.empty(); }
  // With the holes that remove() has left.
  [[nodiscard]] std::span<const Done> waiting() const { return std::span(all_).subspan(taken_); }

  void push(const Done& done) {
    if (all_.size() == all_.capacity()) compact();
    all_.push_back(done);
  }
  Done pop() {
    const Done done = all_[taken_++];
    skip_holes();
    return done;
  }
  // Shows `discard` each completion that it removes.
  template <class Discard>
  void remove(const Qp& qp, Discard discard) {
    const auto owner_at = [this](uint64_t position) {
      return at(position).qp != nullptr ? reinterpret_cast<uintptr_t>(at(position).qp) : CqIndex::kNoOwner;
    };
    index_.extract(reinterpret_cast<uintptr_t>(&qp), first_ + taken_, first_ + all_.size(), owner_at,
                   [&](uint64_t position) {
                     discard(at(position));
                     at(position).qp = nullptr;
                   });
    skip_holes();
  }

 private:
  Done& at(uint64_t position) { return all_[position - first_]; }
  void skip_holes() {
    while (taken_ != all_.size() && all_[taken_].qp == nullptr) ++taken_;
    if (taken_ == all_.size()) compact();
  }
  // Those that stay get positions that the index has not seen.
  void compact() {
    first_ += all_.size();
    all_.erase(all_.begin(), all_.begin() + static_cast<ptrdiff_t>(std::exchange(taken_, 0)));
    std::erase_if(all_, [](const Done& done) { return done.qp == nullptr; });
  }

  std::vector<Done> all_;
  size_t taken_ = 0;
  uint64_t first_ = 0;  // the position of all_[0]
  CqIndex index_{1};
};

}  // namespace rdmapmd::cxgb4
