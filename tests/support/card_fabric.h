#pragma once

#include "models/rack.h"
#include "support/fabric.h"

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

// Two models of a card. Any thread may pump.
class CardFabric final : public Fabric {
 public:
  // Of a ConnectX-3. Pro cards have two ports, of which the second has the cable.
  explicit CardFabric(bool pro = true, std::string more_devargs = "");
  CardFabric(const model::t6::Options& a, const model::t6::Options& b, std::string more_devargs = "",
             unsigned mtu = 1500);

  [[nodiscard]] std::string devargs(Side side) const override;
  void pump() override;
  Cable& cable() override { return cable_; }
  void break_srq(rdmapmd_srq* srq) override { socket(Side::b).card.break_srq(number_of(srq)); }

  model::Socket& socket(Side side) { return rack_.sockets.at(static_cast<size_t>(side)); }
  static uint32_t number_of(rdmapmd_srq* srq);

 private:
  std::string more_devargs_;
  unsigned mtu_ = 9000;
  model::Rack rack_;
  CardPlug a_{socket(Side::a)}, b_{socket(Side::b)};
  Cable cable_{a_, b_};
};

}  // namespace rdmapmd::test
