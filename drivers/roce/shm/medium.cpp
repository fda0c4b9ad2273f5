// The software adapter between the processes of one user. It needs no EAL.
#include <rte_memory.h>

#include "rdmadev/devargs.h"
#include "roce/group.h"
#include "roce/share/join.h"
#include "roce/shm/host_addresses.h"
#include "roce/shm/link.h"

namespace rdmapmd::roce {
namespace {

constexpr wire::LocalAddresses kLocalAddresses{{2, 0x72, 0x64, 0, 0, 1}, INADDR_LOOPBACK};

// Shared memory as a medium. Every peer has the GID of the loopback address, and is found by its QP number.
class ShmMedium final : public Medium {
 public:
  explicit ShmMedium(const std::string& name)
      : Medium({.driver = "shm",
                .node_guid = guid_of(kLocalAddresses.mac),
                .gids = {wire::Address::of(kLocalAddresses.ip)},
                .path_mtu = IBV_MTU_4096,
                .socket = SOCKET_ID_ANY,
                .slots = config::kMaxGroups,
                .groups = config::kMaxGroups,
                .clock = Clock::of_system(),
                .all_local = true,
                .shared = true},
               name) {}

  std::pmr::memory_resource& memory() override { return *std::pmr::get_default_resource(); }
  [[nodiscard]] bool up() const override { return true; }
  [[nodiscard]] uint64_t missed() const override { return 0; }

  [[nodiscard]] bool owns(const wire::Address& ip) const override {
    return cm::is_wildcard(ip) || host_has(ip);
  }

  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    const wire::Address& gid = properties.gids.front();
    const wire::Address loopback = cm::loopback(ip.is_ipv4());
    if (ip.is_multicast()) return cm::Path{gid, ip, 0, loopback};
    if (owns(ip)) return cm::Path{gid, gid, 0, ip.is_any() ? loopback : ip};
    return fail(ENETUNREACH, "{} is not this host, and shared memory reaches no other", to_text(ip));
  }

  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const override {
    if (attributes.grh.sgid_index != 0)
      return fail(EINVAL, "sgid_index is {}: give 0", attributes.grh.sgid_index);
    return path_to(wire::Address::of(attributes.grh.dgid)).map([](const cm::Path&) {});
  }

  Made<rdmapmd::Group> create_group(Device& device) override {
    auto slot = directory.claim_slot();
    RDMAPMD_TRY(slot);
    return std::make_unique<Group>(device, slot->number, [&](GroupContext& context) {
      return std::make_unique<ShmLink>(context, kLocalAddresses, std::move(*slot));
    });
  }
};

}  // namespace

Made<rdmapmd::Device> open_on_shared_memory(Devargs& devargs) {
  const auto given = devargs.take("name");
  const auto shared_port = devargs.take("join");
  RDMAPMD_TRY(devargs.refuse_unknown());
  if (given && shared_port) return fail(EINVAL, "shm takes name= or join=, and not both");
  const std::string name = shared_port.value_or(given.value_or("default"));
  RDMAPMD_TRY(Directory::check_name(shared_port ? "join" : "name", name));
  RDMAPMD_TRY(Directory::check_peers(name));
  RDMAPMD_TRY(Keys::check_kernel());
  if (shared_port) return join_port(name);
  return std::make_unique<Device>(std::make_unique<ShmMedium>(name));
}

}  // namespace rdmapmd::roce
