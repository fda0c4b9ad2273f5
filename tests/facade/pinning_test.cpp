// An MR must act as if its pages were pinned, whatever becomes of its mapping. An access reaches the
// registered pages, or completes with an error. It never kills the process, and never reaches other memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cfenv>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <functional>
#include <future>

#include "facade/verbs.h"

namespace rdmapmd::test {
namespace {

const uint32_t kPage = static_cast<uint32_t>(getpagesize()), kSize = 16 * kPage;
constexpr int kProt = PROT_READ | PROT_WRITE;
constexpr uint8_t kRegistered = 'A', kForeign = 'S', kSent = 'W';

uint8_t* map_filled(uint8_t byte, void* at = nullptr, int flags = 0) {
  auto* bytes = static_cast<uint8_t*>(mmap(at, kSize, kProt, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
  std::memset(bytes, byte, kSize);
  return bytes;
}

bool is_all(const uint8_t* bytes, size_t size, uint8_t byte) {
  return std::all_of(bytes, bytes + size, [byte](uint8_t each) { return each == byte; });
}

// The ways in which a WR accesses the MR under test.
enum class Use : uint8_t { written, read, added_to, sent, received_into, read_into };
constexpr std::array kUses{Use::written, Use::read,          Use::added_to,
                           Use::sent,    Use::received_into, Use::read_into};

class Pinning : public Verbs {
 protected:
  Pinning() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  ~Pinning() override { munmap(other->addr, kSize); }

  ibv_mr* registered(void* bytes, size_t size = kSize) {
    std::memset(bytes, kRegistered, size);
    return non_null(ibv_reg_mr(pd, bytes, size, kAccess | IBV_ACCESS_MW_BIND));
  }

  // Accesses the MR from `offset` with a WR of several packets, or with an atomic. Returns true if every
  // completion succeeded.
  bool access(Use use, ibv_mr* mr, size_t offset = kPage) {
    std::memset(other->addr, kSent, kSize);
    ibv_cq* own = non_null(ibv_create_cq(context, 32, nullptr, nullptr, 0));
    std::swap(own, cq);
    ibv_qp* qp = make_loopback_qp(cq);
    std::swap(own, cq);
    const uint32_t size = use == Use::added_to ? 8 : kPage;
    ibv_sge mr_sge{reinterpret_cast<uintptr_t>(mr->addr) + offset, size, mr->lkey};
    ibv_sge other_sge{reinterpret_cast<uintptr_t>(other->addr), size, other->lkey};
    ibv_send_wr wr{
        .sg_list = &other_sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_recv_wr receive{.sg_list = &mr_sge, .num_sge = 1};
    wr.wr.rdma = {mr_sge.addr, mr->rkey};
    switch (use) {
      case Use::written: wr.opcode = IBV_WR_RDMA_WRITE; break;
      case Use::read: wr.opcode = IBV_WR_RDMA_READ; break;
      case Use::added_to:
        wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        wr.wr.atomic = {mr_sge.addr, 1, 0, mr->rkey};
        break;
      case Use::sent: std::swap(wr.sg_list, receive.sg_list); break;
      case Use::received_into: break;
      case Use::read_into:
        wr = {.sg_list = &mr_sge, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
        wr.wr.rdma = {other_sge.addr, other->rkey};
    }
    const bool receives = wr.opcode == IBV_WR_SEND;
    ibv_recv_wr* bad_recv_wr = nullptr;
    ibv_send_wr* bad_wr = nullptr;
    if (receives) check_ok(ibv_post_recv(qp, &receive, &bad_recv_wr));
    check_ok(ibv_post_send(qp, &wr, &bad_wr));
    bool succeeded = true;
    for (int pending = receives ? 2 : 1; pending != 0; --pending)
      succeeded &= next_completion(own).status == IBV_WC_SUCCESS;
    check_ok(ibv_destroy_qp(qp) | ibv_destroy_cq(own));
    return succeeded;
  }

  // For each kind of access, registers an MR with `make` and takes its pages away with `lose`, which returns
  // the memory that it has put in their place, if any. That memory must stay untouched.
  void check_each_use(const std::function<ibv_mr*()>& make, const std::function<uint8_t*(ibv_mr*)>& lose) {
    for (const Use use : kUses) {
      SCOPED_TRACE(static_cast<int>(use));
      ibv_mr* mr = make();
      ASSERT_TRUE(access(use, mr, 2 * kPage));
      const uint8_t* replacement = lose(mr);
      if (access(use, mr) && (use == Use::read || use == Use::sent)) {
        EXPECT_TRUE(is_all(static_cast<uint8_t*>(other->addr), kPage, kRegistered));
      }
      EXPECT_TRUE(replacement == nullptr || is_all(replacement, kSize, kForeign));
      EXPECT_EQ(ibv_dereg_mr(mr), 0);
    }
  }

  void check_mapping(const std::function<uint8_t*(void*)>& lose) {
    check_each_use([this] { return registered(map_filled(0)); }, [&](ibv_mr* mr) { return lose(mr->addr); });
  }

  // Maps new memory at the address through the C library's own mmap(). The facade cannot see that, just as it
  // cannot see the mappings of malloc().
  static uint8_t* replace(void* at) {
    static const auto libc_mmap =
        reinterpret_cast<decltype(&mmap)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "mmap"));
    auto* bytes = static_cast<uint8_t*>(
        libc_mmap(at, kSize, kProt, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    if (bytes == MAP_FAILED) return nullptr;
    std::memset(bytes, kForeign, kSize);
    return bytes;
  }

  static uint8_t* page_of(void* address) {
    return reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(address) & -uintptr_t{kPage});
  }

  ibv_mr* other = non_null(ibv_reg_mr(pd, map_filled(kSent), kSize, kAccess));
};

TEST_F(Pinning, AnMrSurvivesMunmap) {
  check_mapping([](void* at) { return munmap(at, kSize), nullptr; });
  check_mapping([](void* at) { return munmap(at, kSize), replace(at); });
  check_mapping([](void* at) { return syscall(SYS_munmap, at, size_t{kSize}), replace(at); });
}

TEST_F(Pinning, AnMrSurvivesAFixedMappingOverIt) {
  check_mapping([](void* at) { return map_filled(kForeign, at, MAP_FIXED); });
  check_mapping([](void* at) {
    return static_cast<uint8_t*>(
        mremap(map_filled(kForeign), kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, at));
  });
}

TEST_F(Pinning, AnMrSurvivesMremap) {
  check_mapping([](void* at) {
    return mremap(at, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_filled(0)), replace(at);
  });
  check_mapping([](void* at) { return mremap(at, kSize, kPage, 0), nullptr; });
}

TEST_F(Pinning, AnMrSurvivesMprotect) {
  for (const int prot : {PROT_READ, PROT_NONE})
    check_mapping([prot](void* at) { return mprotect(at, kSize, prot), nullptr; });
}

// A message's later packets are copied by another code path than its first.
TEST_F(Pinning, AnMrSurvivesMprotectOfTheEndOfAMessage) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  check_ok(mprotect(bytes + kPage, kPage, PROT_NONE));
  for (const Use use : kUses) {
    access(use, mr, kPage / 2 + 8);
    EXPECT_TRUE(access(use, mr, 0));
  }
}

TEST_F(Pinning, AnMrSurvivesMadvDontneed) {
  check_mapping([](void* at) {
    check_ok(madvise(at, kSize, MADV_DONTNEED));
    return static_cast<uint8_t*>(std::memset(at, kForeign, kSize));
  });
}

TEST_F(Pinning, AnMrSurvivesTruncationOfItsFile) {
  const int file = memfd_create("region", 0);
  const auto map = [&] {
    check_ok(ftruncate(file, kSize));
    return registered(mmap(nullptr, kSize, kProt, MAP_SHARED, file, 0));
  };
  check_each_use(map, [file](ibv_mr*) { return check_ok(ftruncate(file, 0)), nullptr; });
  close(file);
}

TEST_F(Pinning, AnMrSurvivesShmdt) {
  const auto attach = [this] {
    const int id = shmget(IPC_PRIVATE, kSize, 0600);
    void* bytes = shmat(id, nullptr, 0);
    shmctl(id, IPC_RMID, nullptr);
    return registered(bytes);
  };
  check_each_use(attach, [](ibv_mr* mr) { return shmdt(mr->addr), replace(mr->addr); });
}

TEST_F(Pinning, AnMrSurvivesFreeAndRealloc) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's allocator keeps what is freed";
#endif
  // The block is so large that malloc() always gives it a mapping of its own.
  constexpr size_t kBlock = 40 << 20;
  const auto allocate = [this] { return registered(std::malloc(kBlock)); };
  check_each_use(allocate, [](ibv_mr* mr) { return std::free(mr->addr), replace(page_of(mr->addr)); });
  check_each_use(allocate, [](ibv_mr* mr) {
    void* moved = std::realloc(mr->addr, 4 * kBlock);
    uint8_t* replacement = replace(page_of(mr->addr));
    std::free(moved);
    return replacement;
  });
}

// glibc unmaps a large stack and maps a large block internally, so the facade sees neither system call.
TEST_F(Pinning, AnMrSurvivesTheUnmappingOfAThreadsStack) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's allocator has addresses of its own";
#endif
  RDMAPMD_SKIP_IF_EMULATED("a new mapping does not reuse the addresses");
  constexpr size_t kStack = 64 << 20;
  pthread_attr_t attr{};
  pthread_t thread{};
  void* mr = nullptr;
  const auto register_stack = [](void* in) -> void* {
    std::array<uint8_t, kStack / 16> bytes{};
    return ibv_reg_mr(static_cast<ibv_pd*>(in), bytes.data(), kSize, kAccess);
  };
  check_ok(pthread_attr_init(&attr) | pthread_attr_setstacksize(&attr, kStack));
  check_ok(pthread_create(&thread, &attr, register_stack, pd) | pthread_join(thread, &mr));
  const std::unique_ptr<void, void (*)(void*)> block(std::calloc(1, kStack - kSize), std::free);
  const auto* lost = static_cast<uint8_t*>(non_null(static_cast<ibv_mr*>(mr))->addr);
  ASSERT_LT(static_cast<size_t>(lost - static_cast<uint8_t*>(block.get())), kStack - 2 * kSize);
  access(Use::written, static_cast<ibv_mr*>(mr));
  EXPECT_TRUE(is_all(lost, kSize, 0));
}

TEST_F(Pinning, ACallThatLeavesPagesInPlaceRevokesNothing) {
  auto* shared = mmap(nullptr, kSize, kProt, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ibv_mr* mr = registered(shared);
  check_ok(madvise(shared, kSize, MADV_DONTNEED));
  EXPECT_TRUE(access(Use::written, mr));

  uint8_t* bytes = map_filled(0);
  mr = registered(bytes, kSize / 2);
  check_ok(munmap(bytes + kSize / 2, kSize / 2));
  ASSERT_EQ(mremap(bytes, kSize / 2, kSize, MREMAP_MAYMOVE), bytes);
  EXPECT_TRUE(access(Use::written, mr));
}

TEST_F(Pinning, ReregOfAccessFlagsDoesNotExposeANewMapping) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  map_filled(kForeign, bytes, MAP_FIXED);
  check_ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAccess));
  access(Use::written, mr);
  EXPECT_TRUE(is_all(bytes, kSize, kForeign));
}

TEST_F(Pinning, TheRestOfAPartlyUnmappedMrStillWorks) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  check_ok(munmap(bytes + 4 * kPage, 4 * kPage));
  for (const Use use : kUses) {
    EXPECT_TRUE(access(use, mr, 3 * kPage));
    EXPECT_TRUE(access(use, mr, 8 * kPage));
  }
  check_ok(mprotect(bytes, kPage, PROT_READ));
  EXPECT_TRUE(access(Use::sent, mr, 0));
  check_ok(mprotect(bytes, kPage, kProt));
  EXPECT_TRUE(access(Use::written, mr, 0));
}

TEST_F(Pinning, ANewMrAtARevokedAddressWorks) {
  uint8_t* bytes = map_filled(0);
  registered(bytes);
  ibv_mr* mr = registered(map_filled(0, bytes, MAP_FIXED));
  EXPECT_TRUE(access(Use::written, mr));
  EXPECT_TRUE(is_all(bytes + kPage, kPage, kSent));
}

TEST_F(Pinning, AMemoryWindowCannotReachRevokedPages) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  ibv_mw* window = non_null(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
  ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED,
                   .bind_info = {mr, reinterpret_cast<uintptr_t>(bytes), kSize, IBV_ACCESS_REMOTE_WRITE}};
  check_ok(ibv_bind_mw(make_loopback_qp(cq), window, &bind));
  ASSERT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
  ibv_mr window_mr = *mr;
  window_mr.rkey = window->rkey;
  ASSERT_TRUE(access(Use::written, &window_mr));
  map_filled(kForeign, bytes, MAP_FIXED);
  access(Use::written, &window_mr);
  EXPECT_TRUE(is_all(bytes, kSize, kForeign));
}

// The pages vanish and return in the middle of copies, while the posting thread blocks every signal.
// Surviving a fault must not change that thread's rounding mode.
TEST_F(Pinning, AnMrSurvivesTruncationDuringTraffic) {
  const int file = memfd_create("region", 0);
  check_ok(ftruncate(file, kSize));
  ibv_mr* mr = registered(mmap(nullptr, kSize, kProt, MAP_SHARED, file, 0));
  auto traffic = std::async(std::launch::async, [&] {
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::fesetround(FE_UPWARD);
    for (int round = 0; round < 30; ++round)
      for (const Use use : kUses) access(use, mr);
    return std::fegetround();
  });
  while (traffic.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    check_ok(ftruncate(file, 0) | ftruncate(file, kSize));
  EXPECT_EQ(traffic.get(), FE_UPWARD);
  close(file);
}

// A registration cache finds these functions with dlsym() and patches their code, so that it also sees the C
// library's internal calls.
TEST_F(Pinning, LookingUpMunmapFindsTheCLibrarysOwn) {
  for (const char* name : {"munmap", "mremap", "madvise", "shmdt", "brk"}) {
    Dl_info found{};
    ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, name), &found), 0);
    EXPECT_STREQ(basename(found.dli_fname), "libc.so.6") << name;
  }
}

TEST_F(Pinning, TheProgramStillGetsItsOwnFaults) {
  RDMAPMD_SKIP_IF_EMULATED("a death test cannot execute the program again");
  static sigjmp_buf resume;
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  check_ok(mprotect(bytes, kSize, PROT_NONE));
  const auto touch = [bytes] { *static_cast<volatile uint8_t*>(bytes) = 0; };
  const auto with_own_handler = [&] {
    struct sigaction own{}, seen{};
    own.sa_handler = [](int) { siglongjmp(resume, 1); };
    check_ok(sigaction(SIGSEGV, &own, nullptr) | sigaction(SIGSEGV, nullptr, &seen));
    static bool accessed = false;
    if (sigsetjmp(resume, 1) != 0) _exit(accessed && seen.sa_handler == own.sa_handler ? 42 : 1);
    access(Use::written, mr);
    accessed = true;
    touch();
  };
  EXPECT_EXIT(with_own_handler(), testing::ExitedWithCode(42), "");
  EXPECT_EXIT((signal(SIGSEGV, SIG_DFL), touch()), testing::KilledBySignal(SIGSEGV), "");
}

}  // namespace
}  // namespace rdmapmd::test
