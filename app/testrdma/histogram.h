#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace testrdma {

// A log-linear histogram, whose buckets are about 3% wide.
class Histogram {
 public:
  void add(uint64_t value) {
    const auto shift = static_cast<size_t>(std::bit_width(value >> (kFineBits + 1)));
    ++buckets_[(shift << kFineBits) + (value >> shift)];
    ++count_;
    sum_ += value;
  }

  Histogram& operator+=(const Histogram& other) {
    for (size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
    count_ += other.count_;
    sum_ += other.sum_;
    return *this;
  }

  [[nodiscard]] double mean() const {
    return count_ == 0 ? 0 : static_cast<double>(sum_) / static_cast<double>(count_);
  }

  // The upper bound of the bucket that holds the quantile. `share` is from 0 to 1.
  [[nodiscard]] double quantile(double share) const {
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < buckets_.size() && count_ != 0; ++bucket) {
      seen += buckets_[bucket];
      if (static_cast<double>(seen) < share * static_cast<double>(count_)) continue;
      const size_t shift = std::max<size_t>(bucket >> kFineBits, 1) - 1;
      return static_cast<double>(((bucket - (shift << kFineBits) + 1) << shift) - 1);
    }
    return 0;
  }

 private:
  static constexpr unsigned kFineBits = 5;

  uint64_t count_ = 0;
  uint64_t sum_ = 0;
  std::array<uint64_t, (65 - kFineBits) << kFineBits> buckets_{};
};

}  // namespace testrdma
