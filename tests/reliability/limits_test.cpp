// Each resource is allocated until its limit refuses more. EAL's 256 MiB bounds the memory.
#include <fmt/format.h>
#include <ranges>

#include "conformance/conformance.h"
#include "reliability/allocation_faults.h"
#include "support/card_fabric.h"
#include "support/connecting.h"
#include "support/manual.h"

namespace rdmapmd::test {
namespace {

class Limits : public Conformance {
 protected:
  // Creates objects until a call fails with ENOMEM, and returns how many it created. The error must name the
  // limit, or whatever ran out first.
  template <class T, class Make>
  int64_t fill(int64_t limit, Make make, int (*destroy)(T*)) {
    std::vector<T*> made;
    while (std::ssize(made) <= limit)
      if (made.emplace_back(make()) == nullptr) break;
    EXPECT_EQ(errno_of(made.back()), ENOMEM) << rdmapmd_error();
    std::erase(made, nullptr);
    const std::regex cause(
        fmt::format("limit of {} |too few|out of memory|no more mappings|doorbell records", limit));
    EXPECT_TRUE(std::regex_search(rdmapmd_error(), cause)) << rdmapmd_error();
    const int64_t count = std::ssize(made);
    EXPECT_GT(count, 0);
    EXPECT_EQ(destroy(made.back()), 0);
    EXPECT_NE(made.back() = make(), nullptr)
        << "a destroyed object can be created again: " << rdmapmd_error();
    for (T* each : std::views::reverse(made)) EXPECT_EQ(destroy(each), 0);
    return count;
  }

  void expect_to_work() { EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS); }
  [[nodiscard]] bool is_software() const { return has(IBV_DEVICE_SRQ_RESIZE); }
};
RDMAPMD_FOR_EVERY_DRIVER(Limits);

TEST_P(Limits, OfCqsSrqsAndQpsEndInEnomem) {
  rdmapmd_cq_init cq{.size = sizeof cq, .entries = 1};
  rdmapmd_srq_init srq = a.srq_init(1);
  rdmapmd_qp_init qp = a.qp_init();
  qp.cap = {1, 1, 1, 1};
  const std::array made{
      fill(
          a.limits().max_cq, [&] { return rdmapmd_create_cq(a.group, &cq); }, rdmapmd_destroy_cq),
      fill(
          a.limits().max_srq, [&] { return rdmapmd_create_srq(a.group, &srq); }, rdmapmd_destroy_srq),
      fill(
          is_software() ? 131'070 : a.limits().max_qp, [&] { return rdmapmd_create_qp(a.group, &qp); },
          rdmapmd_destroy_qp)};
  if (is_software()) {
    EXPECT_EQ(made, (std::array<int64_t, 3>{a.limits().max_cq - 1, a.limits().max_srq, 131'070}));
  }
  expect_to_work();
}

// PDs and AHs are exhausted only on the software adapter. A card has millions of PDs, and only memory bounds
// its AHs.
TEST_P(Limits, OfMrsPdsMwsAndAhsEndInEnomem) {
  // The card models are slow with tens of thousands of DMA mappings.
  if (auto* cards = dynamic_cast<CardFabric*>(fabric.get()))
    reopen([=] { cards->slot(Side::a).max_mappings = 1000; });
  std::array<uint8_t, 8> bytes{};
  const ibv_ah_attr address = QpParams{}.attributes(b.gid(), 0).ah_attr;
  // A million MRs take seconds. The software adapter has the same MR table on every link, so only shm fills
  // it.
  if (!is_software() || std::string_view(GetParam().name) == "shm") {
    const int64_t mrs = fill(
        a.limits().max_mr, [&] { return rdmapmd_reg_mr(a.pd, bytes.data(), bytes.size(), 0); },
        rdmapmd_dereg_mr);
    EXPECT_TRUE(!is_software() || (mrs == a.limits().max_mr && mrs >= 1'000'000)) << mrs;
  }
  if (is_software()) {
    fill(a.limits().max_pd, [&] { return rdmapmd_alloc_pd(a.device); }, rdmapmd_dealloc_pd);
    fill(a.limits().max_mw, [&] { return rdmapmd_alloc_mw(a.pd, IBV_MW_TYPE_1); }, rdmapmd_dealloc_mw);
    fill(a.limits().max_ah, [&] { return rdmapmd_create_ah(a.pd, &address); }, rdmapmd_destroy_ah);
  }
  expect_to_work();
}

TEST_P(Limits, OfEndpointsEndInEnomem) {
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_TCP};
  EXPECT_EQ(fill(262'144, [&] { return rdmapmd_cm_create(a.group, &init); }, rdmapmd_cm_destroy), 262'144);
}

TEST_P(Limits, OfSizesAreCheckedBeforeAnythingIsAllocated) {
  const Pair pair = connect();
  const uint32_t half = a.port().max_msg_sz / 2 + 1;
  const SendWr huge{.opcode = IBV_WR_RDMA_WRITE, .sg_list = {{0, half, 0}, {0, half, 0}}};
  rdmapmd_cq_init cq{.size = sizeof cq, .entries = static_cast<uint32_t>(a.limits().max_cqe) + 1};
  rdmapmd_srq_init srq = a.srq_init(static_cast<uint32_t>(a.limits().max_srq_wr) + 1);
  rdmapmd_qp_init qp = a.qp_init();
  qp.cap.max_send_wr = static_cast<uint32_t>(a.limits().max_qp_wr) + 1;
  {
    const AllocationFaults none(0);
    EXPECT_EQ(try_post(pair.a, huge), EINVAL);
  }
  // Three allocations may succeed, one for each error message.
  const AllocationFaults faults(3);
  EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, &cq)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_srq(a.group, &srq)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_create_qp(a.group, &qp)), EINVAL);
}

TEST_P(Limits, OfTheSoftwareAdapterAreThoseOfTheManual) {
  RDMAPMD_NEEDS(is_software(), "fixed limits, since its firmware sets them");
  const ibv_device_attr& limits = a.limits();
  std::map cells = column_of("limits.md", "Software adapter");
  for (const auto& [row, value] :
       std::map<std::string, int64_t>{{"Bytes in a message", a.port().max_msg_sz},
                                      {"Bytes of inline data", a.info.max_inline_data},
                                      {"SGEs in a WR", limits.max_sge},
                                      {"WRs in a send or receive queue", limits.max_qp_wr},
                                      {"Outstanding reads and atomics on a QP", limits.max_qp_rd_atom},
                                      {"WRs in an SRQ", limits.max_srq_wr},
                                      {"CQEs in a CQ", limits.max_cqe},
                                      {"CQs", limits.max_cq},
                                      {"SRQs", limits.max_srq},
                                      {"PDs", limits.max_pd},
                                      {"Memory regions", limits.max_mr},
                                      {"Memory windows", limits.max_mw},
                                      {"Address handles", limits.max_ah},
                                      {"QPs in a multicast group", limits.max_mcast_qp_attach}}) {
    std::erase(cells[row], ',');
    EXPECT_EQ(cells[row], std::to_string(value)) << row;
  }
}

}  // namespace
}  // namespace rdmapmd::test
