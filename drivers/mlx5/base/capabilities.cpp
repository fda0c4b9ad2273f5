#include "mlx5/base/capabilities.h"

namespace rdmapmd::mlx5 {
namespace {

enum class CapType : uint8_t { general, ethernet, atomic = 3, roce };

namespace general_cap {  // cmd_hca_cap
constexpr Field log_max_srq_sz{0x80, 8}, log_max_qp_sz{0x88, 8}, log_max_qp{0x9b, 5}, log_max_srq{0xab, 5},
    log_max_cq_sz{0xc8, 8}, log_max_cq{0xdb, 5}, log_max_eq_sz{0xe0, 8}, log_max_mkey{0xea, 6},
    log_max_eq{0xfc, 4}, log_max_ra_req_qp{0x14a, 6}, log_max_ra_res_qp{0x15a, 6}, out_of_seq_cnt{0x180, 1},
    vport_counters{0x181, 1}, retransmission_q_counters{0x182, 1}, pkey_table_size{0x190, 16},
    nic_flow_table{0x1a6, 1}, eswitch_manager{0x1a7, 1}, local_ca_ack_delay{0x1ab, 5}, port_type{0x1b6, 2},
    log_max_msg{0x1c3, 5}, temp_warn_event{0x1d0, 1}, stat_rate_support{0x1e0, 16}, cqe_version{0x1fc, 4},
    cmdif_checksum{0x210, 2}, eth_net_offloads{0x21c, 1}, roce{0x21d, 1}, atomic{0x21e, 1},
    cq_resize{0x221, 1}, imaicl{0x231, 1}, xrc{0x23c, 1}, max_wqe_sz_sq{0x290, 16}, max_wqe_sz_rq{0x2b0, 16},
    max_qp_mcg{0x2e7, 25}, log_max_mcg{0x318, 8}, log_max_pd{0x32b, 5}, disable_local_lb_uc{0x3e1, 1},
    disable_local_lb_mc{0x3e2, 1}, log_max_current_mc_list{0x3f3, 5}, sq_ts_format{0x440, 2},
    rq_ts_format{0x442, 2}, max_num_eqs{0x470, 16}, log_max_l2_table{0x483, 5}, log_uar_page_sz{0x490, 16},
    num_vhca_ports{0x610, 8};
}
namespace roce_cap {
constexpr Field sw_r_roce_src_udp_port{0x04, 1}, qp_ts_format{0x1e, 2}, roce_version{0x98, 8},
    r_roce_min_src_udp_port{0xd0, 16};
}
namespace atomic_cap {
constexpr Field req_8B_endianness_mode{0x40, 2}, supported_req_8B_endianness_mode_1{0x46, 1},
    atomic_operations{0x90, 16}, atomic_size_qp{0xb0, 16};
constexpr uint32_t kHostEndian = 1;
}  // namespace atomic_cap
constexpr Field kWqeInlineMode{0x12, 2};  // of the Ethernet capabilities

// The output of QUERY_HCA_CAP for one capability type: either the current values or the maximum ones.
class CapPage {
 public:
  enum Mode : uint8_t { maximum, current };

  CapPage(CommandQueue& commands, CapType type, Mode mode = current)
      : commands_(commands),
        op_mod_(static_cast<uint32_t>(type) << 1),
        mailbox_(commands.run<kSize>(Mailbox(Op::QUERY_HCA_CAP, op_mod_ | mode))) {}

  uint32_t operator[](Field field) const { return mailbox_.get(kStart + field); }
  [[nodiscard]] bool has(Field field) const { return (*this)[field] != 0; }
  [[nodiscard]] uint32_t pow2(Field field) const { return uint32_t{1} << std::min((*this)[field], 30U); }

  // Issues SET_HCA_CAP with these values changed. With `keeps_others` false the rest are zero.
  void set(std::initializer_list<Mailbox<0x1010>::Setting> changes, bool keeps_others = true) const {
    constexpr size_t kCapBytes = 0x100;
    Mailbox<kSize> input(Op::SET_HCA_CAP, op_mod_);
    if (keeps_others) input.copy(kStart, std::span(mailbox_.bytes).subspan(kStart / 8, kCapBytes));
    commands_.run(input.set_in(kStart, changes));
  }

 private:
  static constexpr size_t kSize = 0x1010;
  static constexpr uint32_t kStart = 0x80;

  CommandQueue& commands_;
  const uint32_t op_mod_;
  const Mailbox<kSize> mailbox_;
};

void require_roce(const CapPage& general, bool is_vf, std::string_view address) {
  using namespace general_cap;
  constexpr uint32_t kEthernet = 1;
  const std::string_view function = is_vf ? "PF-ADDRESS" : address;
  if (general[port_type] != kEthernet)
    throw Failure(ENODEV,
                  "the port of {} is InfiniBand, and the driver has only RoCE. To make it Ethernet, run "
                  "`mstconfig -d {} set LINK_TYPE_P{}=ETH` and restart the machine",
                  address, function, !is_vf && address.ends_with(".1") ? 2 : 1);
  if (!general.has(roce) && is_vf)
    throw Failure(ENODEV,
                  "RoCE is switched off for the VF {}. To switch it on, run `devlink port function set "
                  "pci/PF-ADDRESS/PORT roce enable`, with the VF's port from `devlink port`",
                  address);
  if (!general.has(roce))
    throw Failure(ENODEV,
                  "RoCE is switched off for {0}. To switch it on, run `mstconfig -d {0} set "
                  "ROCE_CONTROL=ROCE_ENABLE` and restart the machine",
                  address);
  if (!general.has(eth_net_offloads) || !general.has(nic_flow_table))
    throw Failure(ENODEV, "{} has no Ethernet queues or no flow tables, which ARP needs", address);
}

// Without this mode, an atomic would return its result in the wrong byte order (get_atomic_caps).
bool has_host_endian_atomics(const CapPage& atomics) {
  using namespace atomic_cap;
  constexpr uint32_t kSwapAndAdd = 3, k8Bytes = 8;
  return (atomics[atomic_operations] & kSwapAndAdd) == kSwapAndAdd &&
         (atomics[atomic_size_qp] & k8Bytes) != 0 && atomics[req_8B_endianness_mode] == kHostEndian;
}

}  // namespace

// The firmware asks for more pages as log_max_qp grows, so it is set no higher than the devarg `qps` needs. A
// UAR has 4 KiB whatever the system's page size is, because the driver maps the whole BAR.
void choose_capabilities(CommandQueue& commands, uint32_t qps, bool is_vf, std::string_view address) {
  using namespace general_cap;
  constexpr uint32_t kRoceV2 = 1 << 2, k128Pkeys = 0;
  const CapPage max_general(commands, CapType::general, CapPage::maximum),
      general(commands, CapType::general);
  require_roce(general, is_vf, address);
  general.set({{log_max_qp, std::min<uint32_t>(log2_of(std::bit_ceil(qps)), max_general[log_max_qp])},
               {pkey_table_size, k128Pkeys},
               {cmdif_checksum, 0},
               {log_uar_page_sz, 0},
               {num_vhca_ports, max_general[num_vhca_ports]}});
  if (general.has(atomic)) {
    const CapPage atomics(commands, CapType::atomic);
    if (atomics.has(atomic_cap::supported_req_8B_endianness_mode_1))
      atomics.set({{atomic_cap::req_8B_endianness_mode, atomic_cap::kHostEndian}}, false);
  }
  const CapPage max_roce(commands, CapType::roce, CapPage::maximum), own_roce(commands, CapType::roce);
  if ((own_roce[roce_cap::roce_version] & kRoceV2) == 0)
    throw Failure(ENODEV, "the firmware of {} has no RoCE v2: update it", address);
  if (max_roce.has(roce_cap::sw_r_roce_src_udp_port) && !own_roce.has(roce_cap::sw_r_roce_src_udp_port))
    own_roce.set({{roce_cap::sw_r_roce_src_udp_port, 1}});
}

Capabilities Capabilities::query(CommandQueue& commands) {
  namespace cap = general_cap;
  constexpr uint32_t kInlineModeOfVport = 1;
  const CapPage general(commands, CapType::general), ethernet(commands, CapType::ethernet),
      roce(commands, CapType::roce);
  return {
      .max_qps = general.pow2(cap::log_max_qp),
      .max_cqs = general.pow2(cap::log_max_cq),
      .max_srqs = general.pow2(cap::log_max_srq),
      .max_eqs = general.has(cap::max_num_eqs) ? general[cap::max_num_eqs] : general.pow2(cap::log_max_eq),
      .max_mkeys = general.pow2(cap::log_max_mkey),
      .max_pds = general.pow2(cap::log_max_pd),
      .max_mcgs = general.pow2(cap::log_max_mcg),
      .max_qps_per_mcg = general[cap::max_qp_mcg],
      .max_multicast_macs = general.pow2(cap::log_max_current_mc_list),
      // A CQE's WQE counter has 16 bits, and a context has four bits for log2 of a queue's size.
      .max_qp_entries = std::min(general.pow2(cap::log_max_qp_sz), 1U << 15),
      .max_cq_entries = std::min(general.pow2(cap::log_max_cq_sz), 1U << 22),
      .max_srq_entries = std::min(general.pow2(cap::log_max_srq_sz), 1U << 15),
      .max_eq_entries = general.pow2(cap::log_max_eq_sz),
      // A WQE is at most 63 units of 16 bytes, which is rounded down to whole WQEBBs.
      .max_send_wqe_size = std::min(general[cap::max_wqe_sz_sq], 960U),
      .max_recv_wqe_size = general[cap::max_wqe_sz_rq],
      .max_init_rd_atom = std::min(general.pow2(cap::log_max_ra_req_qp), 128U),
      .max_dest_rd_atom = std::min(general.pow2(cap::log_max_ra_res_qp), 128U),
      .static_rates = general[cap::stat_rate_support],
      .min_udp_source_port = roce[roce_cap::r_roce_min_src_udp_port],
      .log_max_msg = static_cast<uint8_t>(std::min(general[cap::log_max_msg], 30U)),
      .ack_delay = static_cast<uint8_t>(general[cap::local_ca_ack_delay]),
      .xrc = general.has(cap::xrc),
      .windows = general.has(cap::imaicl),
      .atomics = general.has(cap::atomic) && has_host_endian_atomics({commands, CapType::atomic}),
      .cq_resize = general.has(cap::cq_resize),
      .has_l2_table = general.has(cap::eswitch_manager) && general.has(cap::log_max_l2_table),
      .has_vhca_ports = general.has(cap::num_vhca_ports),
      .has_user_index = general[cap::cqe_version] == 1,
      .inline_mode_by_vport = ethernet[kWqeInlineMode] == kInlineModeOfVport,
      .can_disable_uc_loopback = general.has(cap::disable_local_lb_uc),
      .can_disable_mc_loopback = general.has(cap::disable_local_lb_mc),
      .qp_timestamp_formats = roce.has(roce_cap::qp_ts_format),
      .rq_timestamp_formats = general.has(cap::rq_ts_format),
      .sq_timestamp_formats = general.has(cap::sq_ts_format),
      .temperature_events = general.has(cap::temp_warn_event),
      .vport_counters = general.has(cap::vport_counters),
      .sequence_counters = general.has(cap::out_of_seq_cnt),
      .retransmission_counters = general.has(cap::retransmission_q_counters)};
}

}  // namespace rdmapmd::mlx5
