#include "pci/survey.h"

#include <fmt/ranges.h>
#include <linux/capability.h>
#include <rte_pci.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "support/directory.h"
#include "support/result.h"

namespace rdmapmd::pci {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNoiommuParameter = "module/vfio/parameters/enable_unsafe_noiommu_mode";
constexpr const char* kIommuIsOff = "the IOMMU is off (it must be on in the firmware too)";
constexpr const char* kTurnIommuOn =
    R"(sudo sh -c 'sed -i "s/^GRUB_CMDLINE_LINUX=\"/&intel_iommu=on /" /etc/default/grub && update-grub && reboot')";

// DPDK reads the same variable.
fs::path devices() {
  const char* other = std::getenv("SYSFS_PCI_DEVICES");
  return other != nullptr ? other : "/sys/bus/pci/devices";
}

int number_in(const fs::path& file) {
  int number = -1;
  std::ifstream(file) >> std::setbase(0) >> number;
  return number;
}

std::string word_in(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// In no-IOMMU mode a function has no group until vfio-pci takes it, and then one with this name.
bool uses_noiommu(const fs::path& function) {
  if (fs::exists(function / "iommu_group")) return word_in(function / "iommu_group/name") == "vfio-noiommu";
  return word_in((devices() / "../../.." / kNoiommuParameter).lexically_normal()) == "Y";
}

std::string target_of(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

// The command uses driver_override, because dpdk-devbind.py does not know InfiniBand's PCI class.
std::string binding_command(const Function& function) {
  const std::string unbind =
      function.kernel_driver.empty() ? "" : "echo {0} > /sys/bus/pci/devices/{0}/driver/unbind && ";
  return fmt::format(
      fmt::runtime(
          "sudo sh -c 'modprobe vfio-pci && echo vfio-pci > /sys/bus/pci/devices/{0}/driver_override && " +
          unbind + "echo {0} > /sys/bus/pci/drivers_probe'"),
      function.address);
}

// VFIO accepts an IOMMU group only if no other member is bound to a driver that can start DMA.
bool blocks_its_group(const Function& member) {
  const std::string& driver = member.kernel_driver;
  return !driver.empty() && driver != "vfio-pci" && driver != "pci-stub" && driver != "pcieport";
}

bool is_capable(unsigned capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(capability)) != 0;
}

}  // namespace

Function Function::at(const std::string& address) {
  rte_pci_addr parsed{};
  if (rte_pci_addr_parse(address.c_str(), &parsed) != 0)
    throw Failure(EINVAL, "{:?} is no PCI address: write it as in 0000:03:00.0", address);
  const std::string name =
      fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parsed.domain, parsed.bus, parsed.devid, parsed.function);
  const fs::path path = devices() / name;
  if (!fs::exists(path))
    throw Failure(ENODEV, "there is no PCI device {}: testrdma --list shows those that there are", name);
  const auto id = [&path](const char* file) { return static_cast<uint32_t>(number_in(path / file)); };
  return {{name, id("vendor"), id("device")}, id("class") >> 8,
          target_of(path / "driver"),         target_of(path / "iommu_group"),
          number_in(path / "numa_node"),      uses_noiommu(path)};
}

std::vector<Function> Function::all() {
  constexpr uint32_t kNetworkClass = 0x02;
  constexpr uint32_t kInfiniBand = 0x0c06;
  std::vector<Function> found;
  for (const std::string& name : names_in(devices()))
    if (Function function = at(name);
        function.device_class >> 8 == kNetworkClass || function.device_class == kInfiniBand)
      found.push_back(std::move(function));
  return found;
}

std::vector<Obstacle> Function::obstacles() const {
  if (group.empty() && !is_noiommu)
    return {
        {fmt::format("{}. A virtual machine that has none can let the NIC reach all of its memory instead: "
                     "load vfio, and write 1 to /sys/{}",
                     kIommuIsOff, kNoiommuParameter),
         kTurnIommuOn}};
  std::vector<Obstacle> found;
  if (kernel_driver != "vfio-pci") found.push_back({"it is not bound to vfio-pci", binding_command(*this)});
  for (const std::string& name : names_in(devices() / address / "iommu_group/devices"))
    if (const Function member = at(name); name != address && blocks_its_group(member))
      found.push_back({fmt::format("it shares IOMMU group {} with {}, which {} drives", group, name,
                                   member.kernel_driver),
                       binding_command(member)});
  if (kernel_driver != "vfio-pci") return found;
  const bool may_open = access(group_node().c_str(), R_OK | W_OK) == 0;
  // Without an IOMMU, VFIO demands CAP_SYS_RAWIO, and DPDK needs CAP_SYS_ADMIN to find physical addresses.
  if (is_noiommu && !(may_open && is_capable(CAP_SYS_RAWIO) && is_capable(CAP_SYS_ADMIN)))
    found.push_back({fmt::format("only root may use {}, in VFIO's no-IOMMU mode", group_node())});
  else if (!may_open)
    found.push_back(
        {"this user may not open " + group_node(), fmt::format("sudo chown {} {}", geteuid(), group_node())});
  return found;
}

std::vector<Obstacle> Function::card_obstacles() const {
  if (is_noiommu)
    return {
        {"a card cannot use VFIO's no-IOMMU mode, because its driver needs an IOMMU to pin and map memory. "
         "A virtual machine must be given one"}};
  return group.empty() ? std::vector<Obstacle>{{kIommuIsOff, kTurnIommuOn}} : obstacles();
}

std::vector<Obstacle> memory_obstacles() {
  constexpr rlim_t kEnough = 1 << 30;
  std::vector<Obstacle> found;
  const fs::path pools = "/sys/kernel/mm/hugepages";
  if (std::ranges::none_of(names_in(pools), [&](const std::string& size) {
        return number_in(pools / size / "free_hugepages") > 0;
      }))
    found.push_back({"there are no free hugepages", "sudo dpdk-hugepages.py --setup 1G"});
  if (rlimit limit{};
      getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < kEnough && !is_capable(CAP_IPC_LOCK))
    found.push_back({fmt::format("the limit on locked memory is {} KiB", limit.rlim_cur >> 10),
                     "sudo prlimit --pid $$ --memlock=unlimited"});
  return found;
}

}  // namespace rdmapmd::pci
