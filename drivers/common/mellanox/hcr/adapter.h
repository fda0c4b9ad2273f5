#pragma once

#include "common/mellanox/hcr/async_eq.h"
#include "common/mellanox/hcr/mcg.h"
#include "common/mellanox/hcr/qp.h"
#include "common/mellanox/settings.h"

namespace rdmapmd::mellanox {

struct HcrSettings : Settings {
  Result<> read_common(Devargs& devargs) {
    RDMAPMD_TRY(devargs.take_number("port", 1, 2, port));
    return Settings::read_common(devargs);
  }

  uint32_t port = 1;
};

// The adapter of mlx4 or mthca. The members are declared in the order of bring-up. The two drivers derive
// from it, and create the port and its services.
class HcrAdapter : public Adapter {
 public:
  AsyncEvents& async_events() final { return async_eq; }
  void check_health() noexcept final { hca.hcr.poll_catas(); }
  std::unique_ptr<Resource> alloc_pd() final;
  Made<rdmapmd::Mr> register_memory(const Registration& registration) final;
  Made<rdmapmd::Mw> alloc_window(rdmapmd::Pd& pd, ibv_mw_type type) final;
  std::unique_ptr<Resource> make_physical_key(uint32_t pd) final;
  std::unique_ptr<Resource> attach_multicast(const wire::Address& mgid, uint32_t qpn) final;
  std::unique_ptr<HwXrcDomain> make_xrc_domain() final;

  virtual std::unique_ptr<HcrQp> make_hw_qp(const HcrQp::Attr& attr) = 0;

  // Gives `attr` an index in the QP table, and a QPN. The bits above the index differ each time, so that a
  // late packet for a destroyed QP does not reach the next QP with that index.
  HcrQp::Attr with_qpn(HcrQp::Attr attr);
  // The UAR of the driver's own QPs and CQs.
  [[nodiscard]] uint32_t driver_uar() const { return static_cast<uint32_t>(driver_uar_.start()); }

 private:
  const std::unique_ptr<Hca> owned_hca_;
  CatasWatch catas_watch_;
  ResourceId driver_uar_;
  std::atomic<uint32_t> qp_generation_ = arc4random();

 public:
  Hca& hca;
  AsyncEq async_eq;

 private:
  PhysicalMpt driver_mpt_;

 public:
  McgTable mcg;

 protected:
  HcrAdapter(std::unique_ptr<Hca> running, const HcrSettings& settings);

  // Makes the port, and then its services.
  template <class Port, class Services, class... Args>
  void init_port(Args&&... port_args) {
    port = (owned_port_ = std::make_unique<Port>(std::forward<Args>(port_args)...)).get();
    services = (owned_services_ = std::make_unique<Services>(*this, static_cast<Port&>(*port))).get();
  }
  void init_ib_port(const HcrSettings& settings);

 private:
  std::unique_ptr<CardPort> owned_port_;
  std::unique_ptr<PortServices> owned_services_;
};

}  // namespace rdmapmd::mellanox
