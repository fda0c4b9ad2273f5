// Memory windows of types 1 and 2: binding and invalidation.
#include "conformance/conformance.h"

namespace rdmapmd::test {
namespace {

class Windows : public Conformance {
 protected:
  void SetUp() override {
    if (has(IBV_DEVICE_MEM_WINDOW)) return;
    EXPECT_EQ(errno_of(rdmapmd_alloc_mw(b.pd, IBV_MW_TYPE_1)), EOPNOTSUPP);
    GTEST_SKIP() << "the adapter has no memory windows";
  }

  // Binds a window to the second KiB of `target` through `pair.b`, with the next R_Key.
  ibv_wc_status bind(ibv_mw* window, unsigned access = IBV_ACCESS_REMOTE_WRITE, uint64_t length = 1024) {
    key = ibv_inc_rkey(key != 0 ? key : window->rkey);
    return run_on_b({.opcode = IBV_WR_BIND_MW,
                     .bind = {window, key, {target->mr, target->address(1024), length, access}}});
  }
  ibv_wc_status run_on_b(const SendWr& request) {
    post(pair.b, request);
    return completion(b.cq).status;
  }
  ibv_wc_status write(Pair through, uint64_t address, uint32_t with_key) {
    return run(through,
               {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = {address, with_key}});
  }

  Buffer& from = a.make_buffer(1024);
  Buffer* target = &b.make_buffer(4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const uint64_t start = target->address(1024);
  Pair pair = connect();
  uint32_t key = 0;
};
RDMAPMD_FOR_EVERY_DRIVER(Windows);

TEST_P(Windows, OfType1GrantTheirRangeAndAccessToEveryQpOfThePd) {
  ASSERT_EQ(bind(b.make_mw(IBV_MW_TYPE_1)), IBV_WC_SUCCESS);
  EXPECT_EQ(write(connect(), start, key), IBV_WC_SUCCESS);
  EXPECT_EQ(target->slice(1024, 1024), from.bytes);
  EXPECT_EQ(write(connect(), start + 1, key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(write(connect(), start, target->rkey), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_READ, .sg_list = {from.all()}, .remote = {start, key}}),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Windows, OfType1LoseTheirRkeyAtTheNextBind) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_1);
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  const uint32_t first = key;
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  EXPECT_EQ(write(connect(), start, first), IBV_WC_REM_ACCESS_ERR);
  ASSERT_EQ(bind(window, 0, 0), IBV_WC_SUCCESS);
  EXPECT_EQ(write(connect(), start, key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b.destroy(target->mr), 0);
}

TEST_P(Windows, OfType2ServeOneQpAndCanBeZeroBased) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_2);
  ASSERT_EQ(bind(window, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED), IBV_WC_SUCCESS);
  EXPECT_EQ(write(connect(), 0, key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(write(pair, 0, key), IBV_WC_SUCCESS);
  EXPECT_EQ(target->slice(1024, 1024), from.bytes);
  EXPECT_EQ(bind(window), IBV_WC_MW_BIND_ERR);
}

TEST_P(Windows, TakeOnlyTheLowByteOfTheRkeyInABindWr) {
  for (const uint32_t given : {0x11U, 0x411U}) {
    ibv_mw* window = b.make_mw(IBV_MW_TYPE_2);
    ASSERT_EQ(run_on_b({.opcode = IBV_WR_BIND_MW,
                        .bind = {window, given, {target->mr, start, 1024, IBV_ACCESS_REMOTE_WRITE}}}),
              IBV_WC_SUCCESS);
    EXPECT_EQ(write(pair, start, (window->rkey & ~0xffU) | 0x11), IBV_WC_SUCCESS);
  }
}

TEST_P(Windows, AreInvalidatedByLocalInvAndBySendWithInv) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_2);
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  ASSERT_EQ(run_on_b({.opcode = IBV_WR_LOCAL_INV, .imm_data = key}), IBV_WC_SUCCESS);
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  post_recv(pair.b, 1);
  ASSERT_EQ(run(pair, {.opcode = IBV_WR_SEND_WITH_INV, .imm_data = key}), IBV_WC_SUCCESS);
  const ibv_wc wc = completion(b.cq);
  EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_INV);
  EXPECT_EQ(wc.invalidated_rkey, key);
  EXPECT_EQ(write(pair, start, key), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Windows, AreInvalidatedOnlyThroughTheQpThatBoundThem) {
  ASSERT_EQ(bind(b.make_mw(IBV_MW_TYPE_2)), IBV_WC_SUCCESS);
  post(connect().b, {.opcode = IBV_WR_LOCAL_INV, .imm_data = key});
  EXPECT_EQ(completion(b.cq).status, IBV_WC_MW_BIND_ERR);
  const Pair other = connect();
  post_recv(other.b, 1);
  EXPECT_EQ(run(other, {.opcode = IBV_WR_SEND_WITH_INV, .imm_data = key}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{1, IBV_WC_LOC_ACCESS_ERR}}));
  EXPECT_EQ(write(pair, start, key), IBV_WC_SUCCESS);
}

TEST_P(Windows, APeerCannotInvalidateAnMr) {
  const Buffer& open = b.make_buffer(1024);
  post_recv(pair.b, 1);
  EXPECT_EQ(run(pair, {.opcode = IBV_WR_SEND_WITH_INV, .imm_data = open.rkey}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(write(connect(), open.address(0), open.rkey), IBV_WC_SUCCESS);
}

TEST_P(Windows, KeepTheirMrBusyUntilTheyAreDeallocated) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_1);
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  EXPECT_EQ(b.destroy(target->mr), -EBUSY);
  EXPECT_EQ(write(pair, start, key), IBV_WC_SUCCESS);
  ASSERT_EQ(b.destroy(window), 0);
  EXPECT_EQ(write(pair, start, key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b.destroy(target->mr), 0);
}

TEST_P(Windows, KeepOnlyTheirOwnMrBusyAfterBindsThatFail) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_2);
  ASSERT_EQ(bind(window), IBV_WC_SUCCESS);
  ibv_mr* bound = target->mr;
  for (const ibv_wc_status status : {IBV_WC_MW_BIND_ERR, IBV_WC_WR_FLUSH_ERR}) {
    target = &b.make_buffer(4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    ASSERT_EQ(bind(window), status);
    EXPECT_EQ(b.destroy(target->mr), 0);
    EXPECT_EQ(b.destroy(bound), -EBUSY);
  }
  ASSERT_EQ(b.destroy(window), 0);
  EXPECT_EQ(b.destroy(bound), 0);
}

TEST_P(Windows, NeedAnMrWithTheRightRangeAndAccessFlags) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_1);
  EXPECT_EQ(bind(window, IBV_ACCESS_REMOTE_WRITE, 4096), IBV_WC_MW_BIND_ERR);
  for (const unsigned access : {IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_MW_BIND}) {
    target = &b.make_buffer(4096, access);
    pair = connect();
    EXPECT_EQ(bind(window), IBV_WC_MW_BIND_ERR);
  }
}

TEST_P(Windows, ABindWrCompletesInOrder) {
  ibv_mw* window = b.make_mw(IBV_MW_TYPE_1);
  post(pair.b, {.id = 1}, RDMAPMD_MORE);
  post(pair.b, {.id = 2,
                .opcode = IBV_WR_BIND_MW,
                .bind = {window, ibv_inc_rkey(window->rkey), {target->mr, start, 8, 0}}});
  EXPECT_EQ(outcomes(b.cq, 0), Outcomes{});
  post_recv(pair.a, 1);
  EXPECT_EQ(outcomes(b.cq, 2), (Outcomes{{1}, {2}}));
}

}  // namespace
}  // namespace rdmapmd::test
