// A strict model of one function of a ConnectX-4 Lx or a ConnectX-6 Dx, which Linux's mlx5 drivers run.
#pragma once

#include <memory>

#include "models/connectx4/options.h"

namespace rdmapmd::model::connectx4 {

class Firmware;

class Card final : public Function {
 public:
  Card(Host& machine, const Options& options) : Card(machine, options, capabilities_of(options)) {}
  ~Card() override;

  bool step() override;
  void receive(Bytes frame) override;
  [[nodiscard]] bool holds(uint64_t address, size_t size) const override;
  [[nodiscard]] bool is_shut_down() const override;
  void reset_function() override;
  void break_srq(uint32_t number) override;
  void set_link(bool up) override { has_cable_ = up; }

  const Capabilities caps;

 private:
  Card(Host& machine, const Options& options, const Capabilities& chosen);

  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  [[nodiscard]] uint32_t read_health(size_t offset) const;
  bool poll_initializing();
  void start_initializing(Time duration);
  [[nodiscard]] bool is_alive() const { return !crashed && is_bus_master(); }
  template <class Work>
  void or_crash(Work work);

  const Options options_;
  bool has_cable_ = true;
  std::unique_ptr<Firmware> firmware_;
  std::optional<uint32_t> queue_address_high_;
  uint32_t queue_address_low_ = 0, health_counter_ = 0;
  // The driver must see the initializing bit clear after a reset, and after it has given the command queue.
  Time ready_at_{};
  bool was_polled_ = false, was_seen_ready_ = false;
};

}  // namespace rdmapmd::model::connectx4
