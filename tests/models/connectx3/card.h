// A strict model of a ConnectX-3 or ConnectX-3 Pro.
#pragma once

#include "models/connectx3/options.h"
#include "models/mellanox/card.h"

namespace rdmapmd::model::connectx3 {

class Card final : public mellanox::Card {
 public:
  Card(Host& machine, const Options& options);

  [[nodiscard]] bool is_shut_down() const override { return mellanox::Card::is_shut_down() && !owned_; }

 private:
  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  void reset() override;
  void execute(mellanox::Command& command) override;
  [[nodiscard]] Block firmware_facts() const override;
  [[nodiscard]] Block capabilities() const override;
  std::unique_ptr<mellanox::Hca> open(const mellanox::PageList& memory, uint64_t context_bytes,
                                      mellanox::Command& command) override;
  void check_toggle(bool toggle) override;
  [[nodiscard]] Block port_facts(uint32_t port) const;

  Options options_;
  bool owned_ = false, reset_taken_ = false, toggle_ = false;
};

}  // namespace rdmapmd::model::connectx3
