#include "mlx5/base/steering.h"

namespace rdmapmd::mlx5 {
namespace {

// The table's type is left at 0, which is NIC receive. Its level is left at 0 too, as a root table requires.
constexpr Field kTableId{0xa8, 24}, kLogTableSize{0xd8, 8};
// The place of the destination address in the headers to match (struct mlx5_ifc_fte_match_param_bits).
constexpr uint32_t kMatchedMac = 0x40;

}  // namespace

template <size_t kSize>
Mailbox<kSize> Steering::on_table(Op opcode) const {
  return Mailbox<kSize>(opcode).set(kTableId, table_.number);
}

Steering::Steering(Hca& hca, uint32_t tir, std::span<const wire::Mac> macs)
    : table_(hca.commands,
             Mailbox<0x40>(Op::CREATE_FLOW_TABLE).set(kLogTableSize, log2_of(std::bit_ceil(macs.size()))),
             Mailbox<0x40>(Op::DESTROY_FLOW_TABLE), kTableId),
      group_(create_group(hca, macs.size())) {
  constexpr uint32_t kFlowContext = 0x200, kMatchValue = kFlowContext + 0x200, kForward = 4, kToTir = 2;
  constexpr Field flow_index{0x100, 32}, group_id{0x20, 32}, action{0x70, 16},
      destination_list_size{0x88, 24}, destination_type{0x1800, 8}, destination_id{0x1808, 24};
  for (const wire::Mac& mac : macs) {
    auto entry = on_table<0x348>(Op::SET_FLOW_TABLE_ENTRY).set(flow_index, entries_.size());
    entry.copy(kMatchValue + kMatchedMac, mac);
    entry.set_in(kFlowContext, {{group_id, group_.number},
                                {action, kForward},
                                {destination_list_size, 1},
                                {destination_type, kToTir},
                                {destination_id, tir}});
    entries_.emplace_back(hca.commands, entry,
                          on_table<0x40>(Op::DELETE_FLOW_TABLE_ENTRY).set(flow_index, entries_.size()));
  }
  hca.commands.run(on_table<0x40>(Op::SET_FLOW_TABLE_ROOT));
}

Steering::Pair Steering::create_group(Hca& hca, size_t entries) const {
  constexpr Field end_flow_index{0x120, 32}, match_criteria_enable{0x1f8, 8}, group_id{0xc0, 32};
  constexpr uint32_t kMatchCriteria = 0x200, kOuterHeaders = 1;
  auto input = on_table<0x400>(Op::CREATE_FLOW_GROUP);
  input.set(end_flow_index, entries - 1).set(match_criteria_enable, kOuterHeaders);
  return {hca.commands, input.copy(kMatchCriteria + kMatchedMac, wire::kBroadcastMac),
          on_table<0x40>(Op::DESTROY_FLOW_GROUP), group_id};
}

}  // namespace rdmapmd::mlx5
