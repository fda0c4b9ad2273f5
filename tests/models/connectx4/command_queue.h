// The command queue: its entries, and the chains of mailbox blocks that hold the rest of a command.
#pragma once

#include <map>

#include "models/connectx4/command.h"
#include "models/connectx4/options.h"
#include "models/mellanox/icm.h"

namespace rdmapmd::model::connectx4 {

class CommandQueue {
 public:
  // A command that the card owns.
  struct Posted {
    Block entry;
    Command command;
    std::vector<uint64_t> output_blocks;
    std::optional<Time> due{};  // set when the firmware first sees it
    bool must_fail = false;
  };

  CommandQueue(Function& card, const Capabilities& caps, uint64_t address);

  // The doorbell has a bit for each slot.
  void ring(uint32_t slots);
  // Writes the output, and returns the entry to the driver.
  void complete(unsigned slot);
  [[nodiscard]] bool overlaps(Extent extent) const {
    return address_ < extent.address + extent.size && extent.address < address_ + kPage;
  }

  std::map<unsigned, Posted> posted;

 private:
  [[nodiscard]] uint64_t address_of(unsigned slot) const {
    return address_ + (slot << caps_.log_command_stride);
  }
  [[nodiscard]] Posted fetch(const Block& entry) const;
  [[nodiscard]] std::vector<uint64_t> follow_chain(uint64_t first, size_t length, uint32_t token,
                                                   bool writes) const;
  void release(unsigned slot, Block entry, uint8_t delivery_status);

  Function& card_;
  const Capabilities& caps_;
  uint64_t address_;
  mellanox::Watch watch_;
};

}  // namespace rdmapmd::model::connectx4
