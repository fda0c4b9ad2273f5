#include "roce/udp/diagnosis.h"

#include <cstring>

#include "common/addressing.h"
#include "roce/log.h"

namespace rdmapmd::roce {
namespace {

// These warnings are logged during a poll, which cannot return an error, so a failed allocation is ignored.
template <class... Args>
void warn_of(const wire::Address& address, fmt::format_string<Args...> format, Args&&... args) {
  try_quietly([&] {
    kLog(RTE_LOG_WARNING, "{} {}", to_text(address), fmt::format(format, std::forward<Args>(args)...));
  });
}

}  // namespace

void Diagnosis::on_unknown_host(const wire::Address& address) {
  if (!std::exchange(find(address).was_reported, true))
    warn_of(address,
            "is outside the device's subnet, so its packets are dropped: to take them, add it to peers=");
}

// Most errors are usual when a peer has just exited, so they are reported only once something has failed.
void Diagnosis::on_error(const wire::Address& address, int error, uint32_t mtu) {
  Host& host = find(address);
  host.error = error;
  if (error != EMSGSIZE && error != EPERM) return;
  if (std::exchange(host.was_reported, true)) return;
  if (error == EPERM)
    warn_of(address,
            "cannot be reached, since this host's firewall refuses the packets: let UDP port 4791 out");
  else if (mtu != 0)
    warn_of(address, "is behind a path with an MTU of only {0}: open the device at both ends with mtu={0}",
            mtu);
  else
    warn_of(address,
            "is behind a path whose MTU is too small: open the device at both ends with a lower mtu=");
}

void Diagnosis::on_unanswered_mad(const wire::Address& address) {
  constexpr uint8_t kMaxUnanswered = 3;
  Host& host = find(address);
  if (!host.was_heard && ++host.unanswered_mads >= kMaxUnanswered) report_silence(host);
}

void Diagnosis::on_retries_exceeded(const wire::Address& address, uint32_t payload_size) {
  constexpr uint32_t kFitsAnyPath = 512;
  Host& host = find(address);
  if (!host.was_heard || (host.error != 0 && host.error != ECONNREFUSED)) return report_silence(host);
  if (host.error == 0 && payload_size > kFitsAnyPath && !std::exchange(host.was_reported, true))
    warn_of(
        address,
        "has stopped answering at a packet of {} bytes. If it is still running, the path's MTU may be too "
        "small: open the device at both ends with a lower mtu=",
        payload_size);
}

void Diagnosis::report_silence(Host& host) {
  if (std::exchange(host.was_reported, true)) return;
  if (host.error == ECONNREFUSED)
    warn_of(host.address,
            "refuses UDP port 4791: open the device udp there on that address, and let the port through its "
            "firewall");
  else if (host.error != 0)
    warn_of(host.address,
            "cannot be reached ({}): check the address, and let UDP port 4791 through any firewall",
            std::strerror(host.error));
  else
    warn_of(
        host.address,
        "has never answered: let UDP port 4791 through the firewalls in both directions, and if this host is "
        "outside its subnet, add it to its peers=. If that is not the peer's address, give the program a GID "
        "index, as with -g 0");
}

}  // namespace rdmapmd::roce
