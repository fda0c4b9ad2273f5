// The profiles of the ConnectX-3. doc/card-models.md gives the sources of the real values.
#include "models/connectx3/options.h"

namespace rdmapmd::model::connectx3 {

// The arguments are the small value, the real value, and the range or the choices of a random one.
mellanox::Capabilities capabilities_of(const Options& options) {
  using std::chrono::milliseconds;
  Chooser choose(options.profile);
  mellanox::Capabilities caps{.firmware_pages = choose.between(64, 1542, 1, 2000),
                              .log_icm_per_aux_page = choose.between(28, 21, 21, 28),
                              .log_reserved_qps = choose.between(6, 6, 3, 9),
                              .log_reserved_srqs = choose.between(6, 6, 0, 9),
                              .log_reserved_cqs = choose.between(7, 7, 0, 9),
                              .log_reserved_eqs = choose.between(2, 3, 0, 5),
                              .log_reserved_mpts = choose.between(4, 8, 2, 13),
                              .log_reserved_mtts = choose.between(4, 6, 0, 15),
                              .reserved_uars = choose.between(8, 2, 1, 12),
                              .reserved_pds = choose.between(4, 4, 0, 15),
                              .log_srqs = choose.between(23, 24, 16, 24),
                              .log_eqs = choose.between(9, 9, 7, 9),
                              .log_pds = choose.between(17, 17, 15, 23),
                              .log_uar_bytes = choose.between(22, 22, 20, 23),
                              .log_gids = choose.between(5, 7, 3, 7),
                              .log_pkeys = choose.between(6, 7, 5, 7),
                              .log_wqes = choose.between(14, 14, 14, 15),
                              .log_cqes = choose.between(22, 22, 17, 22),
                              .log_rd_atomic = choose.between(7, 7, 4, 7),
                              .send_wqe_bytes = choose.one_of(1008U, 1008U, {512, 1008}),
                              .receive_wqe_bytes = choose.one_of(512U, 512U, {256, 512}),
                              .qpc_bytes = choose.one_of(256U, 256U, {256, 512}),
                              .auxc_bytes = choose.one_of(128U, 1U, {1, 64, 128}),
                              .srqc_bytes = choose.one_of(128U, 128U, {64, 128, 256}),
                              .cqc_bytes = choose.one_of(128U, 128U, {64, 128, 256}),
                              .eqc_bytes = choose.one_of(128U, 128U, {64, 128, 256}),
                              .error_buffer = choose.one_of(0x1f020U, 0x1f020U, {0x1f020, 0x3e100}),
                              .run_fw_time = milliseconds(choose.between(0, 700, 0, 5000)),
                              .init_hca_time = milliseconds(choose.between(0, 550, 0, 5000)),
                              .sets_unknown_bits = choose.flag(false, false),
                              .slot_payload_bytes = choose.one_of(128U, 256U, {128, 256, 512}),
                              .system_eqs = choose.one_of(512U, 1024U, {256, 512, 1024}),
                              .own_eqs = choose.between(128, 128, 64, 128),
                              .counters = choose.one_of(128U, 256U, {0, 128, 256}),
                              .reserved_xrcds = choose.between(2, 2, 0, 15),
                              .log_blue_flame_bytes = choose.between(9, 9, 8, 10),
                              .has_cqe64 = choose.flag(true, true),
                              .has_port_management_events = choose.flag(false, true),
                              .has_cable_events = choose.flag(false, true),
                              .has_mad_demux = choose.flag(false, true),
                              .senses_ports = choose.flag(false, true),
                              .suggests_ethernet = choose.flag(false, false),
                              .link_time = milliseconds(choose.between(0, 500, 0, 8000))};
  if (!options.pro) caps.system_eqs = 0;
  // A port that cannot sense its link layer is taken to be configured for its cable.
  if (!caps.senses_ports) caps.suggests_ethernet = options.vpi_cable_is_ethernet;
  if (options.adjust) options.adjust(caps);
  return caps;
}

}  // namespace rdmapmd::model::connectx3
