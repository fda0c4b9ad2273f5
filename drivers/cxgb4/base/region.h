#pragma once

#include "cxgb4/base/control.h"
#include "rdmadev/driver.h"

namespace rdmapmd::cxgb4 {

// Memory as a key describes it: mapped, and with its list of pages in the card. Throws Failure.
class Pages : NonMovable {
 public:
  struct Entry {
    Be32 state_and_pd, rights_and_page_size, first_page, length_low;
    Be64 start;
    Be32 windows, length_high;
  };

  Pages(Hca& hca, Control& control, const Registration& registration, uint32_t pd);

  [[nodiscard]] const Entry& entry() const { return entry_; }

 private:
  [[nodiscard]] uint64_t count(size_t length) const {
    return ((mapping_.address() + length - 1) >> shift_) - (mapping_.address() >> shift_) + 1;
  }

  pci::DmaSpace::Mapping mapping_;
  unsigned shift_;
  Number list_;
  Entry entry_;
};

// A key that opens some pages while it lives. Throws Failure.
class Region : NonMovable {
 public:
  Region(Hca& hca, Control& control, const Registration& registration, uint32_t pd);

  [[nodiscard]] uint32_t key() const { return static_cast<uint32_t>(index_.start()) << 8 | salt_; }
  void change(const Registration& registration, uint32_t pd);

 private:
  void write(const Pages::Entry& entry);

  Hca& hca_;
  Control& control_;
  Number index_;
  const uint8_t salt_ = static_cast<uint8_t>(arc4random());
  std::unique_ptr<Pages> pages_;
  std::optional<Undo> close_;
};

}  // namespace rdmapmd::cxgb4
