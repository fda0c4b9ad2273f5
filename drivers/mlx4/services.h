#pragma once

#include "common/neighbours.h"
#include "common/service_table.h"
#include "mlx4/base/steering.h"
#include "mlx4/raw_qp.h"

namespace rdmapmd::mlx4 {

// What a kernel would do for the port: ARP, neighbour discovery, and carrying the letters of connection
// management. Any thread may use it.
class Services : Pinned {
 public:
  Services(Hca& hca, const Port& port, const PrivateDomain& domain, EventRouter& events, Steering& steering,
           std::deque<Inbox>& inboxes);

  // The next hop towards an address that has a path. A new search is given a moment, if `patient`.
  NeighbourRef neighbour_for(const wire::Address& gid, bool patient);
  void send(const cm::Mad& mad, const wire::Address& gid, const wire::Mac& next_hop);

  [[nodiscard]] uint32_t uar() const { return static_cast<uint32_t>(uar_.start()); }

  // The rest is the lead group's.
  void serve(Time now) {
    if (ethernet_.has_arrivals() || qp1_.has_arrivals() || deadline() <= now) [[unlikely]]
      work();
  }
  void arm();
  [[nodiscard]] Time deadline() const { return neighbours_.deadline(); }

  ServiceTable table;

 private:
  void work();
  void on_frame(std::span<const uint8_t> frame);
  void on_datagram(std::span<const uint8_t> datagram);
  void send_frame(const wire::Discovery::Frame& frame);

  [[nodiscard]] std::vector<uint8_t> headers_to(const wire::Address& gid, const wire::Mac& next_hop);

  const Port& port_;
  std::deque<Inbox>& inboxes_;
  const wire::Station self_;
  const Clock clock_ = Clock::of_eal();
  std::mutex mutex_;
  Number uar_;
  RawQp::Home home_;
  RawQp ethernet_, qp1_;
  std::optional<RawQp> v2_sender_;
  std::deque<Steering::Member> steered_;
  Neighbours neighbours_;
  uint32_t psn_ = 0;
};

}  // namespace rdmapmd::mlx4
