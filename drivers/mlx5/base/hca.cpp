#include "mlx5/base/hca.h"

#include <linux/pci_regs.h>

namespace rdmapmd::mlx5 {
namespace {

// The reset frees the resources of an earlier owner, such as a process that was killed.
std::unique_ptr<pci::Device> reset_function(std::unique_ptr<pci::Device> device) {
  device->try_reset();
  device->enable(false);
  return device;
}

// The ISSI (interface step sequence ID) is the version of the command set. In version 1 an SRQ is an RMP.
void set_issi(CommandQueue& commands) {
  constexpr uint32_t kIssi = 1;
  constexpr Field kSupported{0x360, 32}, kCurrent{0x50, 16};
  if ((commands.run<0x70>(Mailbox(Op::QUERY_ISSI)).get(kSupported) >> kIssi & 1) == 0)
    throw Failure(ENODEV, "the card's firmware is too old, and has no ISSI 1: update it");
  commands.run(Mailbox(Op::SET_ISSI).set(kCurrent, kIssi));
}

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> opened, uint32_t qps, std::string_view address)
    : device_(reset_function(std::move(opened))),
      is_vf(device_->read_config(PCI_DEVICE_ID, 2) % 2 == 0),
      bar(device_->bar(0)),
      dma(*device_),
      health(*device_),
      commands(dma, health),
      enabled_(commands, Mailbox(Op::ENABLE_HCA), Mailbox(Op::DISABLE_HCA)),
      pages(dma, commands, health),
      running_(init_hca(qps, address)),
      caps(Capabilities::query(commands)) {}

CommandPair<> Hca::init_hca(uint32_t qps, std::string_view address) {
  constexpr uint32_t kHostEndianness = 0x7004;  // all zero for little-endian
  set_issi(commands);
  pages.give_for(FirmwarePages::Stage::boot);
  if (!is_vf) access_register(kHostEndianness, Mailbox<16>(), true);
  choose_capabilities(commands, qps, is_vf, address);
  pages.give_for(FirmwarePages::Stage::init);
  return {commands, Mailbox<0x20>(Op::INIT_HCA), Mailbox(Op::TEARDOWN_HCA)};
}

std::string Hca::firmware_version() const {
  const uint32_t revision = bar.read(pci::Register32{0}), subminor = bar.read(pci::Register32{4}) & 0xffff;
  return fmt::format("{}.{}.{:04}", revision & 0xffff, revision >> 16, subminor);
}

Uar::Uar(Hca& hca)
    : Object(hca.commands, Op::ALLOC_UAR, Op::DEALLOC_UAR), bar_(hca.bar), start_(number * Hca::kUarSize) {
  if (start_ + Hca::kUarSize > bar_.size())
    throw Failure(EIO, "the firmware gave UAR {}, which lies outside the BAR", number);
}

std::vector<Be64> page_list(uint64_t address, size_t size, unsigned page_shift) {
  const uint64_t first = address >> page_shift;
  std::vector<Be64> pages(size == 0 ? 0 : ((address + size - 1) >> page_shift) - first + 1);
  for (size_t i = 0; i < pages.size(); ++i) pages[i] = (first + i) << page_shift;
  return pages;
}

}  // namespace rdmapmd::mlx5
