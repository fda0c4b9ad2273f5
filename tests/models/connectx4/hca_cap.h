// The pages of capabilities that QUERY_HCA_CAP reports, and the settings that SET_HCA_CAP makes in them.
#pragma once

#include "models/connectx4/command.h"
#include "models/connectx4/options.h"

namespace rdmapmd::model::connectx4 {

struct Settings {
  uint32_t log_max_qp;
  bool cqe_version;
  uint32_t pkey_table_size = 0;
  bool host_endian_atomics = false, sw_udp_source_port = false;
};

class HcaCap {
 public:
  HcaCap(const Options& options, const Capabilities& caps)
      : current{caps.log_default_qp, caps.cqe_version}, options_(options), caps_(caps) {}

  void query(Command& command) const;
  void set(Command& command);

  Settings current;

 private:
  [[nodiscard]] Settings greatest() const;
  [[nodiscard]] Block page(uint32_t type, const Settings& settings) const;
  [[nodiscard]] Block general(const Settings& settings) const;
  void add_features(Block& page) const;
  [[nodiscard]] Block ethernet() const;
  [[nodiscard]] Block roce(const Settings& settings) const;

  const Options& options_;
  const Capabilities& caps_;
};

}  // namespace rdmapmd::model::connectx4
