// A strict model of a ConnectX-3 or ConnectX-3 Pro with Ethernet ports.
#pragma once

#include <memory>

#include "models/connectx3/memory.h"

namespace rdmapmd::model::connectx3 {

struct Hca;

class Card final : public Function {
 public:
  Card(Host& machine, const Options& options);
  ~Card() override;

  bool step() override;
  void receive(Bytes frame) override;
  [[nodiscard]] bool holds(uint64_t address, size_t size) const override;

  [[nodiscard]] bool is_shut_down() const override { return phase_ == Phase::cold && !owned_; }
  void break_srq(uint32_t number) override;
  void set_link(bool up) override;

 private:
  enum class Phase : uint8_t { cold, firmware_mapped, running, sized, aux_mapped, open };

  // card.cpp
  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  void reset();
  void run_command();
  [[nodiscard]] bool is_alive() const { return !crashed && is_bus_master(); }
  template <class Work>
  void or_crash(Work work);

  // firmware.cpp
  void execute(Command& command);
  void advance(Phase from, Phase to);
  [[nodiscard]] Block port_facts(uint32_t port) const;

  Options options_;
  Phase phase_ = Phase::cold;
  bool owned_ = false, reset_taken_ = false;
  Block command_{28};
  uint32_t toggle_ = 0;
  uint64_t context_bytes_ = 0;
  PageList firmware_{*this}, aux_{*this}, context_memory_{*this};
  std::unique_ptr<Hca> hca_;
};

}  // namespace rdmapmd::model::connectx3
