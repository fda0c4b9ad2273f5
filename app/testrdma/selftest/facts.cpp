#include "testrdma/selftest/facts.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <rte_ethdev.h>
#include <rte_version.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "pci/survey.h"
#include "testrdma/list.h"

namespace testrdma::selftest {
namespace {

namespace fs = std::filesystem;

struct Lines : std::vector<std::string> {
  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    push_back(fmt::format(format, std::forward<Args>(args)...));
  }
};

// The rest of the file's first line that starts with `key`.
std::string line_in(const fs::path& file, std::string_view key = "") {
  std::ifstream text(file);
  for (std::string line; std::getline(text, line);)
    if (line.starts_with(key))
      return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  return "unknown";
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code absent;
  return {fs::directory_iterator(directory, absent), {}};
}

// Other boot options are left out of the report, since they can name disks and hosts.
std::vector<std::string> relevant_boot_options() {
  std::vector<std::string> found;
  std::ifstream words("/proc/cmdline");
  for (std::string word; words >> word;) {
    const std::string key = word.substr(0, word.find('='));
    for (const char* topic : {"iommu", "vfio", "intremap", "hugepage", "pci"})
      if (key.find(topic) != key.npos && (found.empty() || found.back() != word)) found.push_back(word);
  }
  return found;
}

void add_iommu(Lines& lines) {
  std::vector<std::string> units;
  for (const fs::path& unit : entries_of("/sys/class/iommu")) units.push_back(unit.filename());
  lines.add("  IOMMU: units {}, {} groups", units, entries_of("/sys/kernel/iommu_groups").size());
  lines.add("  VFIO: no-IOMMU mode {}, unsafe interrupts {}, DMA mappings {}",
            line_in("/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"),
            line_in("/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts"),
            line_in("/sys/module/vfio_iommu_type1/parameters/dma_entry_limit"));
  lines.add("  boot options: {}", relevant_boot_options());
}

void add_pci_devices(Lines& lines) {
  lines.add("PCI network devices");
  std::istringstream list(device_list());
  for (std::string line; std::getline(list, line);) lines.add("  {}", line);
  for (const auto& function : rdmapmd::pci::Function::all()) {
    const auto read = [&](const char* name) {
      return line_in("/sys/bus/pci/devices" / fs::path(function.address) / name);
    };
    lines.add("  {}: revision {}, subsystem {}:{}, node {}, link {} x{}, IOMMU domain {}", function.address,
              read("revision"), read("subsystem_vendor"), read("subsystem_device"), function.socket,
              read("current_link_speed"), read("current_link_width"), read("iommu_group/type"));
  }
}

std::vector<uint16_t> port_ids() {
  std::vector<uint16_t> ids;
  for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS; id = rte_eth_find_next(id + 1))
    ids.push_back(id);
  return ids;
}

}  // namespace

std::vector<std::string> describe_host() {
  utsname kernel{};
  uname(&kernel);
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  Lines lines;
  lines.add("Host");
  lines.add("  rdmapmd {}, {}, compiler {}", RDMAPMD_VERSION, rte_version(), __VERSION__);
  lines.add("  {} {} {}, {}", kernel.sysname, kernel.release, kernel.machine,
            line_in("/etc/os-release", "PRETTY_NAME="));
  lines.add("  CPU: {}, {} online", line_in("/proc/cpuinfo", "model name"), sysconf(_SC_NPROCESSORS_ONLN));
  lines.add("  memory: pages of {} bytes, {} free hugepages of {}, lock limit {}, {}", sysconf(_SC_PAGESIZE),
            line_in("/proc/meminfo", "HugePages_Free"), line_in("/proc/meminfo", "Hugepagesize"),
            locked.rlim_cur == RLIM_INFINITY ? "none" : std::to_string(locked.rlim_cur),
            geteuid() == 0 ? "as root" : "not as root");
  add_iommu(lines);
  add_pci_devices(lines);
  return lines;
}

std::vector<std::string> describe_ports() {
  Lines lines;
  for (const uint16_t id : port_ids()) {
    rte_eth_dev_info info{};
    if (rte_eth_dev_info_get(id, &info) != 0) continue;
    std::array<char, 128> firmware{}, name{};
    uint16_t mtu = 0;
    rte_eth_dev_fw_version_get(id, firmware.data(), firmware.size() - 1);
    rte_eth_dev_get_name_by_port(id, name.data());
    rte_eth_dev_get_mtu(id, &mtu);
    lines.add("DPDK port {}", id);
    lines.add("  {}, PMD {}, firmware {}, IOVA as {}", name.data(), info.driver_name,
              firmware[0] != 0 ? firmware.data() : "unknown",
              rte_eal_iova_mode() == RTE_IOVA_VA ? "VA" : "PA");
    lines.add("  MTU {} of {} to {}, longest frame {}, least buffer {}, flags {:#x}", mtu, info.min_mtu,
              info.max_mtu, info.max_rx_pktlen, info.min_rx_bufsize, *info.dev_flags);
    const auto add_direction = [&](const char* direction, uint16_t queues, uint16_t most,
                                   const rte_eth_desc_lim& descriptors, uint64_t offloads) {
      lines.add("  {}: {} of {} queues, {} to {} descriptors, offloads offered {:#x}", direction, queues,
                most, descriptors.nb_min, descriptors.nb_max, offloads);
    };
    add_direction("RX", info.nb_rx_queues, info.max_rx_queues, info.rx_desc_lim, info.rx_offload_capa);
    add_direction("TX", info.nb_tx_queues, info.max_tx_queues, info.tx_desc_lim, info.tx_offload_capa);
  }
  return lines;
}

std::vector<std::string> describe_device(rdmapmd_device* device) {
  rdmapmd_device_info info{.size = sizeof info};
  rdmapmd_query_device(device, &info);
  const ibv_device_attr& attr = info.attr;
  Lines lines;
  lines.add("Device");
  lines.add("  driver {}, firmware {}, id {:04x}:{:04x}, hardware {:#x}, {}", info.driver, &attr.fw_ver[0],
            attr.vendor_id, attr.vendor_part_id, attr.hw_ver,
            info.transport == IBV_TRANSPORT_IWARP ? "iWARP" : "IB transport");
  lines.add("  device_cap_flags {:#x}, send_ops {:#x}, atomic_cap {}, max_inline_data {}, max_groups {}",
            attr.device_cap_flags, info.send_ops, int{attr.atomic_cap}, info.max_inline_data,
            info.max_groups);
  lines.add("  max_qp {}, max_qp_wr {}, max_sge {}, max_qp_rd_atom {}, max_cq {}, max_cqe {}", attr.max_qp,
            attr.max_qp_wr, attr.max_sge, attr.max_qp_rd_atom, attr.max_cq, attr.max_cqe);
  lines.add("  max_srq {}, max_srq_wr {}, max_mr {}, max_mw {}, max_pd {}, max_mcast_grp {}", attr.max_srq,
            attr.max_srq_wr, attr.max_mr, attr.max_mw, attr.max_pd, attr.max_mcast_grp);
  ibv_port_attr port{};
  if (rdmapmd_query_port(device, 1, &port) != 0) return lines;
  lines.add("  port {}, {}, path MTU {}, active_width {}, active_speed {}, LID {}, SM's LID {}",
            ibv_port_state_str(port.state),
            port.link_layer == IBV_LINK_LAYER_INFINIBAND ? "InfiniBand" : "Ethernet", 128U << port.active_mtu,
            port.active_width, port.active_speed, port.lid, port.sm_lid);
  for (uint32_t i = 0; std::cmp_less(i, port.gid_tbl_len); ++i) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (ibv_gid_entry entry{}; rdmapmd_query_gid(device, 1, i, &entry) == 0)
      lines.add("  GID {}: {}, type {}", i, inet_ntop(AF_INET6, entry.gid.raw, text.data(), text.size()),
                entry.gid_type);
  }
  return lines;
}

std::vector<std::string> describe_counters(rdmapmd_device* device) {
  Lines lines;
  lines.add("Counters that are not 0");
  std::vector<rdmapmd_xstat> xstats(static_cast<size_t>(std::max(rdmapmd_xstats_get(device, nullptr, 0), 0)));
  rdmapmd_xstats_get(device, xstats.data(), static_cast<unsigned>(xstats.size()));
  for (const auto& [name, value] : xstats)
    if (value != 0) lines.add("  {} {}", name, value);
  for (const uint16_t id : port_ids()) {
    const auto count = static_cast<unsigned>(std::max(rte_eth_xstats_get_names(id, nullptr, 0), 0));
    std::vector<rte_eth_xstat_name> names(count);
    std::vector<rte_eth_xstat> values(count);
    rte_eth_xstats_get_names(id, names.data(), count);
    rte_eth_xstats_get(id, values.data(), count);
    for (unsigned i = 0; i < count; ++i)
      if (values[i].value != 0) lines.add("  DPDK port {}: {} {}", id, &names[i].name[0], values[i].value);
  }
  return lines;
}

}  // namespace testrdma::selftest
