#pragma once

#include "models/function.h"
#include "wire/address.h"

namespace rdmapmd::model::connectx4 {

enum class Generation : uint8_t { connectx4_lx, connectx6_dx };

// What a profile chooses. Most have the names of the fields that QUERY_HCA_CAP reports them in.
struct Capabilities {
  // The values of wqe_inline_mode: whether the start of a frame must be in its WQE.
  enum class InlineMode : uint8_t { l2, vport_context, not_required };

  uint32_t log_command_slots, log_command_stride;
  uint32_t boot_pages, init_pages;
  // The firmware asks for `pages_per_request` more when this many objects have been made. The interval then
  // doubles each time.
  uint32_t first_page_request, pages_per_request;
  uint32_t vectors, log_bar_mebibytes;
  uint32_t log_max_qp, log_default_qp;  // the second holds until SET_HCA_CAP
  uint32_t log_max_srq, log_max_cq, log_max_mkey, log_max_pd, log_max_eq;
  uint32_t log_max_qp_sz, log_max_srq_sz, log_max_cq_sz;
  uint32_t log_max_ra, max_wqe_sz_sq, max_wqe_sz_rq, max_qp_mcg;
  uint32_t roce_address_table_size, device_frequency_khz;
  uint32_t pf_mtu;  // the port's MTU as a VF finds it, with 22 bytes of framing
  InlineMode inline_mode;
  // Every 16th command takes `stall_time`.
  Time boot_time, init_hca_time, stall_time, link_time;
  // Each of these capabilities requires something of a driver, or offers it an option.
  bool cqe_version, qp_ts_format, bf, disable_local_lb, eswitch_manager, pg;
};

struct Options {
  wire::Mac mac;  // a VF's may be zero
  Generation generation = Generation::connectx6_dx;
  bool virtual_function = false;
  // An InfiniBand port is only reported. It carries no traffic.
  bool infiniband = false;
  bool roce = true;
  // Also reports the capabilities of real cards that Linux's driver would use and the model lacks, or that
  // require something of a driver. Linux's driver cannot run on such a model.
  bool rich = false;
  Profile profile = Profile::from_environment();
  // Changes what the profile has chosen.
  std::function<void(Capabilities&)> adjust{};
};

Capabilities capabilities_of(const Options& options);

// The limits that no profile changes.
inline constexpr uint32_t kLogMaxMessage = 30, kLogMaxEqSize = 22, kLogMaxWqSize = 15, kLogMaxRqtSize = 9;
inline constexpr uint32_t kLogMaxFtSize = 16, kLogMaxFtNumber = 9, kLogMaxL2Table = 16, kLogMaxUcList = 7,
                          kLogMaxMcList = 9;
inline constexpr uint32_t kLogMaxOthers = 16;  // TIRs, RQs and the like
inline constexpr uint32_t kMinUdpSourcePort = 0xc000, kMaxMtu = 10000, kLogMaxLso = 18;

}  // namespace rdmapmd::model::connectx4
