// The guest's memory, IOMMU and interrupt controller, as a device outside QEMU has to reach them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/file.h"

namespace rdmapmd::model {

// QEMU inherits one end.
struct SocketPair {
  explicit SocketPair(int type);
  [[nodiscard]] int ours() const { return ends[0]; }
  [[nodiscard]] int theirs() const { return ends[1]; }

  std::array<int, 2> ends{};
};

class Machine : NonMovable {
 public:
  Machine();

  [[nodiscard]] std::vector<std::string> qemu_arguments() const;
  // Null outside RAM.
  [[nodiscard]] uint8_t* physical(uint64_t address) const;
  // QEMU's proxy bypasses its IOMMU, so these two follow VT-d's tables themselves.
  uint8_t* translate(unsigned slot, uint64_t address, bool writes);
  void interrupt(uint64_t address, uint32_t data);

 private:
  [[nodiscard]] uint64_t word_at(uint64_t address) const;
  uint64_t iommu_register(uint64_t offset, std::optional<uint64_t>& known);
  void tell_qtest(const std::string& command);

  File memory_file_;
  uint8_t* memory_;
  SocketPair qtest_;
  // Linux sets them before any driver runs.
  std::optional<uint64_t> root_table_, interrupt_table_;
};

}  // namespace rdmapmd::model
