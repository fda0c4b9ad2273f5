// A region outlives whatever becomes of its mapping. An access reaches the registered pages, or fails with a
// status: it never ends the process, and never reaches other memory.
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

constexpr size_t kPage = 4096, kSize = 16 * kPage;
constexpr int kRights = PROT_READ | PROT_WRITE;
constexpr uint8_t kRegistered = 'A', kForeign = 'S', kSent = 'W';

uint8_t* map_filled(uint8_t byte, void* at = nullptr, int flags = 0) {
  auto* bytes = static_cast<uint8_t*>(mmap(at, kSize, kRights, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
  std::memset(bytes, byte, kSize);
  return bytes;
}

bool is_all(const uint8_t* bytes, size_t size, uint8_t byte) {
  return std::all_of(bytes, bytes + size, [byte](uint8_t each) { return each == byte; });
}

// The ways in which a request touches the memory.
enum class Use : uint8_t { written, read, added_to, sent, received_into, read_into };
constexpr std::array kUses{Use::written, Use::read,          Use::added_to,
                           Use::sent,    Use::received_into, Use::read_into};

class Pinning : public Verbs {
 protected:
  Pinning() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  ~Pinning() override { munmap(other->addr, kSize); }

  ibv_mr* registered(void* bytes, size_t size = kSize) {
    std::memset(bytes, kRegistered, size);
    return made(ibv_reg_mr(pd, bytes, size, kAccess | IBV_ACCESS_MW_BIND));
  }

  // Several packets, from `offset` in the region. True if all of it succeeded.
  bool access(Use use, ibv_mr* mr, size_t offset = kPage) {
    std::memset(other->addr, kSent, kSize);
    ibv_cq* own = made(ibv_create_cq(context, 32, nullptr, nullptr, 0));
    std::swap(own, cq);
    ibv_qp* qp = make_loop(cq);
    std::swap(own, cq);
    const uint32_t size = use == Use::added_to ? 8 : kPage;
    ibv_sge here{reinterpret_cast<uintptr_t>(mr->addr) + offset, size, mr->lkey};
    ibv_sge there{reinterpret_cast<uintptr_t>(other->addr), size, other->lkey};
    ibv_send_wr wr{.sg_list = &there, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_recv_wr receive{.sg_list = &here, .num_sge = 1};
    wr.wr.rdma = {here.addr, mr->rkey};
    switch (use) {
      case Use::written: wr.opcode = IBV_WR_RDMA_WRITE; break;
      case Use::read: wr.opcode = IBV_WR_RDMA_READ; break;
      case Use::added_to:
        wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        wr.wr.atomic = {here.addr, 1, 0, mr->rkey};
        break;
      case Use::sent: std::swap(wr.sg_list, receive.sg_list); break;
      case Use::received_into: break;
      case Use::read_into:
        wr = {.sg_list = &here, .num_sge = 1, .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
        wr.wr.rdma = {there.addr, other->rkey};
    }
    const bool receives = wr.opcode == IBV_WR_SEND;
    ibv_recv_wr* refused_receive = nullptr;
    ibv_send_wr* refused = nullptr;
    if (receives) done(ibv_post_recv(qp, &receive, &refused_receive));
    done(ibv_post_send(qp, &wr, &refused));
    bool succeeded = true;
    for (int due = receives ? 2 : 1; due != 0; --due)
      succeeded &= next_completion(own).status == IBV_WC_SUCCESS;
    done(ibv_destroy_qp(qp) | ibv_destroy_cq(own));
    return succeeded;
  }

  // `lose` takes the region's pages away, and returns what it has put in their place, if anything.
  void check_each_use(const std::function<ibv_mr*()>& make, const std::function<uint8_t*(ibv_mr*)>& lose) {
    for (const Use use : kUses) {
      SCOPED_TRACE(static_cast<int>(use));
      ibv_mr* mr = make();
      ASSERT_TRUE(access(use, mr, 2 * kPage));
      const uint8_t* successor = lose(mr);
      if (access(use, mr) && (use == Use::read || use == Use::sent)) {
        EXPECT_TRUE(is_all(static_cast<uint8_t*>(other->addr), kPage, kRegistered));
      }
      EXPECT_TRUE(successor == nullptr || is_all(successor, kSize, kForeign));
      EXPECT_EQ(ibv_dereg_mr(mr), 0);
    }
  }

  void check_mapping(const std::function<uint8_t*(void*)>& lose) {
    check_each_use([this] { return registered(map_filled(0)); }, [&](ibv_mr* mr) { return lose(mr->addr); });
  }

  // In a way that the facade cannot see, as malloc() does.
  static uint8_t* replace(void* at) {
    static const auto unseen =
        reinterpret_cast<decltype(&mmap)>(dlsym(dlopen("libc.so.6", RTLD_NOW), "mmap"));
    auto* bytes = static_cast<uint8_t*>(
        unseen(at, kSize, kRights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    if (bytes == MAP_FAILED) return nullptr;
    std::memset(bytes, kForeign, kSize);
    return bytes;
  }

  static uint8_t* page_of(void* address) {
    return reinterpret_cast<uint8_t*>(reinterpret_cast<uintptr_t>(address) & -kPage);
  }

  ibv_mr* other = made(ibv_reg_mr(pd, map_filled(kSent), kSize, kAccess));
};

TEST_F(Pinning, OutlivesMunmap) {
  check_mapping([](void* at) { return munmap(at, kSize), nullptr; });
  check_mapping([](void* at) { return munmap(at, kSize), replace(at); });
  check_mapping([](void* at) { return syscall(SYS_munmap, at, kSize), replace(at); });
}

TEST_F(Pinning, OutlivesAMappingInItsPlace) {
  check_mapping([](void* at) { return map_filled(kForeign, at, MAP_FIXED); });
  check_mapping([](void* at) {
    return static_cast<uint8_t*>(
        mremap(map_filled(kForeign), kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, at));
  });
}

TEST_F(Pinning, OutlivesMremap) {
  check_mapping([](void* at) {
    return mremap(at, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map_filled(0)), replace(at);
  });
  check_mapping([](void* at) { return mremap(at, kSize, kPage, 0), nullptr; });
}

TEST_F(Pinning, OutlivesProtection) {
  for (const int rights : {PROT_READ, PROT_NONE})
    check_mapping([rights](void* at) { return mprotect(at, kSize, rights), nullptr; });
}

// Later packets are copied in another way than the first.
TEST_F(Pinning, OutlivesProtectionOfTheEndOfAMessage) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  done(mprotect(bytes + kPage, kPage, PROT_NONE));
  for (const Use use : kUses) {
    access(use, mr, kPage / 2 + 8);
    EXPECT_TRUE(access(use, mr, 0));
  }
}

TEST_F(Pinning, OutlivesDiscarding) {
  check_mapping([](void* at) {
    done(madvise(at, kSize, MADV_DONTNEED));
    return static_cast<uint8_t*>(std::memset(at, kForeign, kSize));
  });
}

TEST_F(Pinning, OutlivesTruncation) {
  const int file = memfd_create("region", 0);
  const auto map = [&] {
    done(ftruncate(file, kSize));
    return registered(mmap(nullptr, kSize, kRights, MAP_SHARED, file, 0));
  };
  check_each_use(map, [file](ibv_mr*) { return done(ftruncate(file, 0)), nullptr; });
  close(file);
}

TEST_F(Pinning, OutlivesShmdt) {
  const auto attach = [this] {
    const int id = shmget(IPC_PRIVATE, kSize, 0600);
    void* bytes = shmat(id, nullptr, 0);
    shmctl(id, IPC_RMID, nullptr);
    return registered(bytes);
  };
  check_each_use(attach, [](ibv_mr* mr) { return shmdt(mr->addr), replace(mr->addr); });
}

TEST_F(Pinning, OutlivesFreeAndRealloc) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's allocator keeps what is freed";
#endif
  // So large that it always has a mapping of its own.
  constexpr size_t kBlock = 40 << 20;
  const auto allocate = [this] { return registered(std::malloc(kBlock)); };
  check_each_use(allocate, [](ibv_mr* mr) { return std::free(mr->addr), replace(page_of(mr->addr)); });
  check_each_use(allocate, [](ibv_mr* mr) {
    void* moved = std::realloc(mr->addr, 4 * kBlock);
    uint8_t* successor = replace(page_of(mr->addr));
    std::free(moved);
    return successor;
  });
}

// glibc unmaps a large stack by itself, and maps a large block by itself.
TEST_F(Pinning, OutlivesAThreadsStack) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's allocator has addresses of its own";
#endif
  constexpr size_t kStack = 64 << 20;
  pthread_attr_t attr{};
  pthread_t thread{};
  void* mr = nullptr;
  const auto register_stack = [](void* in) -> void* {
    std::array<uint8_t, 64 * kSize> bytes{};
    return ibv_reg_mr(static_cast<ibv_pd*>(in), bytes.data(), kSize, kAccess);
  };
  done(pthread_attr_init(&attr) | pthread_attr_setstacksize(&attr, kStack));
  done(pthread_create(&thread, &attr, register_stack, pd) | pthread_join(thread, &mr));
  const std::unique_ptr<void, void (*)(void*)> block(std::calloc(1, kStack - kSize), std::free);
  const auto* lost = static_cast<uint8_t*>(made(static_cast<ibv_mr*>(mr))->addr);
  ASSERT_LT(static_cast<size_t>(lost - static_cast<uint8_t*>(block.get())), kStack - 2 * kSize);
  access(Use::written, static_cast<ibv_mr*>(mr));
  EXPECT_TRUE(is_all(lost, kSize, 0));
}

TEST_F(Pinning, KeepsPagesThatACallLeavesInPlace) {
  auto* shared = mmap(nullptr, kSize, kRights, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ibv_mr* mr = registered(shared);
  done(madvise(shared, kSize, MADV_DONTNEED));
  EXPECT_TRUE(access(Use::written, mr));

  uint8_t* bytes = map_filled(0);
  mr = registered(bytes, kSize / 2);
  done(munmap(bytes + kSize / 2, kSize / 2));
  ASSERT_EQ(mremap(bytes, kSize / 2, kSize, MREMAP_MAYMOVE), bytes);
  EXPECT_TRUE(access(Use::written, mr));
}

TEST_F(Pinning, ChangingTheRightsDoesNotOpenANewMapping) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  map_filled(kForeign, bytes, MAP_FIXED);
  done(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAccess));
  access(Use::written, mr);
  EXPECT_TRUE(is_all(bytes, kSize, kForeign));
}

TEST_F(Pinning, KeepsThePagesThatStay) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  done(munmap(bytes + 4 * kPage, 4 * kPage));
  for (const Use use : kUses) {
    EXPECT_TRUE(access(use, mr, 3 * kPage));
    EXPECT_TRUE(access(use, mr, 8 * kPage));
  }
  done(mprotect(bytes, kPage, PROT_READ));
  EXPECT_TRUE(access(Use::sent, mr, 0));
  done(mprotect(bytes, kPage, kRights));
  EXPECT_TRUE(access(Use::written, mr, 0));
}

TEST_F(Pinning, ANewRegionAtTheSameAddressIsWhole) {
  uint8_t* bytes = map_filled(0);
  registered(bytes);
  ibv_mr* mr = registered(map_filled(0, bytes, MAP_FIXED));
  EXPECT_TRUE(access(Use::written, mr));
  EXPECT_TRUE(is_all(bytes + kPage, kPage, kSent));
}

TEST_F(Pinning, CoversWindows) {
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  ibv_mw* window = made(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
  ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED,
                   .bind_info = {mr, reinterpret_cast<uintptr_t>(bytes), kSize, IBV_ACCESS_REMOTE_WRITE}};
  done(ibv_bind_mw(make_loop(cq), window, &bind));
  ASSERT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
  ibv_mr through = *mr;
  through.rkey = window->rkey;
  ASSERT_TRUE(access(Use::written, &through));
  map_filled(kForeign, bytes, MAP_FIXED);
  access(Use::written, &through);
  EXPECT_TRUE(is_all(bytes, kSize, kForeign));
}

// The memory comes and goes in the middle of copies, and the threads block every signal.
TEST_F(Pinning, HoldsWhileAnotherThreadTruncates) {
  const int file = memfd_create("region", 0);
  done(ftruncate(file, kSize));
  ibv_mr* mr = registered(mmap(nullptr, kSize, kRights, MAP_SHARED, file, 0));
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
    done(ftruncate(file, 0) | ftruncate(file, kSize));
  EXPECT_EQ(traffic.get(), FE_UPWARD);
  close(file);
}

TEST_F(Pinning, LeavesTheProgramItsOwnFaults) {
  static sigjmp_buf resume;
  uint8_t* bytes = map_filled(0);
  ibv_mr* mr = registered(bytes);
  done(mprotect(bytes, kSize, PROT_NONE));
  const auto touch = [bytes] { *static_cast<volatile uint8_t*>(bytes) = 0; };
  const auto with_own_handler = [&] {
    struct sigaction own{}, seen{};
    own.sa_handler = [](int) { siglongjmp(resume, 1); };
    done(sigaction(SIGSEGV, &own, nullptr) | sigaction(SIGSEGV, nullptr, &seen));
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
