#pragma once

#include <cstdint>

namespace rdmapmd::wire {

// A packet sequence number (PSN): 24 bits that wrap.
class Psn {
 public:
  static constexpr uint32_t kMask = 0xffffff;
  // A requester has at most this many PSNs outstanding, and a responder treats this many PSNs before its
  // expected one as duplicates.
  static constexpr uint32_t kHalfRange = 1U << 23;

  constexpr Psn() = default;
  constexpr explicit Psn(uint32_t value) : value_(value & kMask) {}

  [[nodiscard]] constexpr uint32_t value() const { return value_; }
  [[nodiscard]] constexpr bool precedes(Psn later) const { return (later - *this) - 1 < kHalfRange; }

  constexpr Psn operator+(uint32_t packets) const { return Psn(value_ + packets); }
  constexpr Psn operator-(uint32_t packets) const { return Psn(value_ - packets); }
  constexpr Psn& operator+=(uint32_t packets) { return *this = *this + packets; }
  // The number of PSNs from `earlier` forwards to this one.
  constexpr uint32_t operator-(Psn earlier) const { return (value_ - earlier.value_) & kMask; }
  constexpr bool operator==(const Psn&) const = default;

 private:
  uint32_t value_ = 0;
};

}  // namespace rdmapmd::wire
