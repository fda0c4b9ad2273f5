// Shared-memory rings that are full, or that hold what no correct peer writes.
#include <gtest/gtest.h>

#include <fstream>

#include "support/two_nodes.h"

namespace rdmapmd::test {
namespace {

class Rings : public testing::Test, protected TwoNodes {
 protected:
  Rings() : TwoNodes(make_shm_fabric()) {}

  // Returns this process's mappings with a given name. Each ring appears twice, since both of its ends are in
  // this process.
  static std::vector<std::span<uint8_t>> mapped(std::string_view name = "memfd:rdmapmd") {
    std::vector<std::span<uint8_t>> found;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find(name) == std::string::npos) continue;
      const auto at = [&line](size_t start) {
        return reinterpret_cast<uint8_t*>(std::stoull(line.substr(start), nullptr, 16));
      };
      found.emplace_back(at(0), at(line.find('-') + 1));
    }
    return found;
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

TEST_F(Rings, FullOfGarbageAreDroppedAndRecreated) {
  expect_a_working_write();
  for (const std::span ring : mapped())
    std::ranges::generate(ring, [this] { return static_cast<uint8_t>(random() >> 8); });
  settle();
  EXPECT_EQ(b.xstat("rx_drop_broken_ring"), 1U);
  expect_a_working_write();
}

// This test finds the most when it runs under the sanitizers.
TEST_F(Rings, WithCorruptRecordsWriteNothingOutsideAnMr) {
  Buffer& guarded = b.make_buffer(3 * 4096, 0);
  const Bytes before = guarded.bytes;
  ibv_mr* middle = check(rdmapmd_reg_mr(b.pd, &guarded.bytes[4096], 4096, kAllAccess));
  const Buffer& from = a.make_buffer(64);
  for (int round = 0; round < 300; ++round) {
    const Pair pair = connect();
    const std::vector<std::span<uint8_t>> rings = mapped();
    const std::vector<Bytes> old = [&] {
      std::vector<Bytes> copies;
      for (const std::span ring : rings) copies.emplace_back(ring.begin(), ring.end());
      return copies;
    }();
    post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                  .sg_list = {from.all()},
                  .remote = {guarded.address(8192 - 64), middle->rkey}});
    // Corrupt one byte of the new record's headers. The first 384 bytes hold the ring's indexes, and are left
    // alone.
    for (size_t i = 0; i < rings.size(); ++i)
      if (const auto record =
              std::mismatch(rings[i].begin() + 384, rings[i].end(), old[i].begin() + 384).first;
          record != rings[i].end())
        record[random() % 32] = static_cast<uint8_t>(random() >> 8);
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
    const std::span table = mapped("SYSV").front().first(1 << 20);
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
