// The memory protection table: regions, windows, and the way from a key to bytes.
#pragma once

#include <deque>

#include "models/mellanox/memory.h"
#include "transport/keys.h"

namespace rdmapmd::model::mellanox {

struct Hca;

// It leaves the base class's array empty, so every key misses there and is looked up in the MPT.
class Keys final : public transport::KeyTable {
 public:
  explicit Keys(Hca& hca) : hca_(hca) {}

  void add(Command& command);
  void remove(uint32_t index);
  [[nodiscard]] size_t size() const { return mpt_.size(); }
  [[nodiscard]] std::optional<ibv_mw_type> window_type(uint32_t key) const;

  // The pages of a region that starts at 0, as InfiniHost wants of a ring.
  Translation ring(uint32_t pd, uint32_t key, uint64_t size, bool writes);

  // All of the range is checked, but the result holds only its first page's worth, which is as much as a
  // packet has. It is a copy where those bytes are scattered, and good until settle().
  uint8_t* translate_miss(transport::PdId pd, std::optional<uint32_t> peer_of, uint32_t key, uint64_t iova,
                          uint64_t length, unsigned access) const override;
  bool bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) override;
  bool invalidate(transport::PdId pd, uint32_t qp, uint32_t key) override;
  // Writes back what has changed in the copies.
  void settle();

 private:
  struct Entry {
    uint32_t key, pd;
    unsigned access;
    uint64_t start, length;
    std::optional<Translation> pages;  // none for a physical region
    uint64_t first_byte = 0;           // in `pages`
    std::optional<ibv_mw_type> window;
    std::optional<uint32_t> parent;  // the key of the region onto which the window is open
    uint32_t qp = 0;
    bool invalidates = false;
  };

  struct Copy {
    std::array<std::span<uint8_t>, 2> parts;
    Bytes original, current;
  };

  [[nodiscard]] uint32_t index_of(uint32_t key) const;
  const Entry* find(transport::PdId pd, uint32_t key) const;

  Hca& hca_;
  std::map<uint32_t, Entry> mpt_;
  mutable std::deque<Copy> copies_;
};

}  // namespace rdmapmd::model::mellanox
