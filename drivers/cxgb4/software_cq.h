#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

#include "support/cq_index.h"

namespace rdmapmd::cxgb4 {

class Qp;

// A completion whose WR still holds its place in its work queue.
struct SoftwareCqe {
  Qp* qp;  // null once remove() has taken it out
  bool is_sq;
  uint32_t index;  // the WR's position in the SQ, or its slot in the SRQ
  ibv_wc wc;
};

// The completions that wait between the card's CQ and the application, like sw_queue in Linux's struct t4_cq.
// Memory for all of them is reserved beforehand, so that a flush cannot fail, and is touched only when it is
// used.
class SoftwareCq {
 public:
  // The capacity is at least twice what is needed, so that compact() is rare.
  void reserve(size_t max_entries) {
    if (2 * max_entries <= cqes_.capacity()) return;
    CqIndex index(3 * max_entries);
    cqes_.reserve(3 * max_entries);
    index_ = std::move(index);
  }

  [[nodiscard]] bool empty() const { return cqes_.empty(); }
  // Includes the entries that remove() has emptied.
  [[nodiscard]] std::span<const SoftwareCqe> waiting() const { return std::span(cqes_).subspan(taken_); }

  void push(const SoftwareCqe& cqe) {
    if (cqes_.size() == cqes_.capacity()) compact();
    cqes_.push_back(cqe);
  }
  SoftwareCqe pop() {
    const SoftwareCqe cqe = cqes_[taken_++];
    skip_holes();
    return cqe;
  }
  // Removes a QP's completions, and calls `discard` for each.
  template <class Discard>
  void remove(const Qp& qp, Discard discard) {
    const auto owner_at = [this](uint64_t position) {
      return at(position).qp != nullptr ? reinterpret_cast<uintptr_t>(at(position).qp) : CqIndex::kNoOwner;
    };
    index_.extract(reinterpret_cast<uintptr_t>(&qp), first_ + taken_, first_ + cqes_.size(), owner_at,
                   [&](uint64_t position) {
                     discard(at(position));
                     at(position).qp = nullptr;
                   });
    skip_holes();
  }

 private:
  SoftwareCqe& at(uint64_t position) { return cqes_[position - first_]; }
  void skip_holes() {
    while (taken_ != cqes_.size() && cqes_[taken_].qp == nullptr) ++taken_;
    if (taken_ == cqes_.size()) compact();
  }
  // Moves the waiting entries to the front. They get new positions, which the index has not seen.
  void compact() {
    first_ += cqes_.size();
    cqes_.erase(cqes_.begin(), cqes_.begin() + static_cast<ptrdiff_t>(std::exchange(taken_, 0)));
    std::erase_if(cqes_, [](const SoftwareCqe& cqe) { return cqe.qp == nullptr; });
  }

  std::vector<SoftwareCqe> cqes_;
  size_t taken_ = 0;
  uint64_t first_ = 0;  // the position of cqes_[0]
  CqIndex index_{1};
};

}  // namespace rdmapmd::cxgb4
