// MRs and MWs. The HCA binds a window without checking the MR, and does not track which windows are bound to
// an MR. So the driver checks each bind, and refuses to change or deregister an MR that has a bound window.
#pragma once

#include "mlx5/adapter.h"

namespace rdmapmd::mlx5 {

class Mr final : public rdmapmd::Mr {
 public:
  Mr(Adapter& adapter, const Registration& first);

  // Only a UMR WQE could change an existing mkey, so this creates a new one. The lkey and rkey change.
  Result<> change(const Registration& next) override;
  Result<> revoke() override;

  // Whether a bind to the MR has ever been posted.
  mutable std::atomic<bool> has_had_windows = false;

 private:
  // The memory's DMA mapping and its key. An MR of length 0 has no mapping, and its key is that of a window
  // which can never be bound.
  struct Pages {
    Pages(Adapter& adapter, const Registration& registration);

    std::optional<pci::DmaSpace::Mapping> mapping;
    std::optional<Mkey> key;
  };

  [[nodiscard]] Result<> require_no_windows() const;

  Adapter& adapter_;
  std::unique_ptr<Pages> pages_;
};

class Mw final : public rdmapmd::Mw, public ListNode<Mw> {
 public:
  Mw(Adapter& adapter, rdmapmd::Pd& owner, ibv_mw_type kind);

  // Checks an IBV_WR_BIND_MW that is being posted on a QP of `qp_pd`, and notes the window's new region.
  // Returns false if the bind must fail.
  static bool check_bind(const ibv_send_wr& wr, const rdmapmd_pd* qp_pd);

  [[nodiscard]] bool is_bound_to(const Mr& region);

 private:
  const rdmapmd_pd* const pd_;
  const Mkey key_;
  std::atomic<const Mr*> last_posted_region_ = nullptr;
  std::atomic<bool> posted_since_query_ = false;
  std::optional<uint32_t> queried_lkey_;
};

}  // namespace rdmapmd::mlx5
