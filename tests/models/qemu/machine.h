// Access to the guest's RAM, VT-d IOMMU and local APIC from a device process outside QEMU.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/file.h"

namespace rdmapmd::model {

// A pair of Unix sockets. QEMU inherits theirs().
struct SocketPair {
  explicit SocketPair(int type);
  [[nodiscard]] int ours() const { return ends[0]; }
  [[nodiscard]] int theirs() const { return ends[1]; }

  std::array<int, 2> ends{};
};

// The guest. Its RAM is a shared memfd, and its registers are reached through QEMU's qtest protocol.
class Machine : NonMovable {
 public:
  Machine();

  [[nodiscard]] std::vector<std::string> qemu_arguments() const;
  // Returns the host pointer for a guest-physical address, or null outside RAM.
  [[nodiscard]] uint8_t* physical(uint64_t address) const;
  // QEMU's proxy device bypasses the emulated IOMMU, so these two walk VT-d's DMA and interrupt remapping
  // tables themselves.
  uint8_t* translate(unsigned slot, uint64_t address, bool writes);
  void interrupt(uint64_t address, uint32_t data);

 private:
  [[nodiscard]] uint64_t word_at(uint64_t address) const;
  uint64_t iommu_register(uint64_t offset, std::optional<uint64_t>& cached);
  void send_qtest(const std::string& command);

  File memory_file_;
  uint8_t* memory_;
  SocketPair qtest_;
  // The tables' addresses are cached, because Linux sets them before any driver runs.
  std::optional<uint64_t> root_table_, interrupt_table_;
};

}  // namespace rdmapmd::model
