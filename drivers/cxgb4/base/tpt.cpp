#include "cxgb4/base/tpt.h"

namespace rdmapmd::cxgb4 {

namespace {

constexpr uint32_t kValidAndStateValid = 1U << 31 | 1 << 22, kPblAlignment = 32;

// A peer may invalidate an STag only if it has remote access to it.
uint32_t permissions_of(unsigned access) {
  constexpr uint32_t kLocalRead = 1U << 31, kNoRemoteInvalidation = 1 << 27, kAddressTypeVa = 1 << 26;
  const auto bit_if = [access](unsigned wanted, uint32_t bit) { return (access & wanted) != 0 ? bit : 0; };
  const uint32_t remote = bit_if(IBV_ACCESS_REMOTE_READ, 1 << 29) | bit_if(IBV_ACCESS_REMOTE_WRITE, 1 << 28);
  return kLocalRead | bit_if(IBV_ACCESS_LOCAL_WRITE, 1 << 30) |
         (remote != 0 ? remote : kNoRemoteInvalidation) | kAddressTypeVa;
}

}  // namespace

Pbl::Pbl(Hca& hca, Control& control, const Registration& registration, uint32_t pd)
    : mapping_(hca.dma, registration.address, registration.length,
               (registration.access & IBV_ACCESS_LOCAL_WRITE) != 0),
      shift_(mapping_.page_shift_as(registration.iova, 27)),
      // The size is rounded up, or each PBL would leave a gap that every later search of the pool must pass.
      allocation_(
          hca.pbl,
          (page_count(registration.length) * sizeof(Be64) + kPblAlignment - 1) & -uint64_t{kPblAlignment},
          kPblAlignment),
      entry_{kValidAndStateValid | pd,
             permissions_of(registration.access) | (shift_ - 12) << 20,
             static_cast<uint32_t>(allocation_.start() / sizeof(Be64)),
             static_cast<uint32_t>(registration.length),
             registration.iova,
             0,
             static_cast<uint32_t>(registration.length >> 32)} {
  std::vector<Be64> pages(page_count(registration.length));
  for (uint64_t page = mapping_.address() >> shift_; Be64 & address : pages) address = page++ << shift_;
  control.write_memory(static_cast<uint32_t>(hca.params.pbl.start + allocation_.start()),
                       std::as_bytes(std::span(pages)));
}

Stag::Stag(Hca& hca, Control& control, const Registration& registration, uint32_t pd)
    : hca_(hca), control_(control), index_(hca.stags) {
  change(registration, pd);
  invalidate_.emplace(hca.chip, [this] { write({}); });
}

void Stag::change(const Registration& registration, uint32_t pd) {
  // A region of zero bytes has no PBL, and its STag is invalid.
  if (registration.length == 0) {
    write({});
    pbl_.reset();
    return;
  }
  auto pbl = std::make_unique<Pbl>(hca_, control_, registration, pd);
  TptEntry entry = pbl->entry();
  entry.valid_to_pdid = entry.valid_to_pdid | uint32_t{key_} << 23;
  write(entry);
  pbl_ = std::move(pbl);
}

void Stag::write(const TptEntry& entry) {
  control_.write_memory(static_cast<uint32_t>(hca_.params.tpt.start + index_.start() * Hca::kTptEntrySize),
                        bytes_of(entry));
}

}  // namespace rdmapmd::cxgb4
