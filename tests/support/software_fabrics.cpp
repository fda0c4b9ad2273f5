#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <unistd.h>

#include "support/node.h"
#include "support/ring_port.h"
#include "support/software_fabric.h"
#include "support/tap_port.h"

namespace rdmapmd::test {
namespace {

// Two devices on net_ring ports, joined by a cable.
class RoceFabric final : public SoftwareFabric {
 public:
  [[nodiscard]] std::string devargs(Side side) const override {
    return fmt::format("roce,port={},descriptors=256,{}", RingPort::id(side), address_devargs(side));
  }
  void pump() override { cable_.pump(); }
  Cable& cable() override { return cable_; }

 private:
  RingCable cable_;
};

// The base for devices that allocate from the default memory resource, which starve() makes fail.
class HeapFabric : public SoftwareFabric, std::pmr::memory_resource {
 public:
  HeapFabric() { std::pmr::set_default_resource(this); }
  ~HeapFabric() override { std::pmr::set_default_resource(nullptr); }

  void without_memory(const std::function<void()>& call) override {
    starving_ = true;
    call();
    starving_ = false;
  }

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    return (starving_ ? std::pmr::null_memory_resource() : std::pmr::new_delete_resource())
        ->allocate(size, alignment);
  }
  void do_deallocate(void* memory, size_t size, size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(memory, size, alignment);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  bool starving_ = false;
};

// Each side joins a shared port. This fabric has the two owners, and polls them.
class JoinedFabric final : public HeapFabric {
 public:
  [[nodiscard]] std::string devargs(Side side) const override { return "shm,join=" + name_of(side); }
  Cable& cable() override { return ports_.cable(); }

  void pump() override {
    poll_owners();
    ports_.pump();
    poll_owners();
  }

 private:
  static std::string name_of(Side side) {
    return fmt::format("test{}{}", getpid(), side == Side::a ? 'a' : 'b');
  }

  void poll_owners() {
    for (Node* owner : {&a_, &b_}) {
      owner->wake();
      owner->progress();
      std::ignore = owner->events();  // which makes the owner check the link state
    }
  }

  RoceFabric ports_;
  Node a_{ports_.devargs(Side::a) + ",share=" + name_of(Side::a)};
  Node b_{ports_.devargs(Side::b) + ",share=" + name_of(Side::b)};
};

// GoogleTest treats this exception as a result that is already reported, and just ends the test.
[[noreturn]] void skip_test(const char* reason) {
  [reason] { GTEST_SKIP() << reason; }();
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

// Both sides open the same shared-memory device.
class ShmFabric final : public HeapFabric {
 public:
  explicit ShmFabric(std::string_view more) : devargs_(fmt::format("shm,name=test{}{}", getpid(), more)) {}

  [[nodiscard]] std::string devargs(Side /*side*/) const override { return devargs_; }
  void pump() override {}
  Cable& cable() override { skip_test("shared memory has no cable to lose or hold a packet"); }

 private:
  std::string devargs_;
};

// Both sides are in one network namespace, whose routes lead through the cable.
class UdpFabric final : public HeapFabric {
 public:
  explicit UdpFabric(bool has_ipv4) : has_ipv4_(has_ipv4) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    const int host = side == Side::a ? 1 : 2;
    return fmt::format("udp,ip6=2001:db8::{}{}", host, has_ipv4_ ? fmt::format(",ip=192.0.2.{}", host) : "");
  }
  void pump() override { cable_.pump(); }
  Cable& cable() override {
    if (!has_ipv4_) skip_test("the cable filters only IPv4");
    return cable_;
  }
  void set_link(bool up) override { b_.set_carrier(up); }

 private:
  const bool has_ipv4_;
  TapPort a_{Side::a}, b_{Side::b};
  Cable cable_{a_, b_};
};

// Outside the network namespace of with-taps, the device could take one of the machine's own addresses.
std::unique_ptr<Fabric> make_udp(bool has_ipv4) {
  if (std::getenv("RDMAPMD_TAPS") == nullptr) skip_test("udp runs only under tests/support/with-taps");
  return std::make_unique<UdpFabric>(has_ipv4);
}

}  // namespace

void Fabric::without_memory(const std::function<void()>& call) {
  std::vector<void*> blocks;
  while (void* block = rte_malloc(nullptr, 1 << 20, 0)) blocks.push_back(block);
  call();
  std::ranges::for_each(blocks, rte_free);
}

void Fabric::set_link(bool up) {
  EXPECT_EQ((up ? rte_eth_dev_set_link_up : rte_eth_dev_set_link_down)(RingPort::id(Side::b)), 0);
}

std::string address_devargs(Side side, unsigned mtu) {
  return fmt::format(
      "ip=192.0.2.{0}/24,gateway=192.0.2.254,ip6=2001:db8::{0}/64,gateway6=fe80::1{1},groups=2",
      side == Side::a ? 1 : 2, mtu != 0 ? fmt::format(",mtu={}", mtu) : "");
}

std::unique_ptr<Fabric> make_roce_fabric() { return std::make_unique<RoceFabric>(); }
std::unique_ptr<Fabric> make_joined_fabric() { return std::make_unique<JoinedFabric>(); }
std::unique_ptr<Fabric> make_shm_fabric() { return std::make_unique<ShmFabric>(""); }
std::unique_ptr<Fabric> make_shm_rings_fabric() { return std::make_unique<ShmFabric>(",direct=0"); }
std::unique_ptr<Fabric> make_udp_fabric() { return make_udp(true); }
std::unique_ptr<Fabric> make_udp6_fabric() { return make_udp(false); }

}  // namespace rdmapmd::test
