#include "roce/srq.h"
#include "support/fabric.h"

namespace rdmapmd::test {
namespace {

class RoceFabric final : public Fabric {
 public:
  [[nodiscard]] std::string devargs(Side side) const override {
    return fmt::format("roce,port={},ip=192.0.2.{}/24,gateway=192.0.2.254,mtu=9000,groups=2,descriptors=256",
                       Cable::port(side), side == Side::a ? 1 : 2);
  }
  void pump() override { cable_.pump(); }
  Cable& cable() override { return cable_; }
  void break_srq(rdmapmd_srq* handle) override {
    auto& srq = *static_cast<roce::Srq*>(handle);
    static_cast<roce::Group&>(srq.group).scheduler.fail(srq.queue);
  }

 private:
  Cable cable_;
};

}  // namespace

std::unique_ptr<Fabric> make_roce_fabric() { return std::make_unique<RoceFabric>(); }

}  // namespace rdmapmd::test
