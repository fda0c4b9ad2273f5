#pragma once

#include <cstdlib>
#include <memory_resource>
#include <optional>
#include <vector>

#include "rdmapmd_config.h"
#include "wire/packet.h"

namespace rdmapmd::roce {

class Qp;

// One poll group's QPs by QP number. Numbers start at random and are allocated round-robin, so that a late
// packet of an old connection rarely hits a new QP.
class QpTable {
 public:
  QpTable(std::pmr::memory_resource& memory, uint32_t slot) : slot_(slot), qps_(kSize, &memory) {}

  static uint32_t slot_of(uint32_t number) { return number >> config::kQpIndexBits; }

  // Returns the slot that handles a packet. An XRC request goes to the group of the SRQ in its XRCETH.
  static uint32_t slot_for(const wire::Packet& packet) {
    return slot_of(packet.traits.has_xrceth ? packet.srq() : packet.bth().destination_qp());
  }

  // The slot bits of `number` are not checked.
  Qp* operator[](uint32_t number) const { return qps_[number % kSize]; }
  void add(uint32_t number, Qp& qp) {
    qps_[number % kSize] = &qp;
    ++count_;
  }
  void remove(uint32_t number) {
    qps_[number % kSize] = nullptr;
    --count_;
  }
  // True if there are more QPs than stay in a core's cache, so that prefetching them pays.
  [[nodiscard]] bool exceeds_cache() const { return count_ > 256; }

  std::optional<uint32_t> free_number() {
    for (uint32_t tried = 0; tried < kSize; ++tried) {
      last_ = (last_ + 1) % kSize;
      if (last_ >= config::kFirstQpIndex && qps_[last_] == nullptr)
        return slot_ << config::kQpIndexBits | last_;
    }
    return std::nullopt;
  }

 private:
  static constexpr uint32_t kSize = 1U << config::kQpIndexBits;

  uint32_t slot_;
  uint32_t count_ = 0;
  uint32_t last_ = arc4random();
  std::pmr::vector<Qp*> qps_;
};

}  // namespace rdmapmd::roce
