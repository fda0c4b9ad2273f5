// What a T6 and its firmware offer the PF, in each profile.
#pragma once

#include "models/function.h"

namespace rdmapmd::model::t6 {

// An inclusive range of ids or addresses.
struct Range {
  static constexpr Range of(uint32_t start, uint32_t count) { return {start, start + count - 1}; }

  [[nodiscard]] constexpr bool has(uint64_t number) const { return number >= first && number <= last; }
  [[nodiscard]] constexpr uint32_t size() const { return last - first + 1; }

  uint32_t first, last;
};

struct Capabilities {
  static Capabilities of(Profile profile);

  // With the SMT extension the VIID is opaque, and FW_VI_CMD returns the VI's number separately.
  [[nodiscard]] uint32_t vi_number() const { return (has_smt_extension ? ~viid : viid) & 0x7f; }

  Range ingress_queues, egress_queues, rdma_queues, srqs, tids, stids, l2t_entries;
  // The TPT (STag table), the PBLs (page lists) and the RQT (receive queue table), in adapter memory.
  Range tpt, pbl, rqt;
  // An ingress queue's id within the card, less its id within the PF. Linux works only with 0.
  uint32_t absolute_iq_offset = 0;
  uint32_t vectors, viid, smt_index, firmware_version;
  uint32_t max_ordird, max_ird;  // of a QP, and of all QPs together
  // The fields of the compressed filter tuple, as in TP_VLAN_PRI_MAP, and whether its VNIC field names the
  // VI.
  uint32_t filter_mode;
  bool has_vnic_ids;
  // The host memory (HMA) that a card without DRAM needs.
  uint32_t hma_mebibytes = 0;
  // The configuration has hash filters, and offloads TCP only for a driver that says it can have both.
  bool has_hash_filters;
  // Parameters that older firmware lacks.
  bool reports_filter_mode, reports_ordird, has_smt_extension;
  bool has_autonegotiation;
  uint32_t port = 0;  // the one port that the PF is given

  // The log2 of the number of queues that share a page of BAR 2. Only the first queues of a page have their
  // own 128-byte segment.
  uint32_t log_egress_per_page, log_ingress_per_page;
  uint32_t packet_shift;
  uint32_t free_list_threshold;  // in pairs of buffers
  // What another PF has set, if it is the master.
  uint32_t log_page_size = 12, buffer_size = 4096;

  // How long it takes to answer after power-on, to run a command, to run FW_INITIALIZE_CMD and to get a link.
  Time power_on_time, command_time, initialise_time, link_time;
};

}  // namespace rdmapmd::model::t6
