// How the HCA addresses host memory: MTT entries, MPT entries, and the buffers of queues.
#pragma once

#include "common/mellanox/hcr/hca.h"

namespace rdmapmd::mellanox {

// A range of the memory translation table (MTT), which lists the pages of a buffer that is contiguous at the
// DMA address `address`. The entries are written directly in ICM (mlx4_write_mtt_chunk).
class Mtt : NonMovable {
 public:
  Mtt(Hca& hca, uint64_t address, uint64_t size, unsigned page_shift);
  // The offset of the first entry in the table, in bytes.
  [[nodiscard]] uint64_t offset() const { return entries_.start() * sizeof(Be64); }

 private:
  ResourceId entries_;
};

// An entry of the memory protection table (MPT), which is an MR or an MW. Its key is its index rotated left
// by 8 bits (see key_to_hw_index), and the bits that the index does not use are random.
class Mpt : NonMovable {
 public:
  explicit Mpt(Hca& hca);
  ~Mpt();

  // Issues SW2HW_MPT. An MR without `mtt` is physical: it takes DMA addresses. An MW has no `page_shift`.
  void enable(MptEntry entry, const Mtt* mtt = nullptr, unsigned page_shift = 0);
  // Issues HW2SW_MPT.
  void disable();

  [[nodiscard]] uint32_t key() const { return key_; }

 private:
  [[nodiscard]] uint32_t index() const { return static_cast<uint32_t>(index_.start()); }

  Hca& hca_;
  ResourceId index_;
  uint32_t key_;
  bool enabled_ = false;
};

// A physical MR that gives local access to all memory that the HCA can reach, by DMA address.
struct PhysicalMpt : Mpt {
  PhysicalMpt(Hca& hca, uint32_t pd);
};

// The buffer of an EQ, CQ, QP or SRQ. A ConnectX context points to its MTT entries. An InfiniHost context has
// the lkey of a zero-based MR instead.
class QueueBuffer : NonMovable {
 public:
  enum class Writer : uint8_t { driver, card };

  QueueBuffer(Hca& hca, size_t size, uint32_t pd, Writer writer);
  [[nodiscard]] uint8_t* data() const { return memory_.data(); }
  [[nodiscard]] uint64_t mtt_offset() const { return mtt_.offset(); }
  [[nodiscard]] uint32_t lkey() const { return mpt_->key(); }  // on InfiniHost only

 private:
  pci::DmaBuffer memory_;
  Mtt mtt_;
  std::unique_ptr<Mpt> mpt_;
};

// Makes the buffer of a CQ or an EQ, with every entry owned by the HCA.
std::unique_ptr<QueueBuffer> make_hw_owned_buffer(Hca& hca, uint32_t entries, size_t stride);

}  // namespace rdmapmd::mellanox
