// Memory regions, and the access that their L_Keys and R_Keys grant.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <set>

#include "conformance.h"

namespace rdmapmd::test {
namespace {

class Memory : public Conformance {
 protected:
  // Runs the WR on a new connection. It must fail with a remote access error and leave `target` unchanged.
  void expect_access_error(const SendWr& request, const Buffer& target) {
    const Bytes before = target.bytes;
    const Pair pair = connect();
    if (request.opcode != IBV_WR_RDMA_WRITE && request.opcode != IBV_WR_RDMA_READ && !has_atomics()) {
      EXPECT_EQ(try_post(pair.a, request), EOPNOTSUPP);
      return;
    }
    EXPECT_TRUE(is_refused(pair, request, IBV_WC_REM_ACCESS_ERR));
    EXPECT_EQ(target.bytes, before);
    EXPECT_EQ(b.events(), (Events{{IBV_EVENT_QP_ACCESS_ERR, pair.b}}));
    EXPECT_EQ(state_of(pair.a), IBV_QPS_ERR);
    EXPECT_EQ(state_of(pair.b), IBV_QPS_ERR);
  }

  static constexpr std::array kRemoteOpcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
                                             IBV_WR_ATOMIC_CMP_AND_SWP};
  Buffer& local = a.make_buffer(4096);
};
RDMAPMD_FOR_EVERY_DRIVER(Memory);

TEST_P(Memory, RegistrationRefusesInvalidArguments) {
  void* address = local.bytes.data();
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, address, 8, IBV_ACCESS_REMOTE_WRITE)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, address, 8, IBV_ACCESS_REMOTE_ATOMIC)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, address, SIZE_MAX, 0)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, nullptr, 8, 0)), EINVAL);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, address, 8, IBV_ACCESS_ON_DEMAND)), EOPNOTSUPP);
}

TEST_P(Memory, AZeroLengthMrGrantsNoAccessUntilItIsReregisteredLonger) {
  EXPECT_EQ(rdmapmd_dereg_mr(check(rdmapmd_reg_mr(b.pd, nullptr, 0, kAllAccess))), 0);
  Buffer target(8);
  ibv_mr* region = check(rdmapmd_reg_mr(b.pd, target.bytes.data(), 0, kAllAccess));
  const auto resize = [&](size_t length) {
    return rdmapmd_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, target.bytes.data(), length, 0);
  };
  const auto write = [&] {
    return SendWr{.opcode = IBV_WR_RDMA_WRITE,
                  .sg_list = {local.sge(0, 1)},
                  .remote = {target.address(0), region->rkey}};
  };
  EXPECT_EQ(run(connect(), {.opcode = IBV_WR_RDMA_WRITE, .remote = write().remote}), IBV_WC_SUCCESS);
  expect_access_error(write(), target);
  EXPECT_EQ(resize(8), 0);
  EXPECT_EQ(run(connect(), write()), IBV_WC_SUCCESS);
  until([&] { return target.bytes[0] == local.bytes[0]; });
  const SendWr earlier = write();
  EXPECT_EQ(resize(0), 0);
  expect_access_error(earlier, target);
  expect_access_error(write(), target);
  EXPECT_EQ(rdmapmd_dereg_mr(region), 0);
}

TEST_P(Memory, RkeysAreNotSequential) {
  std::set<uint32_t> steps;
  uint32_t previous = 0;
  for (int i = 0; i < 64; ++i) {
    const Buffer& buffer = b.make_buffer(8);
    steps.insert(buffer.rkey - std::exchange(previous, buffer.rkey));
    b.destroy(buffer.mr);
  }
  EXPECT_GT(steps.size(), 32U);
}

TEST_P(Memory, AWrongRkeyIsARemoteAccessError) {
  const Buffer& target = b.make_buffer(8);
  for (const ibv_wr_opcode opcode : kRemoteOpcodes)
    for (const uint32_t flipped : {1U, 1U << 8, 1U << 31})
      expect_access_error({.opcode = opcode,
                           .sg_list = {local.sge(0, 8)},
                           .remote = {target.address(0), target.rkey ^ flipped}},
                          target);
}

TEST_P(Memory, AWrongRkeyInAWriteWithImmediateFailsTheReceiveWr) {
  RDMAPMD_NEEDS_IB_TRANSPORT("IB semantics for RDMA WRITE with immediate");
  const Buffer& target = b.make_buffer(8);
  const SendWr write{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                     .sg_list = {local.sge(0, 8)},
                     .remote = {target.address(0), target.rkey ^ 1}};
  const Pair pair = connect();
  post_recv(pair.b, 1);
  post_recv(pair.b, 2);
  EXPECT_EQ(run(pair, write), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(outcomes(b.cq, 2), (Outcomes{{1, IBV_WC_LOC_ACCESS_ERR}, {2, IBV_WC_WR_FLUSH_ERR}}));
  EXPECT_EQ(b.events(), Events{});
  // If no receive WR is posted, an asynchronous event reports the error instead.
  expect_access_error(write, target);
}

TEST_P(Memory, AnRkeyOfAnotherPdIsARemoteAccessError) {
  const Buffer& target = b.make_buffer(8, kAllAccess, b.make_pd());
  for (const ibv_wr_opcode opcode : kRemoteOpcodes)
    expect_access_error({.opcode = opcode, .sg_list = {local.sge(0, 8)}, .remote = target.at(0)}, target);
}

TEST_P(Memory, EachOperationNeedsItsOwnAccessFlag) {
  for (const auto& [opcode, flag] : {std::pair{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
                                     {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
                                     {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC}}) {
    const Buffer& target = b.make_buffer(8, kAllAccess & ~unsigned{flag});
    expect_access_error({.opcode = opcode, .sg_list = {local.sge(0, 8)}, .remote = target.at(0)}, target);
  }
}

TEST_P(Memory, AnRkeyGrantsNoAccessOutsideItsMr) {
  // iWARP checks an RDMA WRITE segment by segment, so there it must fit in one.
  const size_t size = a.is_iwarp() ? 1024 : 4096;
  const Buffer& target = b.make_buffer(size);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
    for (const uint64_t address : {target.address(1), target.address(0) - 1, UINT64_MAX - 7})
      expect_access_error(
          {.opcode = opcode, .sg_list = {local.sge(0, size)}, .remote = {address, target.rkey}}, target);
}

TEST_P(Memory, AnRkeyIsInvalidAfterDeregistration) {
  const Buffer& target = b.make_buffer(8);
  ASSERT_EQ(b.destroy(target.mr), 0);
  for (const ibv_wr_opcode opcode : kRemoteOpcodes)
    expect_access_error({.opcode = opcode, .sg_list = {local.sge(0, 8)}, .remote = target.at(0)}, target);
}

TEST_P(Memory, DeregistrationStopsAWriteInMidMessage) {
  const Buffer& target = b.make_buffer(4096);
  const Pair pair = connect();
  cable().script(Side::a, {pass}, hold);
  post(pair.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {local.all()}, .remote = target.at(0)});
  settle();
  ASSERT_EQ(b.destroy(target.mr), 0);
  const Bytes then = target.bytes;
  cable().release(Side::a);
  EXPECT_TRUE(completion(a.cq).status == IBV_WC_REM_ACCESS_ERR || a.is_iwarp());
  EXPECT_EQ(state_of(pair.a), IBV_QPS_ERR);
  EXPECT_EQ(target.bytes, then);
}

TEST_P(Memory, ARetriedSendWrChecksItsLkeyAgain) {
  RDMAPMD_NEEDS_RNR();
  const Pair pair = connect();
  post(pair.a, {.sg_list = {local.sge(0, 8)}});
  settle();
  ASSERT_EQ(a.destroy(local.mr), 0);
  EXPECT_EQ(completion(a.cq).status, IBV_WC_LOC_PROT_ERR);
}

TEST_P(Memory, AReceiveWrChecksItsLkeyWhenAMessageArrives) {
  const Buffer& target = b.make_buffer(8);
  const Bytes before = target.bytes;
  const Pair pair = connect();
  post_recv(pair.b, 1, {target.all()});
  ASSERT_EQ(b.destroy(target.mr), 0);
  EXPECT_TRUE(is_refused(pair, {.sg_list = {local.sge(0, 8)}}, IBV_WC_REM_OP_ERR));
  EXPECT_EQ(outcomes(b.cq, 1), (Outcomes{{1, IBV_WC_LOC_PROT_ERR}}));
  EXPECT_EQ(target.bytes, before);
}

TEST_P(Memory, ALocalProtectionErrorCompletesInOrder) {
  const Pair pair = connect();
  post_recv(pair.b, 1);
  post(pair.a, {.id = 1}, RDMAPMD_MORE);
  post(pair.a, {.id = 2, .sg_list = {local.sge(4090, 8)}}, RDMAPMD_MORE);
  post(pair.a, {.id = 3});
  EXPECT_EQ(outcomes(a.cq, 3), (Outcomes{{1}, {2, IBV_WC_LOC_PROT_ERR}, {3, IBV_WC_WR_FLUSH_ERR}}));
}

TEST_P(Memory, AReadNeedsLocalWriteAccess) {
  const Buffer& read_only = a.make_buffer(8, 0);
  const Bytes before = read_only.bytes;
  EXPECT_EQ(run(connect(),
                {.opcode = IBV_WR_RDMA_READ, .sg_list = {read_only.all()}, .remote = b.make_buffer(8).at(0)}),
            IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(read_only.bytes, before);
}

TEST_P(Memory, MustBeMappedWithTheRequestedAccess) {
  RDMAPMD_SKIP_IF_EMULATED("MADV_POPULATE_READ and MADV_POPULATE_WRITE do nothing");
  const auto page = static_cast<size_t>(getpagesize());
  auto* pages = static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, pages, page, IBV_ACCESS_LOCAL_WRITE)), EFAULT);
  ASSERT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, pages + 1, page, 0)), EFAULT);
  EXPECT_EQ(rdmapmd_dereg_mr(rdmapmd_reg_mr(a.pd, pages, page, IBV_ACCESS_REMOTE_READ)), 0);
  ASSERT_EQ(munmap(pages, 2 * page), 0);
  EXPECT_EQ(errno_of(rdmapmd_reg_mr(a.pd, pages, page, 0)), EFAULT);
}

// Up to Linux 6.1, a read-only VFIO mapping pins whichever page a read finds, such as the zero page. The
// first write then moves the program to a copy that the card does not see. Counting page faults shows this on
// any kernel.
TEST_P(Memory, AReadOnlyMrOverUntouchedPagesSendsWhatIsWrittenLater) {
  RDMAPMD_SKIP_IF_EMULATED("MADV_POPULATE_WRITE does nothing");
  const auto page = static_cast<size_t>(getpagesize());
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  // The MR also covers the first page, which stays read-only.
  constexpr size_t kPages = 32;
  auto* pages =
      static_cast<uint8_t*>(mmap(nullptr, kPages * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const std::span writable(pages + page, (kPages - 1) * page);
  ASSERT_EQ(mprotect(writable.data(), writable.size(), PROT_READ | PROT_WRITE), 0);
  ibv_mr* region = check(rdmapmd_reg_mr(a.pd, pages, kPages * page, 0));
  const int64_t before = faults();
  std::memset(writable.data(), 7, writable.size());
  EXPECT_TRUE(!is_card() || faults() - before < int64_t{kPages} - 1) << "every page was copied on write";

  const Buffer& target = b.make_buffer(8);
  const Pair pair = connect();
  post_recv(pair.b, 1, {target.all()});
  EXPECT_EQ(run(pair, {.sg_list = {{reinterpret_cast<uintptr_t>(&writable.back()) - 7, 8, region->lkey}}}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(outcomes(b.cq, 1), Outcomes{{1}});
  EXPECT_EQ(target.bytes, Bytes(8, 7));
  EXPECT_EQ(rdmapmd_dereg_mr(region), 0);
  EXPECT_EQ(munmap(pages, kPages * page), 0);
}

TEST_P(Memory, AnMrCanHaveAChosenIova) {
  Buffer& target = b.make_buffer(4096);
  // A card translates whole pages, so the IOVA and the virtual address must have the same page offset.
  const bool translates_pages = is_card();
  uint64_t chosen = 0x7001;
  ibv_mr* region = rdmapmd_reg_mr_iova(b.pd, target.bytes.data(), 4096, chosen, kAllAccess);
  if (translates_pages) {
    EXPECT_EQ(errno_of(region), EINVAL);
    chosen = 0x7000 + target.address(0) % 4096;
    region = rdmapmd_reg_mr_iova(b.pd, target.bytes.data(), 4096, chosen, kAllAccess);
  }
  check(region);
  SendWr write{
      .opcode = IBV_WR_RDMA_WRITE, .sg_list = {local.sge(0, 96)}, .remote = {chosen + 4000, region->rkey}};
  EXPECT_EQ(run(connect(), write), IBV_WC_SUCCESS);
  EXPECT_EQ(target.slice(4000, 96), local.slice(0, 96));
  write.remote.address = target.address(0);
  expect_access_error(write, target);
  EXPECT_EQ(rdmapmd_dereg_mr(region), 0);
}

TEST_P(Memory, ReregistrationChangesTranslationAccessAndPd) {
  rdmapmd_pd* other_pd = b.make_pd();
  const Buffer& first = b.make_buffer(8);
  Buffer second(8);
  ibv_mr* region = first.mr;
  const auto write_to = [&](const Buffer& buffer) {
    return SendWr{.opcode = IBV_WR_RDMA_WRITE,
                  .sg_list = {local.sge(0, 8)},
                  .remote = {buffer.address(0), region->rkey}};
  };
  EXPECT_EQ(
      rdmapmd_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE),
      -EINVAL);
  EXPECT_EQ(run(connect(), write_to(first)), IBV_WC_SUCCESS);
  ASSERT_EQ(rdmapmd_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, second.bytes.data(), 8, 0), 0);
  expect_access_error(write_to(first), first);
  EXPECT_EQ(run(connect(), write_to(second)), IBV_WC_SUCCESS);
  EXPECT_EQ(second.bytes, local.slice(0, 8));
  ASSERT_EQ(rdmapmd_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_LOCAL_WRITE),
            0);
  expect_access_error(write_to(second), second);
  ASSERT_EQ(rdmapmd_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_PD, other_pd, nullptr,
                             0, kAllAccess),
            0);
  expect_access_error(write_to(second), second);
  EXPECT_EQ(b.destroy(other_pd), -EBUSY);
}

}  // namespace
}  // namespace rdmapmd::test
