// Verbs that are newer than the headers that we are built with, and the stubs of verbs that the facade lacks.
#include <dlfcn.h>

#include "facade/verbs.h"

namespace rdmapmd::test {
namespace {

template <class Function>
Function* verb(const char* name) {
  return reinterpret_cast<Function*>(non_null(dlsym(RTLD_DEFAULT, name)));
}

class NewerVerbs : public Verbs {};

TEST_F(NewerVerbs, RegMrExRegistersHostMemory) {
  struct {
    size_t length;
    int access;
    uint64_t comp_mask, iova;
    void* addr;
  } attr{sizeof words, kAccess, 2, 0, words.data()};
  const auto reg_mr_ex = verb<ibv_mr*(ibv_pd*, void*)>("ibv_reg_mr_ex");
  ibv_mr* mr = non_null(reg_mr_ex(pd, &attr));
  EXPECT_EQ(mr->addr, words.data());
  EXPECT_EQ(mr->length, sizeof words);
  check_ok(ibv_dereg_mr(mr));
  for (const auto& [comp_mask, error] : {std::pair(0U, EINVAL), std::pair(1U | 4 | 8, EOPNOTSUPP)}) {
    attr.comp_mask = comp_mask;
    EXPECT_EQ(reg_mr_ex(pd, &attr), nullptr);
    EXPECT_EQ(errno, error);
  }
}

TEST_F(NewerVerbs, ThePortsSpeedIsThatOfItsLanes) {
  const auto query = verb<int(ibv_context*, uint32_t, uint64_t*)>("ibv_query_port_speed");
  uint64_t speed = 0;
  check_ok(query(context, 1, &speed));
  EXPECT_EQ(speed, 1000U);  // four lanes of EDR, in units of 100 Mb/s
  EXPECT_EQ(query(context, 257, &speed), EINVAL);
}

TEST_F(NewerVerbs, OpcodesHaveNames) {
  const auto name_of = verb<const char*(int)>("ibv_wr_opcode_str");
  EXPECT_STREQ(name_of(IBV_WR_RDMA_READ), "rdma-read");
  EXPECT_STREQ(name_of(IBV_WR_ATOMIC_WRITE), "atomic-write");
  EXPECT_STREQ(name_of(99), "unknown");
}

TEST_F(NewerVerbs, AStubFailsAsItsReturnTypeSays) {
  for (const char* name : {"ibv_alloc_dmah", "ibv_alloc_buf", "ibv_create_comp_cntr", "ibv_import_pd"}) {
    errno = 0;
    EXPECT_EQ(verb<void*(ibv_context*)>(name)(context), nullptr) << name;
    EXPECT_EQ(errno, EOPNOTSUPP) << name;
  }
  for (const char* name : {"ibv_dm_export_dmabuf_fd", "rdma_resolve_addrinfo", "rsocket"})
    EXPECT_EQ(verb<int()>(name)(), -1) << name;
  EXPECT_EQ(verb<int()>("ibv_set_comp_cntr")(), EOPNOTSUPP);
}

}  // namespace
}  // namespace rdmapmd::test
