#pragma once

#include "models/rack.h"
#include "support/fabric.h"
#include "support/managed_plug.h"

namespace rdmapmd::test {

// One is cold. The other is initialised, and most of its queues have no segment of their own.
inline const model::t6::Options kColdT6{{2, 0, 0, 0, 1, 1}},
    kInitialisedT6{{2, 0, 0, 0, 1, 2}, true, true, 8};

class CardPlug final : public Plug {
 public:
  explicit CardPlug(model::Socket& socket) : socket_(socket) {}
  // The test fails if the model had a complaint.
  ~CardPlug();

  std::optional<Bytes> take() override;
  bool give(const Bytes& frame) override {
    socket_.card.receive(frame);
    return true;
  }

 private:
  model::Socket& socket_;
};

enum class Infiniband : uint8_t { connectx3, infinihost_lx, infinihost_ex };

// Two models of a card. Any thread may pump.
class CardFabric final : public Fabric {
 public:
  // Of a ConnectX-3. Pro cards have two ports, of which the second has the cable.
  explicit CardFabric(bool pro = true, std::string more_devargs = "");
  // They do not wait to be configured when they are opened.
  explicit CardFabric(Infiniband kind, const std::string& more_devargs = "");
  CardFabric(const model::t6::Options& a, const model::t6::Options& b, std::string more_devargs = "",
             unsigned mtu = 1500);

  [[nodiscard]] std::string devargs(Side side) const override;
  void activate(const std::function<void()>& turn) override {
    for (ManagedPlug& plug : managed_) plug.activate(turn);
  }
  void pump() override;
  Cable& cable() override { return cable_; }
  void set_link(bool up) override { socket(Side::b).card.set_link(up); }
  void break_srq(rdmapmd_srq* srq) override { socket(Side::b).card.break_srq(number_of(srq)); }

  model::Socket& socket(Side side) { return rack_.sockets.at(static_cast<size_t>(side)); }
  model::SubnetManager& manager(Side side) { return managed_.at(static_cast<size_t>(side)).manager; }
  static uint32_t number_of(rdmapmd_srq* srq);

 private:
  std::string more_devargs_;
  unsigned mtu_ = 9000;  // 0 on InfiniBand
  model::Rack rack_;
  CardPlug a_{socket(Side::a)}, b_{socket(Side::b)};
  std::array<ManagedPlug, 2> managed_{ManagedPlug(a_), ManagedPlug(b_)};
  Cable cable_{managed_[0], managed_[1]};
};

}  // namespace rdmapmd::test
