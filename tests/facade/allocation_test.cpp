// The facade when allocations fail, and with a parent domain's custom allocator.
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <map>

#include "facade/cm.h"

namespace {

constexpr int64_t kUnlimited = INT64_MAX;
// The limit applies to the whole process, since the progress thread delivers events too.
std::atomic<int64_t> allocations_left = kUnlimited;

}  // namespace

// A sanitizer replaces every form of new and delete, so no form can be left to call another by default.
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return allocations_left-- > 0 ? std::malloc(size) : nullptr;
}
void* operator new(size_t size) {
  void* block = operator new(size, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }

// Except under a sanitizer, the facade has a private operator new, which can be made to fail only here.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
extern "C" void* malloc(size_t size) {
  static auto* const next = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "malloc"));
  if (allocations_left-- > 0) return next(size);
  errno = ENOMEM;
  return nullptr;
}
#endif

namespace rdmapmd::test {
namespace {

class OutOfMemory : public Verbs {
 protected:
  ~OutOfMemory() override { allocations_left = kUnlimited; }

  // Lets `make` fail at each of its allocations in turn, and returns the object once it succeeds.
  template <class Make>
  static auto* despite_failures(Make make) {
    for (int64_t allowed = 0;; ++allowed) {
      allocations_left = allowed;
      auto* object = make();
      const int error = errno;
      allocations_left = kUnlimited;
      if (object != nullptr) return object;
      EXPECT_EQ(error, ENOMEM);
    }
  }
};

TEST_F(OutOfMemory, NoEventIsLost) {
  ibv_srq_init_attr init{.attr = {4, 1}};
  std::array<ibv_qp*, 40> qps{};
  ibv_srq* srq = non_null(ibv_create_srq(pd, &init));
  for (ibv_qp*& qp : qps) qp = make_loopback_qp(cq, srq);
  ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  check_ok(ibv_req_notify_cq(cq, 0));

  allocations_left = 0;
  int errors = post(qps[0]);
  next_completion(cq);
  for (ibv_qp* qp : qps) errors |= ibv_modify_qp(qp, &error, IBV_QP_STATE);
  allocations_left = kUnlimited;

  ASSERT_EQ(errors, 0);
  EXPECT_TRUE(becomes_readable(channel->fd));
  for (size_t i = 0; i < qps.size(); ++i) {
    ibv_async_event event{};
    ASSERT_TRUE(becomes_readable(context->async_fd, 5000));
    check_ok(ibv_get_async_event(context, &event));
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    ibv_ack_async_event(&event);
  }
}

// Anything that a failed call left behind would keep the CQ or the PD busy.
TEST_F(OutOfMemory, AFailedCreateLeavesNothingBehind) {
  ibv_pd* own = despite_failures([&] { return ibv_alloc_pd(context); });
  ibv_comp_channel* events = despite_failures([&] { return ibv_create_comp_channel(context); });
  ibv_cq* queue = despite_failures([&] { return ibv_create_cq(context, 4, nullptr, events, 0); });
  ibv_mr* mr = despite_failures([&] { return ibv_reg_mr(own, words.data(), sizeof words, kAccess); });
  ibv_srq_init_attr srq_attr{.attr = {4, 1}};
  ibv_srq* srq = despite_failures([&] { return ibv_create_srq(own, &srq_attr); });
  ibv_qp_init_attr init{
      .send_cq = queue, .recv_cq = queue, .srq = srq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = despite_failures([&] { return ibv_create_qp(own, &init); });
  EXPECT_EQ(ibv_destroy_qp(qp), 0);
  EXPECT_EQ(ibv_destroy_srq(srq), 0);
  EXPECT_EQ(ibv_dereg_mr(mr), 0);
  EXPECT_EQ(ibv_destroy_cq(queue), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(events), 0);
  EXPECT_EQ(ibv_dealloc_pd(own), 0);
}

class CmOutOfMemory : public CmIds {
 protected:
  ~CmOutOfMemory() override { allocations_left = kUnlimited; }
};

TEST_F(CmOutOfMemory, NoDisconnectEventIsLost) {
  rdma_cm_id* client = start_connect(make_listener(server_channel));
  establish();
  allocations_left = 0;
  const int error = errno_if_failed(rdma_disconnect(client));
  const bool both_have_events = becomes_readable(server_channel->fd) && becomes_readable(client_channel->fd);
  allocations_left = kUnlimited;
  ASSERT_EQ(error, 0);
  ASSERT_TRUE(both_have_events);
  expect_event(server_channel, RDMA_CM_EVENT_DISCONNECTED);
  expect_event(client_channel, RDMA_CM_EVENT_DISCONNECTED);
}

class ParentDomain : public Verbs {};

TEST_F(ParentDomain, QueuesUseItsAllocator) {
  using Blocks = std::map<void*, size_t>;
  Blocks blocks;
  ibv_parent_domain_init_attr attr{
      .pd = pd,
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc =
          [](ibv_pd*, void* all, size_t size, size_t, uint64_t) {
            return static_cast<Blocks*>(all)->emplace(std::calloc(1, size), size).first->first;
          },
      .free =
          [](ibv_pd*, void* all, void* block, uint64_t) {
            EXPECT_EQ(static_cast<Blocks*>(all)->erase(block), 1U);
            std::free(block);
          },
      .pd_context = &blocks};
  pd = non_null(ibv_alloc_parent_domain(context, &attr));
  ibv_qp* qp = make_loopback_qp(cq);
  EXPECT_FALSE(blocks.empty());
  check_ok(post(qp));
  EXPECT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);
  check_ok(ibv_destroy_qp(qp));
  EXPECT_TRUE(blocks.empty());
}

}  // namespace
}  // namespace rdmapmd::test
