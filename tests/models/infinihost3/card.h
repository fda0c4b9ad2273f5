// A strict model of an InfiniHost III that keeps its tables in host memory.
#pragma once

#include "models/infinihost3/options.h"
#include "models/mellanox/card.h"

namespace rdmapmd::model::infinihost3 {

class Card final : public mellanox::Card {
 public:
  Card(Host& machine, const Options& options);

  [[nodiscard]] bool is_shut_down() const override {
    return mellanox::Card::is_shut_down() && !uses_own_memory_;
  }

 private:
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  void reset() override;
  void execute(mellanox::Command& command) override;
  [[nodiscard]] Block firmware_facts() const override;
  [[nodiscard]] Block capabilities() const override;
  std::unique_ptr<mellanox::Hca> open(const mellanox::PageList& memory, uint64_t context_bytes,
                                      mellanox::Command& command) override;
  void check_toggle(bool toggle) override;

  Options options_;
  bool uses_own_memory_ = false;
};

}  // namespace rdmapmd::model::infinihost3
