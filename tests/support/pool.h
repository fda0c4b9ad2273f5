#pragma once

#include <gtest/gtest.h>
#include <rte_mbuf.h>

#include <string>

#include "support/non_movable.h"

namespace rdmapmd::test {

// An mbuf pool. The test fails unless every mbuf is back in it when it is destroyed.
class Pool : NonMovable {
 public:
  Pool(unsigned count, uint16_t room) {
    static unsigned made = 0;
    pool_ = rte_pktmbuf_pool_create(("pool" + std::to_string(made++)).c_str(), count, 0, 0,
                                    static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + room), SOCKET_ID_ANY);
    if (pool_ == nullptr) throw std::bad_alloc();
  }
  ~Pool() {
    EXPECT_TRUE(rte_mempool_full(pool_)) << "mbufs were leaked or freed twice";
    rte_mempool_free(pool_);
  }

  [[nodiscard]] const char* name() const { return pool_->name; }
  operator rte_mempool*() const { return pool_; }

 private:
  rte_mempool* pool_;
};

}  // namespace rdmapmd::test
