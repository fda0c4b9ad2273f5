#pragma once

#include <cstdlib>
#include <memory_resource>
#include <vector>

#include "roce/number_space.h"
#include "wire/packet.h"

namespace rdmapmd::roce {

class Qp;

// One poll group's QPs by QP number.
class QpTable {
 public:
  QpTable(std::pmr::memory_resource& memory, NumberSpace& numbers)
      : first_(numbers.first()), qps_(numbers.size(), &memory), numbers_(numbers) {}

  // Returns the number that decides which group handles a packet. An XRC request goes to the group of its
  // SRQ.
  static uint32_t destination_number(const wire::Packet& packet) {
    return packet.traits.has_xrceth ? packet.srq() : packet.bth().destination_qp();
  }
  // Returns that group's slot, on a port.
  static uint32_t slot_for(const wire::Packet& packet) {
    return destination_number(packet) >> config::kQpIndexBits;
  }

  // This does not check that the number is one of the group's.
  Qp* operator[](uint32_t number) const {
    return index_of(number) < qps_.size() ? qps_[index_of(number)] : nullptr;
  }
  void add(uint32_t number, Qp& qp) {
    qps_[index_of(number)] = &qp;
    ++count_;
  }
  void remove(uint32_t number) {
    qps_[index_of(number)] = nullptr;
    --count_;
  }
  // True if there are more QPs than stay in a core's cache, so that prefetching them pays.
  [[nodiscard]] bool exceeds_cache() const { return count_ > 256; }

  // Throws std::bad_alloc.
  std::optional<uint32_t> free_number() {
    const auto found =
        numbers_.next_free(last_, count_, [this](uint32_t number) { return (*this)[number] == nullptr; });
    qps_.resize(numbers_.size());
    return found;
  }

 private:
  [[nodiscard]] uint32_t index_of(uint32_t number) const { return NumberSpace::index_from(first_, number); }

  uint32_t first_;
  uint32_t count_ = 0;
  std::pmr::vector<Qp*> qps_;
  NumberSpace& numbers_;
  uint32_t last_ = arc4random();
};

}  // namespace rdmapmd::roce
