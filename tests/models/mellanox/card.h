// What the ConnectX-3 and InfiniHost III models share: the HCR, reset, and the firmware's bring-up sequence.
#pragma once

#include <memory>

#include "models/mellanox/icm.h"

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
  // How far bring-up has come. The phases follow MAP_FA, RUN_FW, SET_ICM_SIZE, MAP_ICM_AUX and INIT_HCA.
  enum class Phase : uint8_t { cold, firmware_mapped, running, sized, aux_mapped, hca_open };
  static constexpr size_t kErrorBufferOffset = 0x1f020, kResetOffset = 0xf0010;

  Card(Host& machine, const Identity& description);

  // card.cpp
  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  virtual void reset();
  [[nodiscard]] bool is_alive() const { return !crashed && is_bus_master(); }

  // firmware.cpp
  virtual void execute(Command& command);
  void require_phase(Phase least, Phase most = Phase::hca_open) const;
  // The outputs of QUERY_FW and QUERY_DEV_CAP (QUERY_DEV_LIM in mthca). Each family adds its own fields.
  [[nodiscard]] virtual Block query_fw() const;
  [[nodiscard]] virtual Block query_dev_cap() const;

  // Executes INIT_HCA.
  virtual std::unique_ptr<Hca> init_hca(const IcmMap& icm, uint64_t icm_bytes, Command& command) = 0;
  // Checks the HCR's toggle bit, once for each command.
  virtual void check_toggle(bool toggle) = 0;

  std::unique_ptr<Hca> hca_;

 private:
  void run_command();
  template <class Work>
  void or_crash(Work work);
  void advance(Phase from, Phase to);

  Phase phase_ = Phase::cold;
  Block hcr_{28};
  uint64_t icm_bytes_ = 0;
  IcmMap firmware_area_{*this}, icm_aux_{*this}, icm_{*this};
};

}  // namespace rdmapmd::model::mellanox
