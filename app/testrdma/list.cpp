#include "list.h"

#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cards.h"
#include "pci/bifurcated.h"
#include "pci/survey.h"

namespace testrdma {
namespace {

using namespace rdmapmd::pci;

std::string_view name_of(const Function& function) {
  const Id* card = rdmapmd::find_card(function);
  return card != nullptr ? card->name : "NIC";
}

// What drives a PCI function: our driver for the card, or the software adapter on a bifurcated or an ordinary
// PMD. Only an mlx5 function has a choice, between the first two.
enum class Backend : uint8_t { card, bifurcated, port };

// The first is the backend that needs no change of the kernel's driver. The second is the alternative, if
// any.
std::vector<Backend> backends_of(const Function& function) {
  const BifurcatedNic* nic = find_bifurcated(function.vendor, function.device);
  if (rdmapmd::find_card(function) == nullptr) return {nic != nullptr ? Backend::bifurcated : Backend::port};
  if (nic == nullptr || nic->pmd != "mlx5") return {Backend::card};
  if (function.kernel_driver == nic->kernel_driver) return {Backend::bifurcated, Backend::card};
  return {Backend::card, Backend::bifurcated};
}

const BifurcatedNic& nic_of(const Function& function) {
  return *find_bifurcated(function.vendor, function.device);
}

std::vector<Obstacle> bifurcated_obstacles(const Function& function, const BifurcatedNic& nic) {
  const std::string path = "/sys/bus/pci/devices/" + function.address;
  if (function.kernel_driver != nic.kernel_driver)
    return {{fmt::format("it is not bound to {}", nic.kernel_driver),
             fmt::format("sudo sh -c 'modprobe -a {} {} && echo > {}/driver_override && {}echo {} > "
                         "/sys/bus/pci/drivers_probe'",
                         nic.kernel_driver, nic.modules, path,
                         function.kernel_driver.empty()
                             ? ""
                             : fmt::format("echo {} > {}/driver/unbind && ", function.address, path),
                         function.address)}};
  if (access((sysfs_directory(function.address) + "/infiniband_verbs").c_str(), F_OK) != 0)
    return {{"the kernel has no verbs device for it", fmt::format("sudo modprobe -a {}", nic.modules)}};
  return {};
}

std::vector<Obstacle> obstacles_of(const Function& function, Backend backend) {
  if (backend == Backend::bifurcated) return bifurcated_obstacles(function, nic_of(function));
  if (backend == Backend::port) return function.obstacles();
  const Id* card = rdmapmd::find_card(function);
  return card->is_supported() ? function.card_obstacles() : std::vector<Obstacle>{{card->refusal()}};
}

std::vector<Obstacle> all_obstacles_of(const Function& function, Backend backend) {
  std::vector<Obstacle> obstacles = obstacles_of(function, backend);
  std::ranges::copy(memory_obstacles(), std::back_inserter(obstacles));
  return obstacles;
}

// What a user should know besides the obstacles.
std::vector<std::string> notes_of(const Function& function, Backend backend) {
  if (backend == Backend::bifurcated)
    return {
        fmt::format(
            "The {} PMD needs {} and the real libibverbs, and not vfio-pci. Run as root, and give EAL -a {}",
            nic_of(function).pmd, nic_of(function).kernel_driver, function.address),
        "rdmapmd-run replaces libibverbs, so its programs must join a port that another process shares"};
  if (function.is_noiommu && backend == Backend::port)
    return {"VFIO is in its no-IOMMU mode, so the NIC can reach all of the machine's memory"};
  return {};
}

// The mlx4 and mana PMDs do not name a port after its PCI address.
std::string devargs_of(const Function& function, Backend backend) {
  if (backend == Backend::card) return function.address;
  return fmt::format(
      "roce,port={},ip=ADDRESS/PREFIX",
      backend == Backend::bifurcated && nic_of(function).pmd != "mlx5" ? "0" : function.address);
}

std::string text_of(const Function& function) {
  const auto or_none = [](const std::string& name) { return name.empty() ? "none" : name; };
  std::string text = fmt::format("{}  {} ({:04x}:{:04x})  driver: {}  IOMMU group: {}\n", function.address,
                                 name_of(function), function.vendor, function.device,
                                 or_none(function.kernel_driver), or_none(function.group));
  const std::vector<Backend> backends = backends_of(function);
  const std::string_view indent = backends.size() == 1 ? "  " : "    ";
  for (const Backend backend : backends) {
    if (backends.size() != 1)
      text += backend == Backend::card ? "  with the card's own RDMA, through VFIO:\n"
                                       : "  with the software adapter, on DPDK's PMD:\n";
    const std::vector<Obstacle> obstacles = all_obstacles_of(function, backend);
    for (const auto& [reason, fix] : obstacles) {
      text += fmt::format("{}not ready: {}\n", indent, reason);
      if (!fix.empty()) text += fmt::format("{}  {}\n", indent, fix);
    }
    if (obstacles.empty())
      text += fmt::format("{}ready: --device {}\n", indent, devargs_of(function, backend));
    for (const std::string& note : notes_of(function, backend))
      text += fmt::format("{}note: {}\n", indent, note);
  }
  return text;
}

nlohmann::json describe(const Function& function, Backend backend) {
  auto reasons = nlohmann::json::array();
  for (const auto& [reason, fix] : all_obstacles_of(function, backend))
    reasons.push_back({{"reason", reason}, {"fix", fix}});
  return {{"devargs", devargs_of(function, backend)},
          {"obstacles", reasons},
          {"notes", notes_of(function, backend)}};
}

nlohmann::json describe(const Function& function) {
  const std::vector<Backend> backends = backends_of(function);
  nlohmann::json all = describe(function, backends.front());
  all.update({{"address", function.address},
              {"name", name_of(function)},
              {"id", fmt::format("{:04x}:{:04x}", function.vendor, function.device)},
              {"kernel_driver", function.kernel_driver},
              {"iommu_group", function.group}});
  if (backends.size() != 1) all["alternative"] = describe(function, backends.back());
  return all;
}

}  // namespace

std::string device_list() {
  std::string text;
  for (const Function& function : Function::all()) text += text_of(function);
  return text.empty() ? "There is no network device on the PCI bus. --pair and --device shm need none.\n"
                      : text;
}

void list_devices(bool as_json) {
  if (!as_json) return fmt::print("{}", device_list());
  auto all = nlohmann::json::array();
  for (const Function& function : Function::all()) all.push_back(describe(function));
  fmt::print("{}\n", all.dump());
}

}  // namespace testrdma
