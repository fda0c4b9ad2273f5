// A card pins registered pages, so programs unmap them without harm. The software adapter cannot pin, and is
// told instead when pages of a region go. This index finds the regions by address.
#pragma once

#include <rdmapmd.h>

#include <cstdint>
#include <map>

namespace rdmapmd::verbs {

// Its calls may come from inside malloc, so it allocates and frees nothing under its lock.
class RegionIndex {
 public:
  // Regions of like length are sorted together, which bounds how far before a range one can start.
  struct Key {
    int length_bits;
    uintptr_t start;
    ibv_mr* region;
    auto operator<=>(const Key&) const = default;
  };
  struct Value {
    uint64_t version;
    rdmapmd_device* device;
  };
  using Node = std::map<Key, Value>::node_type;

  // Throws std::bad_alloc.
  static Node make_node();
  static void insert(Node node, ibv_mr* region, rdmapmd_device* device);
  // Empty if the region is not there.
  static Node extract(ibv_mr* region);

  // It grows with each insertion, and is 0 until the first.
  static uint64_t version();
  static bool overlaps(const void* address, size_t length);
  // Returns when the whole pages in the range are out of reach, for the regions of that version or before.
  static void revoke(const void* address, size_t length, uint64_t up_to = UINT64_MAX);
};

}  // namespace rdmapmd::verbs
