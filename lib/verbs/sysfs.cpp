// The formats are those of Linux's drivers/infiniband/core/sysfs.c.
#include "verbs/sysfs.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "support/file.h"
#include "support/rollback.h"
#include "verbs/command_state.h"
#include "verbs/environment.h"
#include "verbs/port_speed.h"

namespace rdmapmd::verbs {
namespace {

constexpr std::string_view kTreeName = "/rdmapmd-tree/";

Description described() { return value_of(describe_device()); }
ibv_port_attr live_port() { return value_of(describe_device(Wanted::link_state)).port; }

// Prints a GUID or a GID in groups of four digits.
template <class Value>
std::string hex_groups(const Value& value) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
  std::string text;
  for (size_t i = 0; i < sizeof value; i += 2)
    text += fmt::format("{}{:02x}{:02x}", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  return text;
}

std::string numbered(size_t number, std::initializer_list<const char*> names) {
  return fmt::format("{}: {}", number, number < names.size() ? names.begin()[number] : "<unknown>");
}

std::string rate_text() {
  constexpr std::array kSpeeds{"SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"};
  const ibv_port_attr port = described().port;
  const unsigned speed = speed_of(port);
  // ibstat gives up on a port whose rate it cannot read.
  if (speed == 0) return "0 Gb/sec";
  return fmt::format("{}{} Gb/sec ({}X {})", speed / 10, speed % 10 != 0 ? ".5" : "",
                     kLanesOfWidth.at(static_cast<size_t>(std::countr_zero(port.active_width))),
                     kSpeeds.at(static_cast<size_t>(std::countr_zero(port.active_speed))));
}

// The data counters are in units of four bytes.
std::string counter_text(std::string_view prefix, uint64_t unit = 1) {
  described();  // This publishes what this process has counted.
  return fmt::to_string(value_of(read_totals(device_key())).sum(prefix) / unit);
}

struct Attribute {
  std::string_view name;
  std::string (*text)();
};

// clang-format off
constexpr auto kAttributes = std::to_array<Attribute>({
    {"abi_version", [] { return std::string("6"); }},  // IB_USER_VERBS_ABI_VERSION
    {"ibdev", [] { return std::string(kDeviceName); }},
    {"numa_node", [] { return fmt::to_string(described().socket_id); }},
    {"fw_ver", [] { return std::string(described().attr.fw_ver); }},
    {"hca_type", [] { return std::string(described().driver.data()); }},
    {"hw_rev", [] { return fmt::format("{:x}", described().attr.hw_ver); }},
    {"node_desc", [] { return std::string(kDeviceName); }},
    {"node_guid", [] { return hex_groups(described().attr.node_guid); }},
    {"node_type", [] { return std::string(described().node_type() == IBV_NODE_CA ? "1: CA" : "4: RNIC"); }},
    {"sys_image_guid", [] { return hex_groups(described().attr.sys_image_guid); }},
    {"cap_mask", [] { return fmt::format("{:#010x}", described().port.port_cap_flags); }},
    {"lid", [] { return fmt::format("{:#x}", described().port.lid); }},
    {"lid_mask_count", [] { return fmt::format("{:d}", described().port.lmc); }},
    {"link_layer", [] {
       return std::string(described().port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand"); }},
    {"phys_state", [] {
       return numbered(live_port().phys_state, {"<unknown>", "Sleep", "Polling", "Disabled",
                       "PortConfigurationTraining", "LinkUp", "LinkErrorRecovery", "Phy Test"}); }},
    {"rate", rate_text},
    {"sm_lid", [] { return fmt::format("{:#x}", described().port.sm_lid); }},
    {"sm_sl", [] { return fmt::format("{:d}", described().port.sm_sl); }},
    {"state", [] {
       return numbered(live_port().state, {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"}); }},
    {"port_rcv_data", [] { return counter_text("rx_bytes", 4); }},
    {"port_rcv_errors", [] { return counter_text("rx_drop_"); }},
    {"port_rcv_packets", [] { return counter_text("rx_frames"); }},
    {"port_xmit_data", [] { return counter_text("tx_bytes", 4); }},
    {"port_xmit_discards", [] { return counter_text("tx_drop_"); }},
    {"port_xmit_packets", [] { return counter_text("tx_frames"); }},
});
// clang-format on

const Attribute* find_attribute(std::string_view name) {
  const auto* found = std::ranges::find(kAttributes, name, &Attribute::name);
  return found != kAttributes.end() ? found : nullptr;
}

// As on Linux, an empty GID reads as zeros, and has neither a type nor a net device.
std::string table_entry_text(std::string_view table, size_t index) {
  const Description device = described();
  if (table.ends_with("/pkeys")) return fmt::format("{:#06x}", be16toh(device.pkeys.at(index)));
  const ibv_gid_entry& entry = device.gids.at(index);
  if (table.ends_with("/gids")) return hex_groups(entry.gid);
  if (entry.port_num == 0) throw Failure(EINVAL, "the GID is empty");
  if (table.ends_with("/types")) return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
  if (device.interface() == 0) throw Failure(EINVAL, "the kernel has no interface for the port");
  return device.interface_name();
}

std::string attribute_text(const char* path) {
  const char* name = basename(path);
  if (const Attribute* attribute = find_attribute(name)) return attribute->text();
  return table_entry_text({path, name - 1}, std::stoul(name));
}

}  // namespace

const char* path_in_tree(const char* path, PathBuffer& buffer) {
  // A package cannot install a device node, and programs check that these paths are device nodes.
  for (const std::string_view node : {"/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"})
    if (path == node) return "/dev/null";
  const DeviceKind kind = device_kind();
  const char* tree = kind == DeviceKind::shm ? "shm" : kind == DeviceKind::card ? "card" : "port";
  const int length = std::snprintf(buffer.data(), buffer.size(), "%s%s%s%s", library_directory(),
                                   kTreeName.data(), tree, path);
  return static_cast<size_t>(length) < buffer.size() ? buffer.data() : "";
}

const char* path_outside_tree(const char* path) {
  const size_t at = std::string_view(path).find(kTreeName);
  return at == std::string_view::npos ? nullptr : std::strchr(path + at + kTreeName.size(), '/');
}

bool may_be_attribute(const char* path) {
  const std::string_view name = basename(path);
  const bool is_index =
      !name.empty() && name.size() <= 3 && name.find_first_not_of("0123456789") == name.npos;
  return is_index || find_attribute(name) != nullptr;
}

// Until the file is known to be ours, this makes only calls that are safe in a signal handler.
int fill_attribute(int fd) {
  std::array<char, 32> link{};
  PathBuffer target{};
  fmt::format_to(link.data(), "/proc/self/fd/{}", fd);
  if (readlink(link.data(), target.data(), target.size() - 1) < 0) return 0;
  const char* path = path_outside_tree(target.data());
  if (struct stat status{}; path == nullptr || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
  if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY) return EACCES;
  const NoCancellation no_cancel;
  return try_quietly([&] {
    const std::string text = attribute_text(path) + '\n';
    // This is not a File, since the program's descriptor would inherit its mark (see support/own_fd.h).
    const int file =
        checked(memfd_create(basename(path), MFD_CLOEXEC | MFD_ALLOW_SEALING), "make an attribute");
    const Rollback close_file([file] { close(file); });
    checked(pwrite(file, text.data(), text.size(), 0), "write an attribute");
    checked(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK), "seal an attribute");
    checked(dup3(file, fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0), "hand over an attribute");
  });
}

}  // namespace rdmapmd::verbs

RDMAPMD_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

RDMAPMD_EXPORT int ibv_read_sysfs_file(const char* directory, const char* file, char* text, size_t size) {
  std::ifstream stream(fmt::format("{}/{}", directory, file));
  if (!stream) return -1;
  auto length = static_cast<size_t>(stream.read(text, static_cast<std::streamsize>(size)).gcount());
  if (length != 0 && text[length - 1] == '\n') --length;
  if (length == size) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}
