// Optional parts of verbs: time stamps, the device's clock, and FLUSH.
#include <cstring>

#include "facade/verbs.h"

namespace rdmapmd::test {
namespace {

class Extensions : public Verbs {
 protected:
  Extensions() { check_ok(ibv_query_device_ex(context, nullptr, &device)); }

  // Completes a WR on a CQ with these flags, and returns what `read` finds in its completion.
  uint64_t stamp_of_a_wr(uint64_t wc_flags, uint64_t (*read)(ibv_cq_ex*)) {
    ibv_cq_init_attr_ex init{.cqe = 4, .wc_flags = wc_flags};
    ibv_cq_ex* stamping = non_null(ibv_create_cq_ex(context, &init));
    check_ok(post(make_loopback_qp(ibv_cq_ex_to_cq(stamping))));
    ibv_poll_cq_attr attr{};
    while (ibv_start_poll(stamping, &attr) == ENOENT) std::this_thread::yield();
    const uint64_t stamp = read(stamping);
    ibv_end_poll(stamping);
    return stamp;
  }

  ibv_device_attr_ex device{};
};

TEST_F(Extensions, AWallClockStampIsInNanosecondsSinceTheEpoch) {
  if (device.completion_timestamp_mask == 0) GTEST_SKIP() << "the device has no time stamps";
  const auto now = [] {
    return static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch() /
                                 std::chrono::nanoseconds(1));
  };
  const uint64_t before = now();
  const uint64_t stamp =
      stamp_of_a_wr(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, ibv_wc_read_completion_wallclock_ns);
  EXPECT_LE(before, stamp);
  EXPECT_LE(stamp, now());
}

TEST_F(Extensions, TheRawClockIsThatOfCompletionStamps) {
  if (device.completion_timestamp_mask == 0) GTEST_SKIP() << "the device has no time stamps";
  const auto raw_clock = [this] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    check_ok(ibv_query_rt_values_ex(context, &values));
    EXPECT_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
    return static_cast<uint64_t>(values.raw_clock.tv_nsec);
  };
  const uint64_t before = raw_clock();
  const uint64_t stamp = stamp_of_a_wr(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, ibv_wc_read_completion_ts);
  EXPECT_LE(before, stamp);
  EXPECT_LE(stamp, raw_clock());
  ibv_values_ex unknown{.comp_mask = IBV_VALUES_MASK_RESERVED};
  EXPECT_EQ(ibv_query_rt_values_ex(context, &unknown), EINVAL);
}

// This does what a program that was built against a later verbs.h does, with that header's numbers.
TEST_F(Extensions, WrFlushFollowsWrAtomicWriteInAnExtendedQp) {
  constexpr uint64_t kDeviceFlushGlobal = uint64_t{1} << 38, kWithFlush = 1 << 11;
  constexpr unsigned kAccessFlushGlobal = 1 << 8, kWcFlush = 8;
  constexpr uint8_t kGlobal = 1, kRange = 0;
  ibv_qp_init_attr_ex init{.send_cq = cq,
                           .recv_cq = cq,
                           .cap = {1, 1, 1, 1},
                           .qp_type = IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd,
                           .send_ops_flags = kWithFlush};
  ibv_qp* qp = ibv_create_qp_ex(context, &init);
  if (qp == nullptr && is_soft_roce()) GTEST_SKIP() << "Soft-RoCE's provider is too old";
  EXPECT_NE(device.device_cap_flags_ex & kDeviceFlushGlobal, 0U);
  connect_to_itself(non_null(qp), kAccessFlushGlobal);
  const ibv_mr* mr = non_null(ibv_reg_mr(pd, words.data(), sizeof words, kAccessFlushGlobal));

  ibv_qp_ex* extended = ibv_qp_to_qp_ex(qp);
  void (*wr_flush)(ibv_qp_ex*, uint32_t, uint64_t, size_t, uint8_t, uint8_t) = nullptr;
  constexpr size_t kOffset = offsetof(ibv_qp_ex, wr_atomic_write) + sizeof wr_flush;
  std::memcpy(static_cast<void*>(&wr_flush), reinterpret_cast<char*>(extended) + kOffset, sizeof wr_flush);
  const auto flush = [&](size_t length) {
    ibv_wr_start(extended);
    extended->wr_flags = IBV_SEND_SIGNALED;
    wr_flush(extended, mr->rkey, reinterpret_cast<uintptr_t>(words.data()), length, kGlobal, kRange);
    check_ok(ibv_wr_complete(extended));
    return next_completion(cq);
  };
  const ibv_wc wc = flush(sizeof words);
  EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  EXPECT_EQ(wc.opcode, kWcFlush);
  EXPECT_NE(flush(sizeof words + 1).status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmapmd::test
