#pragma once

#include "cxgb4/device.h"

namespace rdmapmd::cxgb4 {

// A protection domain is only a PDID, which TPT entries, QPs and SRQs carry.
class Pd final : public rdmapmd::Pd {
 public:
  explicit Pd(Device& owner) : rdmapmd::Pd(owner), adapter_(*owner.adapter), number_(adapter_.hca.pds) {}

  static uint32_t number_of(const rdmapmd_pd* pd) {
    return static_cast<uint32_t>(static_cast<const Pd*>(pd)->number_.start());
  }

  Made<rdmapmd::Mr> register_memory(const Registration& registration) override;

 private:
  Adapter& adapter_;
  Allocation number_;
};

}  // namespace rdmapmd::cxgb4
