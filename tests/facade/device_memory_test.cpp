// Device memory: ibv_alloc_dm and its MRs.
#include "facade/verbs.h"
#include "support/forked.h"

namespace rdmapmd::test {
namespace {

class DeviceMemory : public Verbs {
 protected:
  static constexpr unsigned kDmAccess = kAccess | IBV_ACCESS_ZERO_BASED;

  void SetUp() override {
    check_ok(ibv_query_device_ex(context, nullptr, &device));
    if (device.max_dm_size == 0) GTEST_SKIP() << "the device has no device memory";
  }
  ibv_dm* try_alloc(ibv_alloc_dm_attr attr) { return ibv_alloc_dm(context, &attr); }
  static uint64_t word_at(ibv_dm* dm, uint64_t offset) {
    uint64_t word = 0;
    check_ok(ibv_memcpy_from_dm(&word, dm, offset, sizeof word));
    return word;
  }

  ibv_device_attr_ex device{};
};

TEST_F(DeviceMemory, ItsMrIsAddressedFromZeroBothLocallyAndRemotely) {
  ibv_dm* dm = non_null(try_alloc({.length = 64, .log_align_req = 3}));
  ibv_mr* mr = non_null(ibv_reg_dm_mr(pd, dm, 16, 16, kDmAccess));
  const uint64_t first = 40;
  check_ok(ibv_memcpy_to_dm(dm, 24, &first, sizeof first));
  ibv_sge result{0, sizeof first, mr->lkey};
  ibv_send_wr add{.sg_list = &result,
                  .num_sge = 1,
                  .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                  .send_flags = IBV_SEND_SIGNALED};
  add.wr.atomic = {.remote_addr = 8, .compare_add = 2, .rkey = mr->rkey};
  ibv_send_wr* bad_wr = nullptr;
  ibv_qp* qp = make_loopback_qp(cq);
  check_ok(ibv_post_send(qp, &add, &bad_wr));
  ASSERT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(std::pair(word_at(dm, 16), word_at(dm, 24)), std::pair(first, first + 2));
  add.wr.atomic.remote_addr = 16;
  check_ok(ibv_post_send(qp, &add, &bad_wr));
  EXPECT_NE(next_completion(cq).status, IBV_WC_SUCCESS);
}

TEST_F(DeviceMemory, IsNotFreedWhileItHasAnMr) {
  ibv_dm* dm = non_null(try_alloc({.length = 64}));
  ibv_mr* mr = non_null(ibv_reg_dm_mr(pd, dm, 0, 64, kDmAccess));
  EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(ibv_free_dm(dm), EBUSY);
  EXPECT_EQ(ibv_dereg_mr(mr), 0);
  EXPECT_EQ(ibv_free_dm(dm), 0);
}

TEST_F(DeviceMemory, RunsOutAndComesBackWhenItsContextIsClosed) {
  ibv_context* other = open();
  ibv_alloc_dm_attr all{.length = device.max_dm_size};
  non_null(ibv_alloc_dm(other, &all));
  EXPECT_EQ(errno_if_null(try_alloc({.length = 1})), ENOMEM);
  check_ok(ibv_close_device(other));
  EXPECT_EQ(errno_if_null(try_alloc({.length = SIZE_MAX})), ENOMEM);
  EXPECT_EQ(errno_if_null(try_alloc(all)), 0);
}

TEST_F(DeviceMemory, BadArgumentsAreRefused) {
  for (const ibv_alloc_dm_attr& bad : {ibv_alloc_dm_attr{0}, {8, 40}, {8, 0, 1}})
    EXPECT_EQ(errno_if_null(try_alloc(bad)), EINVAL);
  ibv_dm* dm = non_null(try_alloc({.length = 16}));
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 12, words.data(), 8), EFAULT);
  EXPECT_EQ(ibv_memcpy_from_dm(words.data(), dm, UINT64_MAX - 3, 8), EFAULT);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 0, words.data(), 3), EINVAL);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 1, words.data(), 4), EINVAL);
  EXPECT_EQ(errno_if_null(ibv_reg_dm_mr(pd, dm, 0, 16, kAccess)), EINVAL);
  EXPECT_EQ(errno_if_null(ibv_reg_dm_mr(pd, dm, 8, 16, kDmAccess)), EINVAL);
}

TEST_F(DeviceMemory, AForkedChildSharesItAndCanAllocateMore) {
  ibv_dm* dm = non_null(try_alloc({.length = 8}));
  const uint64_t word = 7;
  Forked child([&] {
    return ibv_memcpy_to_dm(dm, 0, &word, sizeof word) == 0 &&
           ibv_query_device_ex(context, nullptr, &device) == 0 &&
           ibv_free_dm(non_null(try_alloc({.length = 8}))) == 0;
  });
  EXPECT_TRUE(child.succeeds());
  EXPECT_EQ(word_at(dm, 0), word);
}

}  // namespace
}  // namespace rdmapmd::test
