#include "list.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cards.h"
#include "pci/survey.h"

namespace testrdma {
namespace {

using namespace rdmapmd::pci;

std::string_view name_of(const Function& function) {
  const Id* card = rdmapmd::find_card(function);
  return card != nullptr ? card->name : "NIC";
}

std::vector<Obstacle> obstacles_of(const Function& function) {
  const Id* card = rdmapmd::find_card(function);
  if (card != nullptr && !card->is_supported()) return {{card->refusal()}};
  return function.obstacles();
}

std::string devargs_of(const Function& function) {
  return rdmapmd::find_card(function) != nullptr
             ? function.address
             : fmt::format("roce,port={},ip=ADDRESS/PREFIX", function.address);
}

void print(const Function& function, const std::vector<Obstacle>& obstacles) {
  const auto or_none = [](const std::string& name) { return name.empty() ? "none" : name; };
  fmt::print("{}  {} ({:04x}:{:04x})  driver: {}  IOMMU group: {}\n", function.address, name_of(function),
             function.vendor, function.device, or_none(function.kernel_driver), or_none(function.group));
  for (const auto& [reason, fix] : obstacles)
    fmt::print("  not ready: {}\n{}", reason, fix.empty() ? "" : "    " + fix + "\n");
  if (obstacles.empty()) fmt::print("  ready: --device {}\n", devargs_of(function));
}

nlohmann::json describe(const Function& function, const std::vector<Obstacle>& obstacles) {
  auto reasons = nlohmann::json::array();
  for (const auto& [reason, fix] : obstacles) reasons.push_back({{"reason", reason}, {"fix", fix}});
  return {{"address", function.address},
          {"name", name_of(function)},
          {"id", fmt::format("{:04x}:{:04x}", function.vendor, function.device)},
          {"kernel_driver", function.kernel_driver},
          {"iommu_group", function.group},
          {"devargs", devargs_of(function)},
          {"obstacles", reasons}};
}

}  // namespace

void list_devices(bool as_json) {
  const std::vector<Function> functions = Function::all();
  auto all = nlohmann::json::array();
  for (const Function& function : functions) {
    std::vector<Obstacle> obstacles = obstacles_of(function);
    std::ranges::copy(memory_obstacles(), std::back_inserter(obstacles));
    if (as_json)
      all.push_back(describe(function, obstacles));
    else
      print(function, obstacles);
  }
  if (as_json)
    fmt::print("{}\n", all.dump());
  else if (functions.empty())
    fmt::print("There is no network device on the PCI bus. --pair and --device shm need none.\n");
}

}  // namespace testrdma
