// The MPT (memory protection table): MRs, memory windows, and the translation of an lkey or rkey to memory.
#pragma once

#include "models/mellanox/bounce_buffers.h"
#include "models/mellanox/icm.h"
#include "transport/keys.h"

namespace rdmapmd::model::mellanox {

struct Hca;

// The transport's key table, backed by the MPT. The base class's array stays empty, so every lookup reaches
// translate_miss().
class Mpt final : public transport::KeyTable {
 public:
  explicit Mpt(Hca& hca) : hca_(hca) {}

  // SW2HW_MPT and HW2SW_MPT.
  void add(Command& command);
  void remove(uint32_t index);
  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] std::optional<ibv_mw_type> window_type(uint32_t key) const;

  // Returns the MTT range of the MR that holds a queue. InfiniHost names a queue's buffer by an lkey, and the
  // MR must start at address 0.
  MttRange queue_buffer(uint32_t pd, uint32_t key, uint64_t size, bool writes);

  // Checks the whole range, but returns only its first 4 KiB, which is the most that a packet carries. If
  // those bytes are not contiguous in the host, the result is a bounce buffer that lasts until
  // flush_bounce_buffers().
  uint8_t* translate_miss(transport::PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                          uint64_t iova, uint64_t length, unsigned access) const override;
  bool bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) override;
  bool invalidate(transport::PdId pd, uint32_t qp, uint32_t key) override;
  // Writes the changed bytes of each bounce buffer back to host memory, and frees the buffers.
  void flush_bounce_buffers() { bounce_buffers_.flush(); }

 private:
  struct Entry {
    uint32_t key, pd;
    unsigned access;
    uint64_t start, length;
    std::optional<MttRange> pages;  // none for a physical MR
    uint64_t first_byte = 0;        // the offset of `start` in `pages`
    std::optional<ibv_mw_type> window;
    std::optional<uint32_t> parent;  // the key of the MR to which the window is bound
    uint32_t qp = 0;
    bool can_invalidate = false;
  };

  [[nodiscard]] uint32_t index_of(uint32_t key) const;
  const Entry* find(transport::PdId pd, uint32_t key) const;

  Hca& hca_;
  std::map<uint32_t, Entry> entries_;
  mutable BounceBuffers bounce_buffers_;
};

}  // namespace rdmapmd::model::mellanox
