// The conformance suite's subject in the guest: a card driver through vfio-pci, on the models in slots 4 and
// 5.
#include <fcntl.h>
#include <rte_malloc.h>

#include "conformance/conformance.h"
#include "mlx4/probe.h"
#include "mlx5/probe.h"
#include "models/qemu/back_door.h"
#include "mthca/probe.h"
#include "pci/survey.h"
#include "pci/vfio.h"
#include "support/card_fabric.h"
#include "support/file.h"

namespace rdmapmd::test {
namespace {

using model::BackDoor;

// The VFIO bus with shortened pauses. A driver waits a second after each reset, which would add up over
// hundreds of tests, so `skip` advances the models' clocks instead.
class ShortPauseBus final : pci::Bus {
 public:
  explicit ShortPauseBus(std::function<void(model::Time)> skip) : skip_(std::move(skip)) { use(this); }
  ~ShortPauseBus() { use(nullptr); }

 private:
  pci::Identity identify(const std::string& address) override { return pci::vfio_bus().identify(address); }
  std::unique_ptr<pci::Device> open(const std::string& address) override {
    return pci::vfio_bus().open(address);
  }
  void pause(std::chrono::microseconds time) override {
    constexpr model::Time kLongest(100);
    pci::vfio_bus().pause(std::min(time, kLongest));
    if (time > kLongest) skip_(time - kLongest);
  }

  std::function<void(model::Time)> skip_;
};

// The end of the test's cable at a model outside the guest, reached through model::BackDoor.
class BackDoorPlug final : public Plug {
 public:
  explicit BackDoorPlug(std::string own_address)
      : address(std::move(own_address)),
        config_(open(("/sys/bus/pci/devices/" + address + "/config").c_str(), O_WRONLY | O_CLOEXEC),
                "open config space") {
    notify_model();
  }
  ~BackDoorPlug() { write_register(0); }

  std::optional<Bytes> take() override { return back_door_->from_card.pop(); }
  bool give(const Bytes& frame) override { return has_new_frames_ = true, back_door_->to_card.push(frame); }
  void deliver() {
    if (std::exchange(has_new_frames_, false)) notify_model();
  }
  void break_srq(uint32_t number) { back_door_->srq_to_break = number + 1, notify_model(); }
  void corrupt(const model::Corruption& corruption) { back_door_->corruption = corruption, notify_model(); }
  void skip(model::Time time) {
    write_register(static_cast<uint32_t>(time.count()), BackDoor::kSkipRegister);
  }

  const std::string address;

 private:
  static BackDoor* allocate() {
    return static_cast<BackDoor*>(rte_zmalloc(nullptr, sizeof(BackDoor), RTE_PGSIZE_2M));
  }
  void notify_model() { write_register(page_); }
  void write_register(uint32_t value, unsigned offset = BackDoor::kRegister) {
    EXPECT_EQ(pwrite(config_, &value, sizeof value, offset), 4);
  }

  File config_;
  std::unique_ptr<BackDoor, decltype(&rte_free)> back_door_{allocate(), rte_free};
  uint32_t page_ = static_cast<uint32_t>(rte_mem_virt2phy(back_door_.get()) / model::kPage);
  bool has_new_frames_ = false;
};

// Returns the driver's name as doc/features.md has it. A ConnectX-3 that runs InfiniBand has the PCI class
// 0x0280 (other network controller).
const char* subject() {
  const auto card = pci::Function::at("0000:00:04.0");
  if (pci::match(mlx4::kPciIds, card) != nullptr) return card.device_class == 0x0280 ? "mlx4_ib" : "mlx4";
  if (pci::match(mlx5::kPciIds, card) != nullptr) return "mlx5";
  return pci::match(mthca::kPciIds, card) != nullptr ? "mthca" : "cxgb4";
}

class VfioFabric final : public Fabric {
 public:
  [[nodiscard]] std::string devargs(Side side) const override {
    const std::string_view name = subject();
    const std::string more = name == "cxgb4"                    ? address_devargs(side, 1500)
                             : name == "mlx4" || name == "mlx5" ? address_devargs(side) + ",qps=1024"
                                                                : "wait=0,qps=1024";
    return fmt::format("{},{}", (side == Side::a ? a_ : b_).address, more);
  }
  void activate(const std::function<void()>& turn) override {
    managed_a_.activate(turn), managed_b_.activate(turn);
  }
  void pump() override { cable_.pump(), a_.deliver(), b_.deliver(); }
  Cable& cable() override { return cable_; }
  void break_srq(rdmapmd_srq* srq) override { b_.break_srq(CardFabric::number_of(srq)); }
  void corrupt(const model::Corruption& corruption) override { b_.corrupt(corruption); }

 private:
  ShortPauseBus bus_{[this](model::Time time) { a_.skip(time), b_.skip(time); }};
  BackDoorPlug a_{"0000:00:04.0"}, b_{"0000:00:05.0"};
  ManagedPlug managed_a_{a_}, managed_b_{b_};
  Cable cable_{managed_a_, managed_b_};
};

}  // namespace

std::vector<Subject> subjects() {
  return {{subject(), []() -> std::unique_ptr<Fabric> { return std::make_unique<VfioFabric>(); }}};
}

}  // namespace rdmapmd::test
