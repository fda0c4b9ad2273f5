// Protection domains and address handles. Each family implements its own MRs and MWs.
#pragma once

#include "common/mellanox/device.h"

namespace rdmapmd::mellanox {

class Pd final : public rdmapmd::Pd {
 public:
  explicit Pd(Device& owner) : rdmapmd::Pd(owner), adapter_(*owner.adapter), hw_(adapter_.alloc_pd()) {}

  static uint32_t number_of(const rdmapmd_pd* pd) { return static_cast<const Pd*>(pd)->hw_->number; }

  Made<rdmapmd::Mr> register_memory(const Registration& registration) override {
    return adapter_.register_memory(registration);
  }
  Made<rdmapmd::Mw> alloc_window(ibv_mw_type type) override { return adapter_.alloc_window(*this, type); }
  Made<rdmapmd::Ah> create_address_handle(const ibv_ah_attr& attributes) override;

 private:
  Adapter& adapter_;
  const std::unique_ptr<Resource> hw_;
};

// An address handle. The HCA has no object for it: each UD WQE carries a copy of the address vector.
struct Ah final : rdmapmd::Ah {
  Ah(Pd& owner, const AddressVector& address, NeighbourRef neighbour)
      : rdmapmd::Ah(owner), parent_pd(owner), vector(address), next_hop(std::move(neighbour)) {}

  const Pd& parent_pd;
  const AddressVector vector;
  const NeighbourRef next_hop;
};

}  // namespace rdmapmd::mellanox
