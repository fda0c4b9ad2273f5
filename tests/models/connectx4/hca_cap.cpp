// The offsets are those of cmd_hca_cap and its neighbours in Linux's mlx5_ifc.h, whose names the comments
// give.
#include "models/connectx4/hca_cap.h"

namespace rdmapmd::model::connectx4 {
namespace {

enum CapType : uint8_t { kGeneralCaps, kEthernetCaps, kAtomicCaps = 3, kRoceCaps, kFlowTableCaps = 7 };

// The fields that a driver may set.
constexpr Field kLogMaxQp = bits(0x9b, 5), kPkeyTableSize = bits(0x190, 16), kCqeVersion = bits(0x1fc, 4);
constexpr Field kAtomicEndianness = bits(0x40, 2), kSwUdpSourcePort = bits(4, 1);

void set_flags(Block& page, std::initializer_list<size_t> offsets, bool value = true) {
  for (const size_t offset : offsets) page.set(bits(offset, 1), value ? 1 : 0);
}

std::string name_of_caps(uint32_t type) {
  constexpr std::array kNames{"general", "ethernet", "odp",    "atomic",
                              "roce",    "ipoib",    "ipoib2", "flow-table"};
  return type < kNames.size() ? kNames[type] : std::to_string(type);
}

}  // namespace

Settings HcaCap::greatest() const {
  constexpr uint32_t k4096Pkeys = 5;
  return {caps_.log_max_qp, caps_.cqe_version, k4096Pkeys, true,
          options_.generation == Generation::connectx6_dx};
}

void HcaCap::query(Command& command) const {
  const uint32_t type = command.op_mod() >> 1;
  const bool is_current = command.op_mod() % 2 == 1;
  command.subject = name_of_caps(type) + (is_current ? "" : "-max");
  command.reply(0x10, page(type, is_current ? current : greatest()));
}

// Linux sends the current page with its changes, except that it starts the page for atomics from zeros.
void HcaCap::set(Command& command) {
  const uint32_t type = command.op_mod() >> 1;
  command.subject = name_of_caps(type);
  require(command.op_mod() % 2 == 0, "the op_mod is odd");
  const Block given = command.in.block(0x10, kPage);
  Settings next = current;
  if (type == kGeneralCaps) {
    next.log_max_qp = given[kLogMaxQp];
    next.pkey_table_size = given[kPkeyTableSize];
    next.cqe_version = given.has(kCqeVersion);
  } else if (type == kAtomicCaps) {
    next.host_endian_atomics = given.has(kAtomicEndianness);
  } else {
    require(type == kRoceCaps, "these capabilities cannot be set");
    next.sw_udp_source_port = given.has(kSwUdpSourcePort);
  }
  const Settings most = greatest();
  require(next.log_max_qp <= most.log_max_qp && next.pkey_table_size <= most.pkey_table_size &&
              next.cqe_version <= most.cqe_version && next.sw_udp_source_port <= most.sw_udp_source_port,
          "a setting exceeds the card's maximum");
  const Block expected = type == kAtomicCaps
                             ? Block(kPage).set(kAtomicEndianness, next.host_endian_atomics ? 1 : 0)
                             : page(type, next);
  const auto difference = std::ranges::mismatch(given.bytes, expected.bytes).in1;
  require(difference == given.bytes.end(), "byte {:#x} of the capabilities cannot be changed",
          difference - given.bytes.begin());
  current = next;
}

Block HcaCap::page(uint32_t type, const Settings& settings) const {
  const bool is_ethernet = !options_.infiniband;
  Block page(kPage);
  if (type == kGeneralCaps) return general(settings);
  if (type == kEthernetCaps && is_ethernet) return ethernet();
  if (type == kRoceCaps && is_ethernet && options_.roce) return roce(settings);
  if (type == kAtomicCaps) {
    page.set(kAtomicEndianness, settings.host_endian_atomics ? 1 : 0);
    set_flags(page, {0x46});  // supported_atomic_req_8B_endianness_mode_1
    // atomic_operations and atomic_size_qp: compare-and-swap and fetch-and-add, of 8 bytes.
    return page.set(bits(0x90, 16), 3).set(bits(0xb0, 16), 8);
  }
  require(type == kFlowTableCaps && is_ethernet, "the card has no {} capabilities", name_of_caps(type));
  // Of the NIC's receive tables: ft_support, flow_modify_en, modify_root, identified_miss_table_mode and
  // flow_table_modify.
  set_flags(page, {0x200, 0x203, 0x204, 0x205, 0x206});
  // log_max_ft_size, max_ft_level, log_max_ft_num, log_max_destination and log_max_flow.
  page.set(bits(0x222, 6), kLogMaxFtSize).set(bits(0x238, 8), 255).set(bits(0x278, 8), kLogMaxFtNumber);
  page.set(bits(0x298, 8), 10).set(bits(0x2b8, 8), 25);
  // The fields that can be matched: the MACs, EtherType, VLAN tag, IP addresses, protocol and ports.
  for (const size_t start : {0x300U, 0x380U}) page.set(bits(start, 32), 0xee0d3c00);
  return page;
}

Block HcaCap::general(const Settings& settings) const {
  const std::initializer_list<std::pair<Field, uint32_t>> values{
      {bits(0x80, 8), caps_.log_max_srq_sz},
      {bits(0x88, 8), caps_.log_max_qp_sz},
      {kLogMaxQp, settings.log_max_qp},
      {bits(0xab, 5), caps_.log_max_srq},
      {bits(0xc8, 8), caps_.log_max_cq_sz},
      {bits(0xdb, 5), caps_.log_max_cq},
      {bits(0xe0, 8), kLogMaxEqSize},
      {bits(0xea, 6), caps_.log_max_mkey},
      {bits(0xfc, 4), caps_.log_max_eq},
      {bits(0x100, 8), 4},   // max_indirection
      {bits(0x109, 7), 64},  // log_max_mrw_sz
      {bits(0x11a, 6), 16},  // log_max_klm_list_size
      {bits(0x14a, 6), caps_.log_max_ra},
      {bits(0x15a, 6), caps_.log_max_ra},
      {bits(0x186, 10), 255},  // max_qp_cnt
      {kPkeyTableSize, settings.pkey_table_size},
      {bits(0x1ab, 5), 16},                           // local_ca_ack_delay
      {bits(0x1b6, 2), options_.infiniband ? 0 : 1},  // port_type
      {bits(0x1b8, 8), 1},                            // num_ports
      {bits(0x1c3, 5), kLogMaxMessage},
      {bits(0x1e0, 16), 1},  // stat_rate_support
      {kCqeVersion, settings.cqe_version ? 1 : 0},
      {bits(0x24a, 6), caps_.log_bar_mebibytes},  // uar_sz
      {bits(0x258, 8), 12},                       // log_pg_sz
      {bits(0x26b, 5), 9},                        // log_bf_reg_size
      {bits(0x290, 16), caps_.max_wqe_sz_sq},
      {bits(0x2b0, 16), caps_.max_wqe_sz_rq},
      {bits(0x2e7, 25), caps_.max_qp_mcg},
      {bits(0x318, 8), 21},  // log_max_mcg
      {bits(0x32b, 5), caps_.log_max_pd},
      {bits(0x33b, 5), 24},                 // log_max_xrcd
      {bits(0x383, 5), caps_.log_max_srq},  // log_max_rmp
      {bits(0x393, 5), kLogMaxRqtSize},
      {bits(0x3a3, 5), 9},  // log_max_stride_sz_rq, then the minimum
      {bits(0x3ab, 5), 4},
      {bits(0x3b3, 5), 6},  // log_max_stride_sz_sq, then the minimum
      {bits(0x3bb, 5), 6},
      {bits(0x3db, 5), kLogMaxWqSize},
      {bits(0x3eb, 5), 12},  // log_max_vlan_list
      {bits(0x3f3, 5), kLogMaxMcList},
      {bits(0x3fb, 5), kLogMaxUcList},
      {bits(0x483, 5), kLogMaxL2Table},
      {bits(0x4c0, 32), caps_.device_frequency_khz / 1000},
      {bits(0x4e0, 32), caps_.device_frequency_khz}};
  Block page(kPage);
  for (const auto& [field, value] : values) page.set(field, value);
  // The numbers of transport domains, RQs, SQs, TIRs, TISes and RQTs.
  for (const size_t offset : {0x323U, 0x363U, 0x36bU, 0x373U, 0x37bU, 0x38bU})
    page.set(bits(offset, 5), kLogMaxOthers);
  add_features(page);
  return page;
}

void HcaCap::add_features(Block& page) const {
  // out_of_seq_cnt, vport_counters, retransmission_q_counters and enhanced_error_q_counters.
  set_flags(page, {0x180, 0x181, 0x182, 0x1b1});
  // atomic, cq_oi, cq_resize, cq_moderation, block_lb_mc, imaicl, xrc, ud, uc, rc and pad_tx_eth_packet.
  set_flags(page, {0x21e, 0x220, 0x221, 0x222, 0x228, 0x231, 0x23c, 0x23d, 0x23e, 0x23f, 0x262});
  set_flags(page, {0x1a6, 0x21c}, !options_.infiniband);  // nic_flow_table and eth_net_offloads
  set_flags(page, {0x21d}, !options_.infiniband && options_.roce);
  set_flags(page, {0x1a0, 0x1a7}, caps_.eswitch_manager);  // with vport_group_manager
  set_flags(page, {0x227}, caps_.pg);
  set_flags(page, {0x260}, caps_.bf);
  set_flags(page, {0x3e1, 0x3e2}, caps_.disable_local_lb);
  // umr_modify_entity_size_disabled makes Linux give an MR's pages with CREATE_MKEY.
  set_flags(page, {0x207}, !options_.rich);
  if (!options_.rich) return;
  // A driver may ignore these, and the model complains if it uses them: end_pad, qcam_reg, debug, ets,
  // mcam_reg, pcam_reg, compact_address_vector, striding_rq, wq_signature, sctr_data_cqe, qos, apm and
  // cqe_compression.
  set_flags(page,
            {0x160, 0x16f, 0x183, 0x1a5, 0x1a9, 0x1aa, 0x200, 0x201, 0x214, 0x215, 0x21b, 0x22e, 0x5bf});
  set_flags(page, {0x27b}, !options_.virtual_function);  // lag_master
  if (options_.generation == Generation::connectx4_lx) return;
  set_flags(page, {0x20, 0xa3, 0x21a});  // hca_cap_2, ece_support and dct
  page.set(bits(0x463, 5), 16);          // log_max_uctx
}

Block HcaCap::ethernet() const {
  Block page(kPage);
  set_flags(page, {0, 1, 8});  // csum_cap, vlan_cap and self_lb_en_modifiable
  return page.set(bits(0xb, 5), kLogMaxLso)
      .set(bits(0x12, 2), static_cast<uint8_t>(caps_.inline_mode))
      .set(bits(0x14, 4), kLogMaxRqtSize);
}

Block HcaCap::roce(const Settings& settings) const {
  return Block(kPage)
      .set(kSwUdpSourcePort, settings.sw_udp_source_port ? 1 : 0)
      .set(bits(0x1e, 2), caps_.qp_ts_format ? 1 : 0)  // only real-time stamps
      .set(bits(0x8c, 4), 7)                           // l3_type
      .set(bits(0x98, 8), 5)                           // roce_version: 1 and 2
      .set(bits(0xb0, 16), 4791)
      .set(bits(0xc0, 16), 0xffff)
      .set(bits(0xd0, 16), kMinUdpSourcePort)
      .set(bits(0xf0, 16), caps_.roce_address_table_size);
}

}  // namespace rdmapmd::model::connectx4
