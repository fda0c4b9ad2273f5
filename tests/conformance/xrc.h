#pragma once

#include "conformance.h"

namespace rdmapmd::test {

// A fixture with an XRC domain on node b, and an XRC SRQ in each of two poll groups.
class WithXrc : public Conformance {
 protected:
  static constexpr size_t kSlot = 4096;
  static constexpr size_t kSlots = 64;

  // An XRC SRQ, with its poll group, CQ and SRQN.
  struct Receiver {
    rdmapmd_group* group;
    rdmapmd_cq* cq;
    rdmapmd_srq* srq;
    uint32_t srqn = number_of(srq);
  };

  void SetUp() override {
    if ((b.limits().device_cap_flags & IBV_DEVICE_XRC) == 0) GTEST_SKIP() << "the adapter has no XRC";
    xrcd = check(b.try_xrcd());
    first = make_receiver(b.group, xrcd, b.pd);
    second = make_receiver(b.make_group(), xrcd, b.pd);
  }

  Receiver make_receiver(rdmapmd_group* group, rdmapmd_xrcd* domain, rdmapmd_pd* pd) {
    rdmapmd_srq_init init = b.xrc_srq_init(domain, b.make_cq(128, group));
    init.pd = pd;
    return {group, init.cq, b.make_xrc_srq(init, group)};
  }

  Pair connect_xrc(const QpParams& params = {}) {
    return connect({a.make_xrc_initiator(), b.make_xrc_target(xrcd)}, params);
  }
  // Posts a receive WR with its own 4 KiB slot of `to`. Four packets fill a slot.
  void fill(const Receiver& receiver, uint64_t id) {
    post_recv(receiver.srq, id, {to.sge(id % kSlots * kSlot, kSlot)});
  }
  SendWr message_to(uint32_t srq, uint32_t size = 8) { return {.sg_list = {from.sge(0, size)}, .srq = srq}; }

  // Waits for asynchronous events. A poll group may need several polls to see what another group did.
  Events await_events(rdmapmd_group* group = nullptr) {
    Events found;
    until([&] { return !(found = b.events(group)).empty(); });
    return found;
  }

  Buffer& from = a.make_buffer(kSlot);
  Buffer& to = b.make_buffer(kSlots * kSlot);
  rdmapmd_xrcd* xrcd = nullptr;
  Receiver first{.srqn = 0}, second{.srqn = 0};
};

}  // namespace rdmapmd::test
