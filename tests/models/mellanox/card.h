// What the strict models of ConnectX-3 and InfiniHost III have in common.
#pragma once

#include <memory>

#include "models/mellanox/memory.h"

namespace rdmapmd::model::mellanox {

struct Hca;

class Card : public Function {
 public:
  ~Card() override;

  bool step() override;
  void receive(Bytes frame) override;
  [[nodiscard]] bool holds(uint64_t address, size_t size) const override;
  [[nodiscard]] bool is_shut_down() const override { return phase_ == Phase::cold; }
  void break_srq(uint32_t number) override;
  void set_link(bool up) override;

 protected:
  enum class Phase : uint8_t { cold, firmware_mapped, running, sized, aux_mapped, open };
  static constexpr size_t kErrorBufferAt = 0x1f020, kResetAt = 0xf0010;

  Card(Host& machine, const Identity& description);

  // card.cpp
  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  virtual void reset();
  [[nodiscard]] bool is_alive() const { return !crashed && is_bus_master(); }

  // firmware.cpp
  virtual void execute(Command& command);
  void require_phase(Phase least, Phase most = Phase::open) const;
  // What both families say in the same places.
  [[nodiscard]] virtual Block firmware_facts() const;
  [[nodiscard]] virtual Block capabilities() const;

  virtual std::unique_ptr<Hca> open(const PageList& memory, uint64_t context_bytes, Command& command) = 0;
  // Sees the toggle bit of each command.
  virtual void check_toggle(bool toggle) = 0;

  std::unique_ptr<Hca> hca_;

 private:
  void run_command();
  template <class Work>
  void or_crash(Work work);
  void advance(Phase from, Phase to);

  Phase phase_ = Phase::cold;
  Block command_{28};
  uint64_t context_bytes_ = 0;
  PageList firmware_{*this}, aux_{*this}, context_memory_{*this};
};

}  // namespace rdmapmd::model::mellanox
