// Shared-memory rings that are full, or that hold what no correct peer writes.
#include <gtest/gtest.h>

#include <fstream>

#include "roce/shm/inbox.h"
#include "support/two_nodes.h"

namespace rdmapmd::test {
namespace {

class Rings : public testing::Test, protected TwoNodes {
 protected:
  Rings() : TwoNodes(make_shm_rings_fabric()) {}

  // Returns the first of this process's System V segments that `is_wanted` accepts.
  static std::span<uint8_t> segment(const std::function<bool(std::span<uint8_t>)>& is_wanted) {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("SYSV") == std::string::npos) continue;
      const auto at = [&line](size_t start) {
        return reinterpret_cast<uint8_t*>(std::stoull(line.substr(start), nullptr, 16));
      };
      if (const std::span bytes(at(0), at(line.find('-') + 1)); is_wanted(bytes)) return bytes;
    }
    throw std::runtime_error("there is no such segment");
  }
  roce::Inbox& inbox_of_b() {
    const uint32_t slot = roce::NumberSpace::block_of(rdmapmd_qp_num(b.make_qp()));
    return *reinterpret_cast<roce::Inbox*>(
        segment([slot](std::span<uint8_t> bytes) {
          return bytes.size() - sizeof(roce::Inbox) < size_t(getpagesize()) &&
                 roce::slot_of(reinterpret_cast<roce::Inbox*>(bytes.data())->description.id) == slot;
        }).data());
  }
  void scramble(void* start, size_t size) {
    std::generate_n(static_cast<uint8_t*>(start), size,
                    [this] { return static_cast<uint8_t>(random() >> 8); });
  }

  void expect_a_working_write() {
    const Buffer& from = a.make_buffer(100'000);
    const Buffer& to = b.make_buffer(100'000);
    EXPECT_EQ(run(connect({.timeout = 14}),
                  {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.all()}, .remote = to.at(0)}),
              IBV_WC_SUCCESS);
    EXPECT_EQ(to.bytes, from.bytes);
  }

  std::minstd_rand random{1};
};

TEST_F(Rings, FullOfGarbageAreCountedAndRepaired) {
  roce::Inbox& inbox = inbox_of_b();
  for (uint64_t round = 1; round <= 10; ++round) {
    expect_a_working_write();
    const uint64_t before = b.xstat("rx_drop_broken_ring");
    scramble(&inbox.ring(0), sizeof(roce::Ring));
    scramble(&inbox.indexes[0].producer, sizeof(uint64_t));
    scramble(&inbox.indexes[0].consumer, sizeof(uint64_t));
    b.wake();
    EXPECT_EQ(b.xstat("rx_drop_broken_ring"), before + 1);
  }
  expect_a_working_write();
}

// The rings' locks are first assigned to a live poll group, as if it had been stopped while holding them, and
// then to a dead one.
TEST_F(Rings, ThatAWriterLeftLockedBlockNobodyAndAreFreedAfterItsDeath) {
  roce::Inbox& inbox = inbox_of_b();
  const auto locked = std::span(inbox.indexes).first(roce::Inbox::kRings - 1);
  for (roce::Ring::Indexes& ring : locked) ring.writer = inbox.description.id;
  expect_a_working_write();
  for (roce::Ring::Indexes& ring : locked) ring.writer = inbox.description.id ^ 1U << 31;
  inbox.rings_used = UINT32_MAX;
  b.wake();
  b.progress();
  for (const roce::Ring::Indexes& ring : locked) EXPECT_EQ(ring.writer, 0U);
}

// This test finds the most when it runs under the sanitizers.
TEST_F(Rings, WithCorruptRecordsWriteNothingOutsideAnMr) {
  Buffer& guarded = b.make_buffer(3 * 4096, 0);
  const Bytes before = guarded.bytes;
  ibv_mr* middle = check(rdmapmd_reg_mr(b.pd, &guarded.bytes[4096], 4096, kAllAccess));
  const Buffer& from = a.make_buffer(64);
  roce::Inbox& inbox = inbox_of_b();
  for (int round = 0; round < 300; ++round) {
    const Pair pair = connect();
    post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                  .sg_list = {from.all()},
                  .remote = {guarded.address(8192 - 64), middle->rkey}});
    // Corrupt one byte of the new record's stamp or headers.
    scramble(inbox.ring(0).at(inbox.indexes[0].consumer).at(random() % 44), 1);
    b.wake();
    settle();
    a.destroy(pair.a);
    b.destroy(pair.b);
  }
  EXPECT_GT(b.xstat("rx_drop_broken_ring"), 0U);
  EXPECT_EQ(guarded.slice(0, 4096), Bytes(before.begin(), before.begin() + 4096));
  EXPECT_EQ(guarded.slice(8192, 4096), Bytes(before.begin() + 8192, before.end()));
  EXPECT_EQ(rdmapmd_dereg_mr(middle), 0);
  expect_a_working_write();
}

TEST_F(Rings, ACorruptXrcTargetTableGivesOnlyAttributesInRange) {
  rdmapmd_xrcd* xrcd = check(b.try_xrcd());
  const uint32_t srq = number_of(b.make_xrc_srq(b.xrc_srq_init(xrcd, b.cq)));
  const Buffer& buffer = a.make_buffer(8);
  for (size_t at = 0; at < sizeof(ibv_qp_attr); ++at) {
    const auto psn = static_cast<uint32_t>(0xabc000 + at);
    const Pair pair = connect({a.make_xrc_initiator(), b.make_xrc_target(xrcd)}, {.psn = psn});
    // The table holds two copies of the target's ibv_qp_attr. Each is found by its adjacent rq_psn and
    // sq_psn.
    const std::span table =
        segment([](std::span<uint8_t> bytes) {
          return std::string_view(reinterpret_cast<char*>(bytes.data()), 256).find("/xrc/") !=
                 std::string_view::npos;
        }).subspan(1 << 20, 256 << 10);
    const auto mark = std::bit_cast<std::array<uint8_t, 4>>(psn);
    for (auto found = table.begin();
         (found = std::search(found, table.end(), mark.begin(), mark.end())) != table.end(); found += 8)
      if (std::equal(mark.begin(), mark.end(), found + 4))
        (&*found - offsetof(ibv_qp_attr, rq_psn))[at] = 0xff;
    post(pair.a, {.opcode = IBV_WR_RDMA_READ, .sg_list = {buffer.sge(0, 0)}, .srq = srq});
    settle();
    const ibv_qp_attr seen = attributes_of(pair.b);
    EXPECT_TRUE(seen.qp_state <= IBV_QPS_ERR && seen.path_mtu <= IBV_MTU_4096 &&
                seen.max_dest_rd_atomic <= 128 && seen.timeout < 32 && seen.dest_qp_num >> 24 == 0)
        << "byte " << at;
    EXPECT_EQ(a.destroy(pair.a) + b.destroy(pair.b), 0);
  }
}

TEST_F(Rings, ThatAreFullApplyBackPressureAndLoseNothing) {
  rdmapmd_qp_init init = b.qp_init(nullptr, IBV_QPT_UC);
  const Pair pair = connect({a.make_qp(a.qp_init(nullptr, IBV_QPT_UC)), b.make_qp(init)},
                            {.mtu = IBV_MTU_4096, .type = IBV_QPT_UC});
  const Buffer& from = a.make_buffer(4 << 20);
  const Buffer& to = b.make_buffer(4 << 20);
  post_recv(pair.b, 1, {to.all()});
  post(pair.a, {.sg_list = {from.all()}});
  for (int i = 0; i < 100; ++i) a.progress();
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_TRUE(to.bytes == from.bytes);
}

}  // namespace
}  // namespace rdmapmd::test
