#pragma once

#include "models/rack.h"
#include "support/fabric.h"
#include "support/managed_plug.h"

namespace rdmapmd::test {

// Two Terminator 6 cards. The first has just been powered on. The second's firmware is already initialised,
// with other sizes than our driver would choose, and most of its queues have no BAR2 segment of their own.
inline const model::t6::Options kColdT6{{2, 0, 0, 0, 1, 1}};
inline const model::t6::Options kInitialisedT6{
    .mac = {2, 0, 0, 0, 1, 2}, .initialised = true, .adjust = [](model::t6::Capabilities& all) {
      all.log_egress_per_page = 8;
      all.log_ingress_per_page = 7;
      all.log_page_size = 13;
      all.buffer_size = 2048;
    }};

// A ConnectX-6 Dx with all of a real card's capabilities, or for an even `number` a plainer ConnectX-4 Lx.
// For a VF, the PF has set a jumbo MTU on the port.
inline model::connectx4::Options connectx(uint8_t number, bool virtual_function = false) {
  using model::connectx4::Generation;
  const bool is_new = number % 2 != 0;
  return {.mac = {2, 0, 0, 0, 1, number},
          .generation = is_new ? Generation::connectx6_dx : Generation::connectx4_lx,
          .virtual_function = virtual_function,
          .rich = is_new,
          .adjust = [](model::connectx4::Capabilities& all) { all.pf_mtu = 9022; }};
}

// Connects a card model's port to a cable.
class CardPlug final : public Plug {
 public:
  explicit CardPlug(model::PciSlot& slot) : slot_(slot) {}
  // Fails the test if the model reported that the driver broke a rule of the hardware.
  ~CardPlug();

  std::optional<Bytes> take() override;
  bool give(const Bytes& frame) override {
    slot_.card.receive(frame);
    return true;
  }

 private:
  model::PciSlot& slot_;
};

// The InfiniBand HCAs that have a model.
enum class Infiniband : uint8_t { connectx3, infinihost_lx, infinihost_ex };

// Two card models and the cable between them, driven by the real drivers. Any thread may call pump().
class CardFabric final : public Fabric {
 public:
  // Two ConnectX-3 cards on Ethernet. A Pro card has two ports, and the cable is on the second.
  explicit CardFabric(bool pro = true, std::string extra_devargs = "");
  // Two InfiniBand HCAs. Opening one does not wait for the SM: activate() brings the ports up.
  explicit CardFabric(Infiniband kind, const std::string& extra_devargs = "");
  // Any two cards. With an `mtu` of 0 they get no addresses, as on InfiniBand.
  CardFabric(const model::CardOptions& a, const model::CardOptions& b, std::string extra_devargs = "",
             unsigned mtu = 1500);

  [[nodiscard]] std::string devargs(Side side) const override;
  void activate(const std::function<void()>& turn) override {
    for (ManagedPlug& plug : managed_) plug.activate(turn);
  }
  void pump() override;
  // Advances the cards' clock, and runs them once.
  void wait(model::Time time) { rack_.step(time); }
  Cable& cable() override { return cable_; }
  void set_link(bool up) override { slot(Side::b).card.set_link(up); }
  void break_srq(rdmapmd_srq* srq) override { slot(Side::b).card.break_srq(number_of(srq)); }
  void corrupt(const model::Corruption& corruption) override {
    slot(Side::b).card.garble = corruption.hook();
  }

  model::PciSlot& slot(Side side) { return rack_.slots.at(static_cast<size_t>(side)); }
  model::SubnetManager& manager(Side side) { return managed_.at(static_cast<size_t>(side)).manager; }
  // The SRQN by which the card knows an SRQ.
  static uint32_t number_of(rdmapmd_srq* srq);

 private:
  std::string extra_devargs_;
  unsigned mtu_ = 9000;  // 0 on InfiniBand
  model::Rack rack_;
  CardPlug a_{slot(Side::a)}, b_{slot(Side::b)};
  std::array<ManagedPlug, 2> managed_{ManagedPlug(a_), ManagedPlug(b_)};
  Cable cable_{managed_[0], managed_[1]};
};

}  // namespace rdmapmd::test
