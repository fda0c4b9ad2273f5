// The interface between the verbs objects in this directory and a family of HCAs.
#pragma once

#include "common/card_port.h"
#include "common/event_router.h"
#include "common/mellanox/hw_cq.h"
#include "common/mellanox/hw_qp.h"
#include "common/port_services.h"
#include "pci/dma.h"

namespace rdmapmd::mellanox {

// An EQE of an unknown type counts as a fatal error of the QP that it names.
HwEvent event_of(EqeType type);

// The events of QPs, SRQs, CQs and the port, which every family reports.
inline constexpr uint64_t kAsyncEventMask = [] {
  using enum EqeType;
  uint64_t mask = 0;
  for (const EqeType type : {comm_est, sq_drained, cq_error, wq_catas_error, port_change, wq_inval_req_error,
                             wq_access_error, srq_catas_error, last_wqe, srq_limit})
    mask |= bit_of(type);
  return mask;
}();

// The asynchronous EQ must never overflow, so it has this many entries for each QP. They cover all the events
// of the QP's life, one event of an SRQ and one of a CQ.
inline constexpr uint64_t kAsyncEqesPerQp = 8;

// The EQ for asynchronous events. It also gets the completion events of the driver's own CQs.
class AsyncEvents : public EventRouter {
 public:
  // Makes the next event interrupt on vector 0, which is the lead poll group's.
  virtual void arm() = 0;

 protected:
  ~AsyncEvents() = default;
};

// A resource in the HCA, such as a PD, and its number. Destroying the object frees the resource.
struct Resource : NonMovable {
  virtual ~Resource() = default;

  uint32_t number = 0;
};

// The hardware side of an XRC domain.
struct HwXrcDomain : Resource {
  virtual std::unique_ptr<HwQp> make_target_qp() = 0;
};

// The destination of a UD send, in a family's format. It lacks the QPN, the Q_Key and the next hop.
using AddressVector = std::array<uint8_t, 48>;

// What the poll groups of one device share. A family's class derives from it, and brings the HCA up.
class Adapter : NonMovable {
 public:
  // What the verbs objects need to know of an HCA, besides the limits that the device reports.
  struct Limits {
    uint32_t qps, srqs;  // powers of two, which size the tables that find these by number
    uint32_t min_srq_stride;
    uint8_t log_max_msg;
    bool names_srq_wqes_by_offset;  // and not by index
  };

  virtual ~Adapter() = default;

  virtual AsyncEvents& async_events() = 0;
  // Fails the device if its firmware reports a fatal error. It reads registers, so it is slow.
  virtual void check_health() noexcept = 0;

  virtual std::unique_ptr<Resource> alloc_pd() = 0;
  virtual Made<rdmapmd::Mr> register_memory(const Registration& registration) = 0;
  virtual Made<rdmapmd::Mw> alloc_window(rdmapmd::Pd& pd, ibv_mw_type type) = 0;
  // Makes an lkey that gives local access to all memory that the HCA can reach, by DMA address.
  virtual std::unique_ptr<Resource> make_physical_key(uint32_t pd) = 0;
  [[nodiscard]] virtual AddressVector address_vector(const ibv_ah_attr& address, uint32_t pd) const = 0;
  virtual std::unique_ptr<Resource> attach_multicast(const wire::Address& mgid, uint32_t qpn) = 0;
  // It is called only if the device has IBV_DEVICE_XRC.
  virtual std::unique_ptr<HwXrcDomain> make_xrc_domain() = 0;

  pci::DmaSpace& dma;
  ErrorState& error_state;
  const Limits limits;
  // One for each poll group's slot. Slot i has MSI-X vector i, and the lead group has slot 0.
  std::deque<GroupEventQueue> event_queues;
  // How often a pool-fed SRQ could not be filled, because its mempool was empty.
  std::atomic<uint64_t> srq_pool_empty = 0;

  // The family's constructor sets the rest. `driver_lkey` reaches all memory by DMA address. It is in the
  // driver's PD, which no application has, so no peer can use it.
  uint32_t driver_pd = 0, driver_lkey = 0;
  CardPort* port = nullptr;
  PortServices* services = nullptr;

 protected:
  // `groups` is the devarg, and `eqs` the number of EQs that the driver can use.
  Adapter(pci::DmaSpace& space, ErrorState& state, const Limits& own_limits, uint32_t groups, uint32_t eqs);

  // Waits for the port to become active, for as long as the devarg `wait` says, and warns if it does not.
  void wait_for_port(uint32_t seconds);
};

}  // namespace rdmapmd::mellanox
