// What a Mellanox model reports to a driver, and then holds it to. A profile chooses the values.
#pragma once

#include "models/function.h"

namespace rdmapmd::model::mellanox {

struct Capabilities {
  // The pages of the firmware area, and how many bytes of ICM need one page of auxiliary ICM.
  uint32_t firmware_pages;
  unsigned log_icm_per_aux_page;

  // The numbers that the firmware keeps for itself.
  unsigned log_reserved_qps, log_reserved_srqs, log_reserved_cqs, log_reserved_eqs, log_reserved_mpts,
      log_reserved_mtts, reserved_uars, reserved_pds;
  // The sizes of the tables, and of the largest queues.
  unsigned log_srqs, log_eqs, log_pds, log_uar_bytes, log_gids, log_pkeys;
  unsigned log_wqes, log_cqes, log_rd_atomic;
  uint32_t send_wqe_bytes, receive_wqe_bytes;
  // The entry sizes of the ICM tables. AUXC is InfiniHost's EQPC.
  uint32_t qpc_bytes, auxc_bytes, srqc_bytes, cqc_bytes, eqc_bytes;

  // Where the catastrophic error buffer is in BAR 0.
  uint32_t error_buffer;
  // How long RUN_FW and INIT_HCA take.
  Time run_fw_time, init_hca_time;
  // Whether the bits beside a narrow field of QUERY_DEV_CAP are set, as later firmware may set them.
  bool sets_unknown_bits;
  // The largest PCIe payload of the slot, which the platform's firmware has also set in the card.
  uint32_t slot_payload_bytes;

  // Only InfiniHost has these: where its EQ registers are in BAR 0.
  uint32_t eq_arm_register, eq_set_ci_register;

  // Only ConnectX has the rest. Firmware with `system_eqs` gives this function `own_eqs` of them.
  unsigned system_eqs, own_eqs;
  unsigned counters, reserved_xrcds;
  unsigned log_blue_flame_bytes;  // 0 without BlueFlame
  bool has_cqe64, has_port_management_events, has_cable_events, has_mad_demux;
  // With the SMP firewall on, the host may not set an attribute, and MAD_DEMUX lets the firmware answer.
  bool is_secure_host;
  // For a VPI port: whether the firmware asks for SENSE_PORT, and which link layer it suggests.
  bool senses_ports, suggests_ethernet;
  // Whether the optional commands fail, which are those whose failure Linux tolerates.
  bool refuses_optional_commands;
  // How long an Ethernet link takes to come up.
  Time link_time;
};

}  // namespace rdmapmd::model::mellanox
