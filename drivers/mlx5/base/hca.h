#pragma once

#include "mlx5/base/capabilities.h"
#include "mlx5/base/pages.h"

namespace rdmapmd::mlx5 {

// A running PF or VF. Its members are the steps of bring-up in order, as mlx5_function_enable and
// mlx5_function_open have them, and their destructors shut it down in reverse:
// 1. A function level reset.
// 2. CommandQueue gives the firmware the address of the command queue.
// 3. ENABLE_HCA, and SET_ISSI to choose the version of the commands.
// 4. The boot pages, the HOST_ENDIANNESS register on a PF, and SET_HCA_CAP.
// 5. The init pages, INIT_HCA, and QUERY_HCA_CAP for the resulting capabilities.
class Hca : NonMovable {
 public:
  static constexpr size_t kUarSize = 4096;

  // `qps` is the number of QPs to make room for, and `address` is for messages.
  Hca(std::unique_ptr<pci::Device> opened, uint32_t qps, std::string_view address);

  [[nodiscard]] std::string firmware_version() const;
  // Reads or writes a register of the port with ACCESS_REG. `data` is the register's contents, without the
  // command's header.
  template <size_t kSize>
  Mailbox<kSize> access_register(uint32_t id, const Mailbox<kSize>& data, bool writes) {
    Mailbox<16 + kSize> input(Op::ACCESS_REG, writes ? 0 : 1);
    const auto output = commands.run<16 + kSize>(input.set({0x50, 16}, id).copy(0x80, data));
    return Mailbox<kSize>().copy(0, std::span(output.bytes).subspan(16));
  }

 private:
  const std::unique_ptr<pci::Device> device_;

 public:
  const bool is_vf;
  pci::Bar& bar;  // the initialisation segment, and then the UARs
  pci::DmaSpace dma;
  Health health;
  CommandQueue commands;

 private:
  const CommandPair<> enabled_;

 public:
  FirmwarePages pages;

 private:
  CommandPair<> init_hca(uint32_t qps, std::string_view address);

  const CommandPair<> running_;

 public:
  const Capabilities caps;
};

// A user access region: the page of BAR 0 that has the doorbells of some queues.
class Uar : public Object {
 public:
  explicit Uar(Hca& hca);

  // Both write the register at `offset` in the page.
  void write32(size_t offset, uint32_t value) const { bar_.write(pci::Register32{start_ + offset}, value); }
  void write64(size_t offset, uint64_t value) const { bar_.write(pci::Register64{start_ + offset}, value); }

 private:
  pci::Bar& bar_;
  const size_t start_;
};

// Builds the page list (PAS) of a range of DMA addresses.
std::vector<Be64> page_list(uint64_t address, size_t size, unsigned page_shift);

// The memory of a queue. Its pages are always of 4 KiB, so the log_page_size in its context stays 0.
struct QueueMemory : pci::DmaBuffer {
  using DmaBuffer::DmaBuffer;

  [[nodiscard]] std::vector<Be64> pages(size_t used) const { return page_list(address(), used, 12); }
};

// A doorbell record: two words in host memory that the HCA reads. A QP has its receive and send counters
// there, and a CQ its consumer index and its last arm request. Each record gets its own cache line.
struct DoorbellRecord : pci::DmaBuffer {
  explicit DoorbellRecord(pci::DmaSpace& space) : DmaBuffer(space, kCacheLine, kCacheLine) {}

  [[nodiscard]] Be32& first() const { return view<Be32>(data()); }
  [[nodiscard]] Be32& second() const { return view<Be32>(data() + sizeof(Be32)); }
};

}  // namespace rdmapmd::mlx5
