#pragma once

#include "mlx5/base/command_queue.h"

namespace rdmapmd::mlx5 {

// What the driver uses of QUERY_HCA_CAP. A limit that is a power of two is given in full, and not as its log.
struct Capabilities {
  static Capabilities query(CommandQueue& commands);

  uint32_t max_qps, max_cqs, max_srqs, max_eqs, max_mkeys, max_pds, max_mcgs, max_qps_per_mcg,
      max_multicast_macs;
  uint32_t max_qp_entries, max_cq_entries, max_srq_entries, max_eq_entries;
  uint32_t max_send_wqe_size, max_recv_wqe_size, max_init_rd_atom, max_dest_rd_atom;
  uint32_t static_rates, min_udp_source_port;
  uint8_t log_max_msg, ack_delay;
  bool xrc, windows, atomics, cq_resize;
  bool has_l2_table;          // the port drops a unicast address that its L2 table lacks
  bool has_vhca_ports;        // SET_ROCE_ADDRESS takes a port number
  bool has_user_index;        // CQE version 1, which has a user index in place of the SRQN
  bool inline_mode_by_vport;  // the vport context says how much of a frame must be in its WQE
  bool can_disable_uc_loopback, can_disable_mc_loopback;
  bool qp_timestamp_formats, rq_timestamp_formats, sq_timestamp_formats;
  bool temperature_events, vport_counters, sequence_counters, retransmission_counters;
};

// Issues SET_HCA_CAP for what must be chosen before INIT_HCA, as Linux's set_hca_cap does. It first refuses a
// function that cannot run RoCE v2, and says how to change that. `address` is for that message.
void choose_capabilities(CommandQueue& commands, uint32_t qps, bool is_vf, std::string_view address);

}  // namespace rdmapmd::mlx5
