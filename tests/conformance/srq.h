#pragma once

#include "conformance.h"

namespace rdmapmd::test {

// A fixture with an SRQ on node b. Each receive WR gets its own 4 KiB slot of `to`, chosen by its id. Four
// packets fill a slot.
class WithSrq : public Conformance {
 protected:
  static constexpr size_t kSlot = 4096;
  static constexpr size_t kSlots = 64;

  void fill(std::initializer_list<uint64_t> ids) {
    for (const uint64_t id : ids) post_recv(srq, id, {to.sge(id % kSlots * kSlot, kSlot)});
  }
  [[nodiscard]] Bytes slot(uint64_t id, size_t size = kSlot) const { return to.slice(id * kSlot, size); }

  // Posts receive WRs until the SRQ is full, and returns how many it posted.
  uint32_t top_up() {
    uint32_t count = 0;
    while (try_post_recv(srq, 1000 + count, {to.sge(0, kSlot)}) == 0) ++count;
    return count;
  }

  void deliver(Pair pair, size_t messages) {
    for (size_t i = 0; i < messages; ++i) ASSERT_EQ(run(pair, {.sg_list = {from.sge(0, 8)}}), IBV_WC_SUCCESS);
  }

  // Posts a message of four packets. Only the first arrives until the cable is released, so the responder
  // holds a receive WQE.
  void stall(Pair pair, SendWr request = {}) {
    request.sg_list = {from.all()};
    stall_next_message();
    post(pair.a, request);
    settle();
  }

  Buffer& from = a.make_buffer(kSlot);
  Buffer& to = b.make_buffer(kSlots * kSlot);
  rdmapmd_srq* srq = b.make_srq(8);
  const uint32_t capacity = attributes_of(srq).max_wr;
};

}  // namespace rdmapmd::test
