#pragma once

#include "common/mellanox/settings.h"
#include "mlx5/async_eq.h"
#include "mlx5/base/hw_cq.h"
#include "mlx5/base/hw_qp.h"
#include "mlx5/base/hw_srq.h"
#include "mlx5/base/mkey.h"

namespace rdmapmd::mlx5 {

class Mw;

// The devargs. doc/mlx5.md describes them.
struct Settings : mellanox::Settings {
  static Result<Settings> read(Devargs& devargs);

  RoceSettings ethernet;
};

// The shared state of a device. The members are declared in the order of bring-up.
class Adapter final : public mellanox::Adapter {
 public:
  // The driver uses at most this many QPs, CQs, SRQs and keys itself.
  static constexpr uint32_t kDriverObjects = 16;

  Adapter(std::unique_ptr<Hca> running, const Settings& settings);

  AsyncEvents& async_events() override { return async_eq; }
  void check_health() noexcept override { hca.health.poll(); }
  std::unique_ptr<Resource> alloc_pd() override;
  Made<rdmapmd::Mr> register_memory(const Registration& registration) override;
  Made<rdmapmd::Mw> alloc_window(rdmapmd::Pd& pd, ibv_mw_type type) override;
  std::unique_ptr<Resource> make_physical_key(uint32_t pd) override;
  [[nodiscard]] AddressVector address_vector(const ibv_ah_attr& address, uint32_t pd) const override;
  std::unique_ptr<Resource> attach_multicast(const wire::Address& mgid, uint32_t qpn) override;
  std::unique_ptr<HwXrcDomain> make_xrc_domain() override;

  // Adds the counter set to `attr`, and placeholders for whichever of a receive CQ, an SRQ and an XRC domain
  // the QP does not use.
  std::unique_ptr<HwQp> make_hw_qp(const Uar& uar, HwQp::Attr attr);

 private:
  // A QPC must name a CQ, an SRQ and an XRC domain even if the QP does not use them. These objects fill those
  // fields (struct mlx5_ib_resources).
  struct Placeholders {
    explicit Placeholders(Adapter& adapter);

    const HwCq cq;
    std::optional<Object> srq_domain, other_domain;  // for the QPs that have an SRQ, and for the rest
    std::optional<HwSrq> xrc_srq;
    const HwSrq srq;
  };

  const std::unique_ptr<Hca> owned_hca_;

 public:
  Hca& hca;
  const Uar driver_uar;
  AsyncEq async_eq;
  const Object counter_set;  // the Q counters of all the QPs

 private:
  const Object driver_pd_;
  const Mkey driver_key_;

 public:
  // An MW in the driver's PD, so no application's QP can change it. An invalid bind is posted as a UMR WQE on
  // this key, so that the HCA completes it with an error, in order with the other WRs.
  const Mkey unbindable_key;
  // All the MWs. The device's mutex guards the list.
  List<Mw> windows;
  Port roce_port;

 private:
  const Placeholders placeholders_;
  std::unique_ptr<PortServices> owned_services_;
};

}  // namespace rdmapmd::mlx5
