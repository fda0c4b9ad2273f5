// Insertion and stripping of 802.1Q tags in software, for the frames that a card's driver handles itself.
// VLAN 0 means no tag.
#pragma once

#include <span>
#include <vector>

#include "wire/network.h"

namespace rdmapmd {

struct VlanTag {
  static constexpr uint16_t kType = 0x8100;
  static constexpr size_t kAt = offsetof(wire::Ethernet, type);

  Be16 type, priority_and_vlan;
};

// Returns a copy of the frame with the tag inserted.
inline std::vector<uint8_t> tagged(std::span<const uint8_t> frame, uint32_t vlan) {
  std::vector<uint8_t> bytes(frame.begin(), frame.end());
  if (vlan == 0) return bytes;
  bytes.insert(bytes.begin() + VlanTag::kAt, sizeof(VlanTag), 0);
  view<VlanTag>(&bytes[VlanTag::kAt]) = {VlanTag::kType, static_cast<uint16_t>(vlan)};
  return bytes;
}

// Returns a copy of the frame without its tag, or an empty vector if the frame belongs to another VLAN.
inline std::vector<uint8_t> untagged(std::span<const uint8_t> frame, uint32_t vlan) {
  if (frame.size() < sizeof(wire::Ethernet) + sizeof(VlanTag)) return {};
  const auto& tag = view<VlanTag>(&frame[VlanTag::kAt]);
  if (vlan != (tag.type == VlanTag::kType ? tag.priority_and_vlan & 0xfffU : 0)) return {};
  std::vector<uint8_t> bytes(frame.begin(), frame.end());
  if (tag.type == VlanTag::kType)
    bytes.erase(bytes.begin() + VlanTag::kAt, bytes.begin() + VlanTag::kAt + sizeof tag);
  return bytes;
}

}  // namespace rdmapmd
