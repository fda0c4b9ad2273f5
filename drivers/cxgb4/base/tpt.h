// Memory registration: TPT entries and PBLs, both of which the driver writes into the card's memory.
#pragma once

#include "cxgb4/base/control.h"
#include "rdmadev/driver.h"

namespace rdmapmd::cxgb4 {

// An entry of the translation and protection table (Linux: struct fw_ri_tpte).
struct TptEntry {
  Be32 valid_to_pdid, permissions_and_page_size, pbl_address, length_low;
  Be64 va;
  Be32 mw_bind_count, length_high;
};

// A region's DMA mapping and its physical buffer list, which holds the IOVA of each page. Throws Failure.
class Pbl : NonMovable {
 public:
  Pbl(Hca& hca, Control& control, const Registration& registration, uint32_t pd);

  // The TPT entry that describes the region, without the STag's key byte.
  [[nodiscard]] const TptEntry& entry() const { return entry_; }

 private:
  [[nodiscard]] uint64_t page_count(size_t length) const {
    return ((mapping_.address() + length - 1) >> shift_) - (mapping_.address() >> shift_) + 1;
  }

  pci::DmaSpace::Mapping mapping_;
  unsigned shift_;
  Allocation allocation_;
  TptEntry entry_;
};

// An STag, which is valid while this object lives. Its high 24 bits index the TPT, and its low 8 bits are a
// random key (Linux: write_tpt_entry). Throws Failure.
class Stag : NonMovable {
 public:
  Stag(Hca& hca, Control& control, const Registration& registration, uint32_t pd);

  [[nodiscard]] uint32_t value() const { return static_cast<uint32_t>(index_.start()) << 8 | key_; }
  // Points the STag at other memory, or gives it other permissions.
  void change(const Registration& registration, uint32_t pd);

 private:
  void write(const TptEntry& entry);

  Hca& hca_;
  Control& control_;
  Allocation index_;
  const uint8_t key_ = static_cast<uint8_t>(arc4random());
  std::unique_ptr<Pbl> pbl_;
  std::optional<Undo> invalidate_;
};

}  // namespace rdmapmd::cxgb4
