// Direct transfers between processes, one of which stops, dies or is replaced at the worst moment.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include <thread>

#include "support/forked.h"
#include "support/require.h"
#include "support/sleeping.h"

namespace rdmapmd::test {
namespace {

constexpr size_t kTargetSize = 64 << 10;

// The test's process has one end of a connection, and a forked child has the other.
class TwoProcesses : public testing::Test {
 protected:
  // What each process publishes in shared memory, so that the other can connect to it.
  struct EndInfo {
    std::atomic<uint32_t> qp;
    Remote memory;
    std::atomic<bool> is_connected;
  };
  using Work = std::function<bool(Node& own, rdmapmd_qp* qp, Buffer& buffer)>;

  // Yama lets a child reach its parent only by consent. Without Yama the call fails, and is not needed.
  TwoProcesses() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
  ~TwoProcesses() override { munmap(infos, 2 * sizeof(EndInfo)); }

  static void connect_end(Node& own, rdmapmd_qp* qp, const Buffer& buffer, EndInfo& mine,
                          const EndInfo& other) {
    mine.memory = buffer.at(0);
    mine.qp = rdmapmd_qp_num(qp);
    repeat_until(std::this_thread::yield, [&] { return other.qp != 0; });
    bring_up(qp, QpParams{.timeout = 10}.attributes(own.gid(), other.qp));
    mine.is_connected = true;
    repeat_until(std::this_thread::yield, [&] { return other.is_connected.load(); });
  }
  void start(const Work& work) {
    child.emplace([&] {
      Node own(devargs);
      rdmapmd_qp* own_qp = own.make_qp();
      Buffer& own_buffer = own.make_buffer(kTargetSize);
      connect_end(own, own_qp, own_buffer, infos[1], infos[0]);
      return work(own, own_qp, own_buffer);
    });
    connect_end(node, qp, buffer, infos[0], infos[1]);
  }
  static ibv_wc_status write(Node& own, rdmapmd_qp* from, ibv_sge source, Remote target) {
    post(from, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {source}, .remote = target});
    return next_completion(own).status;
  }

  // Starts a child that makes one RDMA write to this process, and stops it on entry to process_vm_writev, or
  // on its exit from it.
  void stop_a_writer(bool on_entry, ibv_wc_status expected, bool source_faults = false) {
    start([=, this](Node& own, rdmapmd_qp* own_qp, const Buffer& own_buffer) {
      ibv_sge source = own_buffer.all();
      if (source_faults) {
        void* pages = mmap(nullptr, kTargetSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        source = {reinterpret_cast<uintptr_t>(pages), kTargetSize,
                  check(rdmapmd_reg_mr(own.pd, pages, kTargetSize, 0))->lkey};
        munmap(pages, kTargetSize);
      }
      require(ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 && raise(SIGSTOP) == 0,
              "a child can be traced");
      return write(own, own_qp, source, infos[0].memory) == expected;
    });
    const auto next_stop = [pid = child->pid()](bool resume) {
      int status = 0;
      __ptrace_syscall_info call{};
      require((!resume || ptrace(PTRACE_SYSCALL, pid, nullptr, nullptr) == 0) &&
                  waitpid(pid, &status, 0) == pid && WIFSTOPPED(status),
              "the child stops");
      ptrace(PTRACE_SETOPTIONS, pid, nullptr, PTRACE_O_TRACESYSGOOD);
      ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call);
      return call.op == PTRACE_SYSCALL_INFO_ENTRY && call.entry.nr == SYS_process_vm_writev;
    };
    for (bool resume = false; !next_stop(resume);) resume = true;
    if (!on_entry) next_stop(true);
  }
  bool child_succeeds_when_resumed() {
    ptrace(PTRACE_DETACH, child->pid(), nullptr, nullptr);
    poll_until(node, [this] { return child->has_ended(); });
    return child->succeeds();
  }

  const std::string devargs = "shm,name=test" + std::to_string(getpid());
  EndInfo* infos = static_cast<EndInfo*>(
      mmap(nullptr, 2 * sizeof(EndInfo), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  Node node{devargs};
  rdmapmd_qp* qp = node.make_qp();
  Buffer& buffer = node.make_buffer(kTargetSize);
  const Bytes before = buffer.bytes;
  std::optional<Forked> child;
};

TEST_F(TwoProcesses, AWriteToAProcessThatWasStoppedWhilePollingCompletes) {
  start([](Node& own, rdmapmd_qp*, const Buffer&) -> bool {
    for (;;) own.progress();
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  child->send(SIGSTOP);
  ASSERT_EQ(write(node, qp, buffer.sge(0, 64), infos[1].memory), IBV_WC_SUCCESS);
  post(qp, {.opcode = IBV_WR_RDMA_READ, .sg_list = {buffer.sge(64, 64)}, .remote = infos[1].memory});
  ASSERT_EQ(next_completion(node).status, IBV_WC_SUCCESS);
  EXPECT_EQ(buffer.slice(0, 64), buffer.slice(64, 64));
}

TEST_F(TwoProcesses, AWriterStoppedAfterItsChecksDoesNotWriteAfterDeregistration) {
  stop_a_writer(true, IBV_WC_REM_ACCESS_ERR);
  check(node.destroy(buffer.mr));
  EXPECT_TRUE(child_succeeds_when_resumed());
  EXPECT_TRUE(buffer.bytes == before);
}

TEST_F(TwoProcesses, AWriterStoppedAfterItsChecksDoesNotWriteAfterTheQpIsDestroyed) {
  stop_a_writer(true, IBV_WC_RETRY_EXC_ERR);
  check(node.destroy(qp));
  EXPECT_TRUE(child_succeeds_when_resumed());
  EXPECT_TRUE(buffer.bytes == before);
}

TEST_F(TwoProcesses, AStoppedWriterIsNotHarmedByTheDeregistrationOfAnotherRegion) {
  stop_a_writer(true, IBV_WC_SUCCESS);
  check(node.destroy(node.make_buffer(1).mr));
  EXPECT_TRUE(child_succeeds_when_resumed());
  EXPECT_TRUE(buffer.bytes != before);
}

TEST_F(TwoProcesses, AWriterStoppedAfterItsCopyDoesNotDelayDeregistration) {
  stop_a_writer(false, IBV_WC_SUCCESS);
  check(node.destroy(buffer.mr));
  EXPECT_TRUE(child_succeeds_when_resumed());
}

TEST_F(TwoProcesses, AWriterStoppedOrKilledInTheMiddleOfItsCopyDoesNotDelayDeregistration) {
  stop_a_writer(false, IBV_WC_LOC_PROT_ERR, true);
  check(node.destroy(buffer.mr));
  child->send(SIGKILL);
  check(node.destroy(node.make_buffer(1).mr));
  EXPECT_TRUE(buffer.bytes == before);
}

// A process keeps its pid across exec, so the pid now belongs to another program.
TEST_F(TwoProcesses, AProcessThatHasCalledExecIsNotWritten) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  start([](Node&, rdmapmd_qp*, const Buffer& own_buffer) {
    const auto last = [&] { return static_cast<const volatile uint8_t&>(own_buffer.bytes.back()); };
    for (const uint8_t first = last(); last() == first;) std::this_thread::yield();
    return execlp("sleep", "sleep", "60", nullptr) == 0;
  });
  close(ends[1]);
  char none = 0;
  for (pollfd execed{ends[0], POLLIN}; poll(&execed, 1, 1) == 0;) {
    ++buffer.bytes.back();
    if (write(node, qp, buffer.all(), infos[1].memory) != IBV_WC_SUCCESS) break;
  }
  EXPECT_EQ(read(ends[0], &none, 1), 0);
  close(ends[0]);
  EXPECT_NE(write(node, qp, buffer.all(), infos[1].memory), IBV_WC_SUCCESS);
}

// The kernel's copy may store its bytes in any order.
TEST_F(TwoProcesses, TheLastByteOfAWriteArrivesLast) {
  constexpr uint8_t kRounds = 100;
  const auto await = [](const Buffer& own_buffer, uint8_t round) {
    const uint8_t* last = &own_buffer.bytes[kTargetSize / 2 - 1];
    for (int spins = 1; __atomic_load_n(last, __ATOMIC_ACQUIRE) != round; ++spins)
      if (spins % 10'000 == 0) std::this_thread::yield();
    return std::all_of(std::reverse_iterator(last), std::reverse_iterator(own_buffer.bytes.data()),
                       [round](uint8_t byte) { return byte == round; });
  };
  const auto send = [](Node& own, rdmapmd_qp* own_qp, Buffer& own_buffer, Remote to, uint8_t round) {
    std::ranges::fill(std::span(own_buffer.bytes).last(kTargetSize / 2), round);
    return write(own, own_qp, own_buffer.sge(kTargetSize / 2, kTargetSize / 2), to) == IBV_WC_SUCCESS;
  };
  std::ranges::fill(buffer.bytes, 0);
  start([&, this](Node& own, rdmapmd_qp* own_qp, Buffer& own_buffer) {
    std::ranges::fill(own_buffer.bytes, 0);
    bool is_whole = true;
    for (uint8_t round = 1; round <= kRounds; ++round)
      is_whole &= send(own, own_qp, own_buffer, infos[0].memory, round) && await(own_buffer, round);
    return is_whole;
  });
  for (uint8_t round = 1; round <= kRounds; ++round) {
    EXPECT_TRUE(await(buffer, round));
    ASSERT_TRUE(send(node, qp, buffer, infos[1].memory, round));
  }
  EXPECT_TRUE(child->succeeds());
}

}  // namespace
}  // namespace rdmapmd::test
