#include "cxgb4/base/region.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr uint32_t kInUseAndValid = 1U << 31 | 1 << 22, kListAlignment = 32;

// A peer may invalidate only a key that it could use.
uint32_t rights_of(unsigned access) {
  constexpr uint32_t kLocalRead = 1U << 31, kNoRemoteInvalidation = 1 << 27, kByAddress = 1 << 26;
  const auto right = [access](unsigned wanted, uint32_t bit) { return (access & wanted) != 0 ? bit : 0; };
  const uint32_t remote = right(IBV_ACCESS_REMOTE_READ, 1 << 29) | right(IBV_ACCESS_REMOTE_WRITE, 1 << 28);
  return kLocalRead | right(IBV_ACCESS_LOCAL_WRITE, 1 << 30) |
         (remote != 0 ? remote : kNoRemoteInvalidation) | kByAddress;
}

}  // namespace

Pages::Pages(Hca& hca, Control& control, const Registration& registration, uint32_t pd)
    : mapping_(hca.dma, registration.address, registration.length,
               (registration.access & IBV_ACCESS_LOCAL_WRITE) != 0),
      shift_(mapping_.page_shift_as(registration.iova, 27)),
      // Rounded up, or each list would leave a gap that every later search of the pool must pass.
      list_(hca.page_lists,
            (count(registration.length) * sizeof(Be64) + kListAlignment - 1) & -uint64_t{kListAlignment},
            kListAlignment),
      entry_{kInUseAndValid | pd,
             rights_of(registration.access) | (shift_ - 12) << 20,
             static_cast<uint32_t>(list_.start() / sizeof(Be64)),
             static_cast<uint32_t>(registration.length),
             registration.iova,
             0,
             static_cast<uint32_t>(registration.length >> 32)} {
  std::vector<Be64> pages(count(registration.length));
  for (uint64_t page = mapping_.address() >> shift_; Be64 & address : pages) address = page++ << shift_;
  control.write_memory(static_cast<uint32_t>(hca.facts.page_lists.start + list_.start()),
                       std::as_bytes(std::span(pages)));
}

Region::Region(Hca& hca, Control& control, const Registration& registration, uint32_t pd)
    : hca_(hca), control_(control), index_(hca.keys) {
  change(registration, pd);
  close_.emplace(hca.chip, [this] { write({}); });
}

void Region::change(const Registration& registration, uint32_t pd) {
  // A region of no bytes has no pages, and its key is not valid.
  if (registration.length == 0) {
    write({});
    pages_.reset();
    return;
  }
  auto pages = std::make_unique<Pages>(hca_, control_, registration, pd);
  Pages::Entry entry = pages->entry();
  entry.state_and_pd = entry.state_and_pd | uint32_t{salt_} << 23;
  write(entry);
  pages_ = std::move(pages);
}

void Region::write(const Pages::Entry& entry) {
  control_.write_memory(static_cast<uint32_t>(hca_.facts.key_table.start + index_.start() * Hca::kKeyBytes),
                        bytes_of(entry));
}

}  // namespace rdmapmd::cxgb4
