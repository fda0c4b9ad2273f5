// The software adapter on the kernel's UDP sockets. It needs no EAL and no privilege.
#include "roce/interface.h"
#include "roce/log.h"
#include "roce/shm/ring_medium.h"
#include "roce/udp/link.h"

namespace rdmapmd::roce {
namespace {

// Processes are one device if they have the same addresses. No shm device can have this name.
std::string device_name_of(const UdpSettings& settings) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, which is the same in every build
  for (const Subnet& own : settings.subnets)
    for (const uint8_t byte : own.address.bytes) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("/udp{:016x}", hash);
}

// The MAC address is made up, and serves only for the node's GUID and for captures.
wire::LocalAddresses addresses_of(const UdpSettings& settings) {
  const auto& ip = settings.subnets.front().address.bytes;
  return settings.local_addresses({2, 0x72, ip[12], ip[13], ip[14], ip[15]});
}

class UdpMedium final : public RingMedium {
 public:
  explicit UdpMedium(UdpSettings settings)
      : RingMedium({.driver = "udp",
                    .gids = settings.gids(),
                    .path_mtu = settings.path_mtu,
                    .clock = Clock::of_system(),
                    .lid = settings.lid(),
                    .interface = settings.interface_index,
                    .marking = settings.marking},
                   device_name_of(settings), addresses_of(settings), settings.direct != 0),
        settings_(std::move(settings)) {}

  // The query needs a file descriptor. If none is left, this returns the previous state.
  [[nodiscard]] bool up() const override {
    const int error = try_quietly([this] {
      was_up_ = (query_interface(settings_.interface, SIOCGIFFLAGS).ifr_flags & IFF_RUNNING) != 0;
    });
    return error != ENODEV && was_up_;
  }
  [[nodiscard]] uint64_t missed() const override { return drops_.rx; }
  [[nodiscard]] Errors errors() const override { return {0, drops_.tx}; }

  [[nodiscard]] bool owns(const wire::Address& ip) const override { return settings_.owns(ip); }

  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    const Subnet* own = settings_.subnet_for(ip);
    if (own == nullptr || !ip.is_unicast() || own->contains(ip))
      return log_if_failed(ip, settings_.path_to(ip));
    if (settings_.is_peer(ip))
      return cm::Path{own->address, ip, static_cast<uint8_t>(own - settings_.subnets.data()), own->address};
    return log_if_failed<cm::Path>(
        ip, fail(ENETUNREACH, "{} is outside the device's subnet: add it to peers=, and this host to its own",
                 to_text(ip)));
  }

  [[nodiscard]] Result<> check(const ibv_ah_attr& attributes) const override {
    RDMAPMD_TRY(settings_.check_grh(attributes));
    return path_to(wire::Address::of(attributes.grh.dgid)).map([](const cm::Path&) {});
  }

  [[nodiscard]] Result<wire::Address> gid_of_lid(uint16_t lid) const override {
    if (const auto peer = lid != 0 ? settings_.peer_with(lid) : std::nullopt) return *peer;
    return log_if_failed<wire::Address>(
        settings_.subnets.front().address,
        fail(EINVAL,
             "no peer has the LID {:#x}: give the program a GID index, as with "
             "-g 0, and both ends the device udp",
             lid));
  }

 private:
  // The message is logged, because programs that run on the facade print only the errno of a failed call.
  template <class T>
  static Result<T> log_if_failed(const wire::Address& ip, Result<T> result) {
    if (!result && ip.is_unicast()) kLog(RTE_LOG_WARNING, "{}", result.error().message);
    return result;
  }

  std::unique_ptr<Link> complete_link(GroupContext& context, std::unique_ptr<ShmLink> local) override {
    return std::make_unique<UdpLink>(context, settings_, drops_, std::move(local));
  }

  const UdpSettings settings_;
  SocketDrops drops_;
  mutable std::atomic<bool> was_up_ = true;
};

}  // namespace

Made<rdmapmd::Device> open_on_udp(Devargs& devargs) {
  auto settings = UdpSettings::parse(devargs);
  RDMAPMD_TRY(settings);
  RDMAPMD_TRY(Directory::check_peers(device_name_of(*settings)));
  RDMAPMD_TRY(Keys::check_kernel());
  return std::make_unique<Device>(std::make_unique<UdpMedium>(std::move(*settings)));
}

}  // namespace rdmapmd::roce
