// ICM (InfiniHost context memory): the host memory in which the HCA keeps its contexts and tables. It is an
// address space of its own, and MAP_ICM backs a range of it with pages.
#pragma once

#include <map>

#include "common/mellanox/hcr/firmware.h"

namespace rdmapmd::mellanox {

// One table's place in the ICM address space.
struct IcmTable {
  [[nodiscard]] uint64_t at(uint64_t index) const { return base + index * entry_size; }
  // The form that INIT_HCA takes: the base, with log2 of the number of entries in its low five bits.
  [[nodiscard]] uint64_t base_and_size() const { return base | log2_of(entries); }

  uint64_t entries, entry_size;
  uint64_t base = 0;
};

// The size and place of each ICM table (mlx4_make_profile, mthca_make_profile). The sizes are powers of two
// and the largest table comes first, so each is aligned to its size.
struct IcmProfile {
  static constexpr unsigned kLogRdmarcPerQp = 4;  // log2 of a QP's responder resources

  IcmProfile(const Capabilities& caps, uint32_t queues);
  // The quarter of the cMPT table that goes with the table of QPs, SRQs, CQs or EQs.
  [[nodiscard]] IcmTable cmpt_of(const IcmTable& table) const;

  // `auxc` has the auxiliary QP contexts (mthca's EQPC), `rdmarc` the responder resources for RDMA reads and
  // atomics (mthca's RDB), and `mcg` the multicast groups.
  IcmTable qps, auxc, rdmarc, srqs, cqs, eqs, mpts, mtts, mcg;
  IcmTable cmpt, altc;                    // ConnectX: control MPTs, and alternate path contexts
  IcmTable uarc, uar_scratch, eec, eeec;  // InfiniHost: UAR contexts and scratch space, and EE contexts
  uint64_t size = 0;
};

// The mapped part of the ICM. Chunks are mapped as their entries are first used, and stay mapped until the
// device closes. Any thread may use it.
class Icm : NonMovable {
 public:
  Icm(pci::DmaSpace& space, Hcr& hcr, const IcmProfile& profile);

  // Issues MAP_ICM for the chunks of these entries that are not yet mapped.
  void map(const IcmTable& table, uint64_t first, uint64_t count = 1);
  // Returns the host address of an entry, which must be mapped.
  uint8_t* find(const IcmTable& table, uint64_t index);

 private:
  struct MappedChunk : IcmChunk {
    MappedChunk(Icm& owner, uint64_t address)
        : IcmChunk(owner.space_, owner.hcr_, Opcode::MAP_ICM, address),
          hcr(owner.hcr_),
          icm_address(address) {}
    ~MappedChunk() {
      hcr.run_teardown({Opcode::UNMAP_ICM, kIcmChunkSize / pci::DmaBuffer::kPage, 0, icm_address});
    }

    Hcr& hcr;
    uint64_t icm_address;
  };

  pci::DmaSpace& space_;
  Hcr& hcr_;
  FirmwareArea icm_aux_;
  std::mutex mutex_;
  std::map<uint64_t, MappedChunk> chunks_;
};

}  // namespace rdmapmd::mellanox
