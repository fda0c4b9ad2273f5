#include "support/tap_port.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <thread>

#include "support/require.h"

namespace rdmapmd::test {
namespace {

ifreq request_for(Side side) {
  ifreq request{};
  request.ifr_name[0] = side == Side::a ? 'a' : 'b';
  return request;
}

// The kernel notes a change of the carrier in the background.
void await_carrier(Side side, bool on) {
  const File any(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket");
  for (ifreq request = request_for(side);
       ioctl(any, SIOCGIFFLAGS, &request) == 0 && ((request.ifr_flags & IFF_RUNNING) != 0) != on;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// The descriptor stays open, since the interface has no carrier without one.
int attach(Side side) {
  static std::array<int, 2> descriptors{-1, -1};
  int& fd = descriptors.at(static_cast<size_t>(side));
  if (fd >= 0) return fd;
  fd = checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "open /dev/net/tun");
  ifreq request = request_for(side);
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_MULTI_QUEUE;  // so that a child process can attach too
  checked(ioctl(fd, TUNSETIFF, &request), "attach a TAP interface");
  await_carrier(side, true);
  return fd;
}

// The kernel builds the IP header, so the sender had to predict the fields that the ICRC covers. This checks
// that prediction.
Bytes with_icrc_checked(Bytes frame) {
  const std::span covered = std::span(frame).first(frame.size() - sizeof(uint32_t));
  const uint32_t icrc = reference_icrc(covered);
  require(std::memcmp(&icrc, &frame[covered.size()], sizeof icrc) == 0, "every frame has the right ICRC");
  return frame;
}

}  // namespace

TapPort::TapPort(Side side) : side_(side), fd_(attach(side)) {
  set_carrier(true);
  while (TapPort::take()) {
  }
}

void TapPort::set_carrier(bool on) const {
  int carrier = on ? 1 : 0;
  if (ioctl(fd_, TUNSETCARRIER, &carrier) == 0) await_carrier(side_, on);
}

// The kernel's own frames, such as IGMP and ICMP, are left out.
std::optional<Bytes> TapPort::take() {
  std::array<uint8_t, 9100> buffer;
  for (ssize_t size = 0; (size = read(fd_, buffer.data(), buffer.size())) > 0;) {
    const auto& ip = view<wire::IpHeader>(&buffer[sizeof(wire::Ethernet)]);
    const uint16_t type = view<wire::Ethernet>(buffer.data()).type;
    if ((type == wire::Ethernet::kIpv4 && ip.v4().protocol == wire::Ipv4::kUdp) ||
        (type == wire::Ethernet::kIpv6 && ip.v6().next_header == wire::Ipv4::kUdp))
      return with_icrc_checked({buffer.begin(), buffer.begin() + size});
  }
  return std::nullopt;
}

// An IPv4 frame arrives with no UDP checksum, as from an HCA. So a test can change it, and only the ICRC
// shows that.
bool TapPort::give(const Bytes& frame) {
  Frame copy{frame};
  if (copy.is_ipv4() && frame.size() >= sizeof(wire::Ipv4UdpHeaders)) copy.ipv4_headers().udp.checksum = 0;
  std::ignore = write(fd_, copy.bytes.data(), copy.bytes.size());
  return true;
}

}  // namespace rdmapmd::test
