#pragma once

#include <array>
#include <cerrno>

#include "wire/address.h"

namespace rdmapmd::roce {

// Records each host's send and ICMP errors and whether it has ever answered, so that the likely cause can be
// logged when a connection fails. At most one warning is logged for each host.
class Diagnosis {
 public:
  void on_packet_from(const wire::Address& address) {
    Host& host = find(address);
    host.was_heard = true;
    host.error = host.unanswered_mads = 0;
  }
  void on_unknown_host(const wire::Address& address);
  // `error` is the errno of a send, or of an ICMP message. `mtu` is the path's, if the kernel has told it.
  void on_error(const wire::Address& address, int error, uint32_t mtu);
  // True if the host's last error was ECONNREFUSED, which means that nothing listens on its RoCE port.
  bool has_refused(const wire::Address& address) { return find(address).error == ECONNREFUSED; }

  void on_unanswered_mad(const wire::Address& address);
  void on_retries_exceeded(const wire::Address& address, uint32_t payload_size);

 private:
  struct Host {
    wire::Address address{};
    int error = 0;
    uint8_t unanswered_mads = 0;
    bool was_heard = false;
    bool was_reported = false;
  };

  // The table is direct-mapped: a host evicts any other that has the same hash.
  Host& find(const wire::Address& address) {
    Host& host = hosts_[view<Be32>(&address.bytes[12]) % hosts_.size()];
    if (host.address != address) host = {address};
    return host;
  }
  static void report_silence(Host& host);

  std::array<Host, 509> hosts_;
};

}  // namespace rdmapmd::roce
