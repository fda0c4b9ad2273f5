#include "models/function.h"

#include <linux/pci_regs.h>

#include <algorithm>
#include <atomic>

namespace rdmapmd::model {

Function::Function(Host& machine, const Identity& description) : host(machine), identity(description) {
  clear_config();
  reads_until_ready_ = 0;
}

void Function::clear_config(Time untouched) {
  if (untouched != Time{}) readable_at_ = now() + untouched;
  define(PCI_VENDOR_ID, 2, identity.vendor);
  define(PCI_DEVICE_ID, 2, identity.device);
  define(PCI_COMMAND, 2, 0,
         PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_SERR | PCI_COMMAND_INTX_DISABLE);
  define(PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
  define(PCI_CLASS_PROG, 3, identity.class_code);
  define(PCI_CACHE_LINE_SIZE, 1, 0, 0xff);
  for (unsigned i = 0; i < identity.bar_sizes.size(); ++i)
    if (identity.bar_sizes[i] != 0)
      define(PCI_BASE_ADDRESS_0 + 8 * i, 8, PCI_BASE_ADDRESS_MEM_TYPE_64, -identity.bar_sizes[i]);
  define(PCI_CAPABILITY_LIST, 1, kExpressCapability);
  define(kExpressCapability, 2, PCI_CAP_ID_EXP | kMsixCapability << 8);
  define(kExpressCapability + PCI_EXP_FLAGS, 2, 2);
  define(kExpressCapability + PCI_EXP_DEVCAP, 4, identity.has_flr ? PCI_EXP_DEVCAP_FLR : 0);
  define(kExpressCapability + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_READRQ_512B, 0x7fff);
  define(kExpressCapability + PCI_EXP_LNKCTL, 2, 0, 0xff);
  define(kMsixCapability, 2, PCI_CAP_ID_MSIX);
  define(kMsixCapability + PCI_MSIX_FLAGS, 2, identity.vectors - 1,
         PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
  define(kMsixCapability + PCI_MSIX_TABLE, 4, identity.msix_table);
  define(kMsixCapability + PCI_MSIX_PBA, 4, identity.msix_table + kPage);
  if (!identity.vpd.empty()) {
    define(kMsixCapability + PCI_CAP_LIST_NEXT, 1, kVpdCapability);
    define(kVpdCapability, 4, PCI_CAP_ID_VPD, 0xffff0000);
  }
  if (identity.has_vsc) {
    constexpr unsigned kSize = 0x18, kCounter = 8, kSemaphore = 0xc;
    define(kVendorCapability, 4,
           PCI_CAP_ID_VNDR | (identity.vpd.empty() ? 0 : kVpdCapability) << 8 | kSize << 16);
    define(kVendorCapability + kCounter, 4, 1);
    define(kVendorCapability + kSemaphore, 4, 0, UINT32_MAX);
    define(kMsixCapability + PCI_CAP_LIST_NEXT, 1, kVendorCapability);
  }
  vectors_.assign(identity.vectors, {});
  reads_until_ready_ = 2;
}

void Function::define(unsigned offset, unsigned size, uint64_t value, uint64_t writable) {
  std::memcpy(&config_[offset], &value, size);
  std::memcpy(&writable_[offset], &writable, size);
}

uint64_t Function::config(unsigned offset, unsigned size) const {
  uint64_t value = 0;
  if (offset + size <= config_.size()) std::memcpy(&value, &config_[offset], size);
  return value;
}

uint32_t Function::read_config(unsigned offset, unsigned size) {
  if (now() < readable_at_) host.complain("config space is read too soon after a reset");
  if (reads_until_ready_ == 0) return static_cast<uint32_t>(config(offset, size));
  --reads_until_ready_;
  return UINT32_MAX >> (32 - 8 * size);
}

void Function::write_config(unsigned offset, unsigned size, uint32_t value) {
  if (reads_until_ready_ != 0) return host.complain("config space is written before the reset has ended");
  if (identity.has_flr && offset == kExpressCapability + PCI_EXP_DEVCTL &&
      (value & PCI_EXP_DEVCTL_BCR_FLR) != 0) {
    reset_function();
    return clear_config();
  }
  for (unsigned at = offset; at < offset + size && at < config_.size(); ++at, value >>= 8)
    config_[at] = static_cast<uint8_t>((config_[at] & ~writable_[at]) | (value & writable_[at]));
  if (offset == kVpdCapability + PCI_VPD_ADDR && !identity.vpd.empty()) read_vpd();
  deliver_interrupts();
}

void Function::read_vpd() {
  const uint64_t address = config(kVpdCapability + PCI_VPD_ADDR, 2);
  if (address + 4 > identity.vpd.size()) return host.complain("VPD is written, or read past its end");
  std::memcpy(&config_[kVpdCapability + PCI_VPD_DATA], &identity.vpd[address], 4);
  define(kVpdCapability + PCI_VPD_ADDR, 2, address | PCI_VPD_ADDR_F, 0xffff);
}

bool Function::is_bus_master() const { return (config(PCI_COMMAND, 2) & PCI_COMMAND_MASTER) != 0; }

std::pair<unsigned, size_t> Function::decode(uint64_t address) const {
  for (unsigned i = 0; i < identity.bar_sizes.size(); ++i) {
    const uint64_t offset = address - (config(PCI_BASE_ADDRESS_0 + 8 * i, 8) & PCI_BASE_ADDRESS_MEM_MASK);
    if (offset < identity.bar_sizes[i] && (config(PCI_COMMAND, 2) & PCI_COMMAND_MEMORY) != 0)
      return {2 * i, offset};
  }
  throw Violation("no BAR is enabled at {:#x}", address);
}

uint32_t* Function::msix_table_word(unsigned bar, size_t offset) {
  const size_t word = (offset - identity.msix_table) / 4;
  return bar == 0 && word / 4 < vectors_.size() ? &vectors_[word / 4].words[word % 4] : nullptr;
}

uint64_t Function::read(uint64_t address, unsigned size) try {
  const auto [bar, offset] = decode(address);
  if (size == 8 && identity.allows_wide_reads) return read(address, 4) | read(address + 4, 4) << 32;
  if (size < 4 && identity.allows_narrow_reads && address % size == 0)
    return read(address / 4 * 4, 4) >> address % 4 * 8 & ((1U << 8 * size) - 1);
  if (size != 4) throw Violation("{} bytes are read at {:#x} of BAR {}", size, offset, bar);
  const uint32_t* word = msix_table_word(bar, offset);
  return word != nullptr ? *word : read_register(bar, offset);
} catch (const Violation& violation) {
  host.complain(violation.what());
  return UINT64_MAX;
}

void Function::write(uint64_t address, unsigned size, uint64_t value) try {
  const auto [bar, offset] = decode(address);
  uint32_t* word = msix_table_word(bar, offset);
  if (word == nullptr) return write_register(bar, offset, size, value);
  *word = static_cast<uint32_t>(value);
  deliver_interrupts();
} catch (const Violation& violation) {
  host.complain(violation.what());
}

void Function::signal(unsigned vector) {
  if ((config(kMsixCapability + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_ENABLE) == 0) return;
  vectors_.at(vector).pending = true;
  deliver_interrupts();
}

void Function::deliver_interrupts() {
  if ((config(kMsixCapability + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_MASKALL) != 0) return;
  for (unsigned i = 0; i < vectors_.size(); ++i) {
    const auto [low, high, data, masked] = vectors_[i].words;
    if ((masked & 1) == 0 && std::exchange(vectors_[i].pending, false))
      host.interrupt(i, uint64_t{high} << 32 | low, data);
  }
}

uint8_t* Function::locate(uint64_t address, bool writes) {
  uint8_t* pointer = is_bus_master() ? host.translate(address, writes) : nullptr;
  if (pointer == nullptr) throw Violation("the card may not {} at {:#x}", writes ? "write" : "read", address);
  return pointer;
}

Block Function::dma_read(uint64_t address, size_t size) {
  Block block(size);
  for (size_t done = 0, chunk = 0; done < size; done += chunk) {
    chunk = std::min(size - done, kPage - (address + done) % kPage);
    std::memcpy(&block.bytes[done], locate(address + done, false), chunk);
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return block;
}

void Function::dma_write(uint64_t address, std::span<const uint8_t> bytes) {
  if (!garble || bytes.empty()) return dma_write_intact(address, bytes);
  Bytes changed(bytes.begin(), bytes.end());
  garble(changed);
  dma_write_intact(address, changed);
}

void Function::dma_write_entry(uint64_t address, std::span<const uint8_t> bytes) {
  if (!host.reports_barriers() || garble) return dma_write(address, bytes);
  if (address % kPage + bytes.size() > kPage) throw Violation("the entry at {:#x} crosses a page", address);
  loads_.hold(locate(address, true), bytes.first(bytes.size() - 1));
  dma_write_intact(address + bytes.size() - 1, bytes.last(1));
}

// The last byte is written last, because it may hold an ownership bit.
void Function::dma_write_intact(uint64_t address, std::span<const uint8_t> bytes) {
  for (size_t done = 0, chunk = 0; done < bytes.size(); done += chunk) {
    chunk = std::min(bytes.size() - done, kPage - (address + done) % kPage);
    uint8_t* to = locate(address + done, true);
    std::memcpy(to, &bytes[done], chunk - 1);
    std::atomic_ref(to[chunk - 1]).store(bytes[done + chunk - 1], std::memory_order_release);
  }
  stores_.on_device_write(address, bytes);
}

void Function::watch(Extent extent) {
  if (!host.reports_barriers()) return;
  for (size_t done = 0, chunk = 0; done < extent.size; done += chunk) {
    const uint64_t at = extent.address + done;
    chunk = std::min(extent.size - done, kPage - at % kPage);
    stores_.watch(at, {locate(at, false), chunk});
  }
}

void Function::require_published(Extent extent, std::string_view what) {
  if (stores_.last_change(extent) == stores_.epoch())
    throw Violation("no barrier lies between the stores to {} and the doorbell", what);
}

void Function::require_ordered(Extent contents, Extent flag, std::string_view what) {
  const auto written = stores_.last_change(contents), flagged = stores_.last_change(flag);
  if (written && flagged && *written >= *flagged)
    throw Violation("no barrier lies between the stores to {} and the one that makes them valid", what);
}

void Function::require_unchanged(uint64_t address, const Block& read_ahead, std::string_view what) {
  if (dma_read(address, read_ahead.bytes.size()).bytes != read_ahead.bytes)
    throw Violation("{} has changed since the card was allowed to read it", what);
}

}  // namespace rdmapmd::model
