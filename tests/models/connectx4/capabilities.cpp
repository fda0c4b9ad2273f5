// The profiles of the mlx5 family. doc/card-models.md gives the sources of the real values.
#include "models/connectx4/options.h"

namespace rdmapmd::model::connectx4 {

// The arguments are the small value, the real value, and the range or the choices of a random one.
Capabilities capabilities_of(const Options& options) {
  using std::chrono::milliseconds;
  using enum Capabilities::InlineMode;
  const bool is_lx = options.generation == Generation::connectx4_lx, is_vf = options.virtual_function;
  const auto inline_mode = is_lx ? vport_context : not_required;
  const uint32_t frequency = is_lx ? 156250 : 1000000;
  Chooser choose(options.profile);
  Capabilities caps{.log_command_slots = choose.between(5, 5, 3, 5),
                    .log_command_stride = choose.between(6, 6, 6, 7),
                    .boot_pages = choose.between(6, 6, 1, 100),
                    .init_pages = choose.between(70, 12868, 1, 3000),
                    .first_page_request = choose.between(3, 3, 1, 12),
                    .pages_per_request = choose.between(3, 32, 1, 200),
                    .vectors = choose.between(16, is_vf ? 12 : 64, 12, 64),
                    .log_bar_mebibytes = choose.between(0, is_vf ? 0 : 5, 0, 5),
                    .log_max_qp = choose.between(18, is_lx ? 23 : 17, 17, 22),
                    .log_default_qp = choose.between(14, 14, 8, 17),
                    .log_max_srq = choose.between(23, 23, 16, 23),
                    .log_max_cq = choose.between(24, 24, 16, 24),
                    .log_max_mkey = choose.between(24, 24, 17, 24),
                    .log_max_pd = choose.between(24, is_lx ? 24 : 23, 15, 24),
                    .log_max_eq = choose.between(6, 8, 5, 8),
                    .log_max_qp_sz = choose.between(15, 15, 14, 15),
                    .log_max_srq_sz = choose.between(15, 15, 14, 15),
                    .log_max_cq_sz = choose.between(22, 22, 17, 22),
                    .log_max_ra = choose.between(4, 4, 4, 7),
                    .max_wqe_sz_sq = 1024,  // Linux makes no interface with 768
                    .max_wqe_sz_rq = choose.one_of(512U, 512U, {256, 512}),
                    .max_qp_mcg = choose.between(48, is_lx ? 48 : 240, 16, 240),
                    .roce_address_table_size = choose.one_of(16U, 256U, {16, 128, 256}),
                    .device_frequency_khz = frequency,
                    .pf_mtu = 9022,
                    .inline_mode = choose.one_of(inline_mode, inline_mode, {l2, vport_context, not_required}),
                    .boot_time = milliseconds(choose.between(0, 100, 0, 1500)),
                    .init_hca_time = milliseconds(choose.between(0, 300, 0, 3000)),
                    .stall_time = milliseconds(choose.between(0, 10, 0, 50)),
                    .link_time = milliseconds(choose.between(0, 500, 0, 4000)),
                    .cqe_version = choose.flag(false, true) || options.rich,
                    .qp_ts_format = choose.flag(false, false) || options.rich,
                    .bf = options.rich,
                    .disable_local_lb = options.rich,
                    .eswitch_manager = options.rich && !is_vf,
                    .pg = options.rich};
  // A VF's pages come from the driver of its PF.
  if (is_vf) caps.boot_pages = caps.init_pages = caps.pages_per_request = 0;
  if (options.adjust) options.adjust(caps);
  return caps;
}

}  // namespace rdmapmd::model::connectx4
