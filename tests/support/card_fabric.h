#pragma once

#include "models/rack.h"
#include "support/fabric.h"

namespace rdmapmd::test {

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

// Two models of a ConnectX-3. Any thread may pump.
class CardFabric final : public Fabric {
 public:
  // Pro cards have two ports, of which the second has the cable.
  explicit CardFabric(bool pro = true, std::string more_devargs = "");

  [[nodiscard]] std::string devargs(Side side) const override;
  void pump() override;
  Cable& cable() override { return cable_; }
  void break_srq(rdmapmd_srq* srq) override { socket(Side::b).card.break_srq(number_of(srq)); }

  model::Socket& socket(Side side) { return rack_.sockets.at(static_cast<size_t>(side)); }
  static uint32_t number_of(rdmapmd_srq* srq);

 private:
  std::string more_devargs_;
  model::Rack rack_;
  CardPlug a_{socket(Side::a)}, b_{socket(Side::b)};
  Cable cable_{a_, b_};
};

}  // namespace rdmapmd::test
