#pragma once

#include <map>

#include "roce/shm/router.h"
#include "roce/udp/receiver.h"
#include "roce/udp/transmitter.h"

namespace rdmapmd::roce {

// Addressing on the udp device. The device's own addresses lead to shared memory, and the kernel routes to
// all others.
class UdpRouter final : public Router {
 public:
  // Each multicast socket is added to `epoll`, with a pointer to it as the event's data.
  UdpRouter(const UdpSettings& settings, ShmRouter& local, UdpTransmitter& transmitter, Diagnosis& diagnosis,
            const FileDescriptor& epoll)
      : settings_(settings), local_(local), transmitter_(transmitter), diagnosis_(diagnosis), epoll_(epoll) {}

  [[nodiscard]] bool has_multicast() const { return !multicast_.empty(); }

  void resolve(Path& path, const wire::Address& peer, uint32_t peer_qp, Time now) override;
  void connect(Path& path, const transport::Destination& peer) override;
  RouteLookup route_to(const transport::Destination& destination, uint32_t qp, uint32_t index,
                       Time now) override;
  transport::BackPressure* back_pressure_to(const wire::Route& route, uint32_t srq, Time now) override;
  transport::DirectPath& direct_path(const wire::Route& route) override { return local_.direct_path(route); }
  PeerState state_of_peer(const wire::Route& route, uint32_t srq) override;
  transport::Cause on_retries_exceeded(const wire::Route& route, uint32_t payload_size) override;
  Result<> join_multicast(const wire::Address& address) override;
  void leave_multicast(const wire::Address& address) override { multicast_.erase(address); }
  uint32_t gsi_qp_for(const wire::Address& gid, cm::Recipient recipient) override;
  bool is_paused(const wire::Address& gid, const cm::Recipient& recipient, uint64_t& mark) override;

 private:
  static bool is_remote(const wire::Route& route) {
    return static_cast<const Route&>(route).egress == Egress::socket;
  }
  [[nodiscard]] Route socket_route(transport::Destination destination) const;

  const UdpSettings& settings_;
  ShmRouter& local_;
  UdpTransmitter& transmitter_;
  Diagnosis& diagnosis_;
  const FileDescriptor& epoll_;
  std::array<Route, transport::Batch::kCapacity> datagram_routes_;
  std::map<wire::Address, RxSocket> multicast_;
};

}  // namespace rdmapmd::roce
