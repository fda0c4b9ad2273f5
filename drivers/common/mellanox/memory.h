// Protection domains, and the MRs, MWs and AHs that belong to them.
#pragma once

#include "common/mellanox/device.h"

namespace rdmapmd::mellanox {

class Pd final : public rdmapmd::Pd {
 public:
  explicit Pd(Device& owner) : rdmapmd::Pd(owner), adapter_(*owner.adapter), number_(adapter_.hca.pds) {}

  static uint32_t number_of(const rdmapmd_pd* pd) {
    return static_cast<uint32_t>(static_cast<const Pd*>(pd)->number_.start());
  }

  Made<rdmapmd::Mr> register_memory(const Registration& registration) override;
  Made<rdmapmd::Mw> alloc_window(ibv_mw_type type) override;
  Made<rdmapmd::Ah> create_address_handle(const ibv_ah_attr& attributes) override;

 private:
  Adapter& adapter_;
  ResourceId number_;
};

// An address handle. The HCA has no object for it: each UD WQE carries a copy of the address vector.
struct Ah final : rdmapmd::Ah {
  Ah(Pd& owner, const DatagramSegment& address, NeighbourRef neighbour)
      : rdmapmd::Ah(owner), parent_pd(owner), segment(address), next_hop(std::move(neighbour)) {}

  const Pd& parent_pd;
  const DatagramSegment segment;
  const NeighbourRef next_hop;
};

}  // namespace rdmapmd::mellanox
