#include "roce/udp/settings.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <bit>
#include <fstream>
#include <iterator>
#include <ranges>
#include <sstream>

#include "roce/interface.h"
#include "roce/udp/socket.h"
#include "support/file.h"
#include "wire/frame.h"

namespace rdmapmd::roce {
namespace {

struct HostAddress {
  std::string interface;
  unsigned flags;
  Subnet subnet;
};

std::vector<HostAddress> host_addresses() {
  ifaddrs* first = nullptr;
  checked(getifaddrs(&first), "list the host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<HostAddress> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || each->ifa_netmask == nullptr) continue;
    const wire::Address mask = cm::SocketAddress::of(*each->ifa_netmask).ip;
    uint32_t prefix = family == AF_INET ? 128 - 32 - 16 : 0;  // the mapped form has 16 ones of its own
    for (const uint8_t byte : mask.bytes) prefix += static_cast<uint32_t>(std::popcount(byte));
    const std::string_view label = each->ifa_name;
    all.push_back({std::string(label.substr(0, label.find(':'))),
                   each->ifa_flags,
                   {cm::SocketAddress::of(*each->ifa_addr).ip, prefix}});
  }
  return all;
}

// Returns the interface of the best default route, IPv4's if it has one, or nothing.
std::string default_interface() {
  struct Columns {
    const char* file;
    size_t interface, prefix, metric, flags;
    int base;
  };
  for (const Columns& columns : {Columns{"route", 0, 7, 6, 3, 10}, Columns{"ipv6_route", 9, 1, 5, 8, 16}}) {
    constexpr unsigned long kReject = 0x200;
    std::ifstream routes(std::string("/proc/thread-self/net/") + columns.file);
    routes.exceptions(std::ios::badbit);  // or a failed allocation would look like the end of the file
    std::pair<unsigned long, std::string> best{ULONG_MAX, ""};
    for (std::string line; std::getline(routes, line);) {
      std::istringstream text(line);
      text.exceptions(std::ios::badbit);
      const std::vector<std::string> words{std::istream_iterator<std::string>(text), {}};
      if (words.size() >= 10 && words[columns.prefix].find_first_not_of('0') == std::string::npos &&
          (std::stoul(words[columns.flags], nullptr, 16) & kReject) == 0)
        best = std::min(best,
                        {std::stoul(words[columns.metric], nullptr, columns.base), words[columns.interface]});
    }
    if (!best.second.empty()) return best.second;
  }
  return {};
}

// Takes the best address of the interface, or with no name that of any interface that is up.
Result<HostAddress> choose_address(const std::vector<HostAddress>& all, const std::string& interface) {
  const auto rank = [&](const HostAddress& each) {
    const bool is_candidate =
        interface.empty() ? (each.flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP : each.interface == interface;
    return !is_candidate                            ? 0
           : each.subnet.address.is_ipv4()          ? 3
           : cm::is_link_local(each.subnet.address) ? 1
                                                    : 2;
  };
  const auto best = std::ranges::max_element(all, {}, rank);
  if (best != all.end() && rank(*best) != 0) return *best;
  if (interface.empty())
    return fail(
        ENETDOWN,
        "this host has no interface that is up and has an address: bring one up, or use the device shm");
  return fail(ENODEV, "there is no interface {:?} that has an address: give iface= one that ip address shows",
              interface);
}

Result<std::vector<HostAddress>> choose_addresses(Devargs& devargs) {
  const std::vector<HostAddress> all = host_addresses();
  std::vector<HostAddress> chosen;
  for (const bool v4 : {true, false}) {
    const char* key = v4 ? "ip" : "ip6";
    const auto text = devargs.take(key);
    if (!text) continue;
    const bool has_prefix = text->find('/') != std::string::npos;
    const auto given = Subnet::parse(has_prefix ? *text : *text + "/0");
    const auto found = std::ranges::find_if(all, [&](const HostAddress& each) {
      return given && each.subnet.address == given->address && given->address.is_ipv4() == v4;
    });
    if (found == all.end())
      return fail(EADDRNOTAVAIL, "devarg {} is {:?}: give one of this host's IPv{} addresses", key, *text,
                  v4 ? 4 : 6);
    chosen.push_back({found->interface, found->flags, has_prefix ? *given : found->subnet});
  }
  const auto interface = devargs.take("iface");
  if (interface && interface->empty()) return fail(EINVAL, "devarg iface is empty: give an interface's name");
  if (chosen.empty())
    return choose_address(all, interface ? *interface : default_interface()).map([](const HostAddress& one) {
      return std::vector{one};
    });
  for (const HostAddress& each : chosen)
    if (const std::string wanted = interface.value_or(chosen.front().interface); each.interface != wanted)
      return fail(EINVAL, "{} is on {:?}, and not on {:?}: a device has one interface",
                  to_text(each.subnet.address), each.interface, wanted);
  return chosen;
}

Result<std::vector<Subnet>> parse_peers(const std::string& list) {
  std::vector<Subnet> peers;
  for (const auto part : std::views::split(list, '+')) {
    std::string text(part.begin(), part.end());
    if (text.find('/') == std::string::npos) text += text.find(':') == std::string::npos ? "/32" : "/128";
    if (const auto subnet = Subnet::parse(text))
      peers.push_back(*subnet);
    else
      return fail(EINVAL, "devarg peers has {:?}: give addresses or subnets, such as 10.0.0.0/8+192.0.2.7",
                  std::string(part.begin(), part.end()));
  }
  if (peers.empty()) return fail(EINVAL, "devarg peers is empty: give addresses or subnets");
  return peers;
}

}  // namespace

Result<UdpSettings> UdpSettings::parse(Devargs& devargs) {
  UdpSettings settings;
  auto addresses = choose_addresses(devargs);
  RDMAPMD_TRY(addresses);
  for (const HostAddress& each : *addresses) settings.subnets.push_back(each.subnet);
  settings.interface = addresses->front().interface;
  settings.interface_index =
      static_cast<uint32_t>(query_interface(settings.interface, SIOCGIFINDEX).ifr_ifindex);
  if (const auto list = devargs.take("peers")) settings.peers = value_of(parse_peers(*list));

  const uint32_t overhead = wire::max_ip_overhead(settings.has_ipv6());
  auto mtu = static_cast<uint32_t>(query_interface(settings.interface, SIOCGIFMTU).ifr_mtu);
  if (mtu < 256 + overhead)
    return fail(EINVAL, "{:?} has an MTU of {}: RoCE needs {}", settings.interface, mtu, 256 + overhead);
  RDMAPMD_TRY(devargs.take_number("mtu", 256 + overhead, mtu, mtu));
  settings.path_mtu =
      static_cast<ibv_mtu>(std::min<uint32_t>(std::bit_width((mtu - overhead) / 256), IBV_MTU_4096));
  RDMAPMD_TRY(devargs.take_number("ecn", 0, 1, settings.marking.ecn));
  RDMAPMD_TRY(devargs.take_number("dscp", 0, 63, settings.marking.dscp));
  RDMAPMD_TRY(devargs.take_number("direct", 0, 1, settings.direct));
  RDMAPMD_TRY(devargs.take_number("delayed_ack", 0, 1, settings.delayed_ack));
  RDMAPMD_TRY(devargs.refuse_unknown());
  return settings;
}

bool UdpSettings::is_peer(const wire::Address& address) const {
  const auto has_it = [&address](const Subnet& subnet) {
    return subnet.address.is_ipv4() == address.is_ipv4() && subnet.contains(address);
  };
  return std::ranges::any_of(subnets, has_it) || std::ranges::any_of(peers, has_it);
}

// The LID gives the low 16 bits of the address. The other bits come from our own address, or else from a
// subnet in peers= that has at most 16 host bits.
std::optional<wire::Address> UdpSettings::peer_with(uint16_t lid) const {
  const auto with_lid = [lid](wire::Address address) {
    view<Be16>(&address.bytes[14]) = lid;
    return address;
  };
  const wire::Address& own = subnets.front().address;
  if (is_peer(with_lid(own))) return with_lid(own);
  for (const Subnet& subnet : peers)
    if (subnet.prefix >= 128 - 16 && subnet.address.is_ipv4() == own.is_ipv4() &&
        subnet.contains(with_lid(subnet.address)))
      return with_lid(subnet.address);
  return std::nullopt;
}

}  // namespace rdmapmd::roce
