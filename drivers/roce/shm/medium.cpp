// The software adapter between the processes of one user. It needs no EAL.
#include "rdmadev/devargs.h"
#include "roce/log.h"
#include "roce/share/join.h"
#include "roce/shm/host_addresses.h"
#include "roce/shm/ring_medium.h"

namespace rdmapmd::roce {
namespace {

constexpr wire::LocalAddresses kLocalAddresses{{2, 0x72, 0x64, 0, 0, 1}, INADDR_LOOPBACK};

// Shared memory as a medium. Every peer has the GID of the loopback address, and is found by its QP number.
class ShmMedium final : public RingMedium {
 public:
  ShmMedium(const std::string& name, bool allows_direct)
      : RingMedium({.driver = "shm",
                    .gids = {wire::Address::of(kLocalAddresses.ip)},
                    .path_mtu = IBV_MTU_4096,
                    .clock = Clock::of_system(),
                    .all_local = true,
                    .lid = 1},
                   name, kLocalAddresses, allows_direct) {}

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
    auto refusal = fail(
        ENETUNREACH, "{} is not this host, and shared memory reaches no other: give both ends the device udp",
        to_text(ip));
    // The message is logged, because programs that run on the facade print only the errno.
    if (ip.is_unicast()) kLog(RTE_LOG_WARNING, "{}", refusal.value().message);
    return refusal;
  }

  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const override {
    if (attributes.grh.sgid_index != 0)
      return fail(EINVAL, "sgid_index is {}: give 0", attributes.grh.sgid_index);
    return path_to(wire::Address::of(attributes.grh.dgid)).map([](const cm::Path&) {});
  }
};

}  // namespace

Made<rdmapmd::Device> open_on_shared_memory(Devargs& devargs) {
  const auto given = devargs.take("name");
  const auto shared_port = devargs.take("join");
  uint32_t direct = 1;
  if (!shared_port) RDMAPMD_TRY(devargs.take_number("direct", 0, 1, direct));
  RDMAPMD_TRY(devargs.refuse_unknown());
  if (given && shared_port) return fail(EINVAL, "shm takes name= or join=, and not both");
  const std::string name = shared_port.value_or(given.value_or("default"));
  RDMAPMD_TRY(Directory::check_name(shared_port ? "join" : "name", name));
  RDMAPMD_TRY(Directory::check_peers(name));
  RDMAPMD_TRY(Keys::check_kernel());
  if (shared_port) return join_port(name);
  return std::make_unique<Device>(std::make_unique<ShmMedium>(name, direct != 0));
}

}  // namespace rdmapmd::roce
