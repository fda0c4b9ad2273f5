#pragma once

#include "mlx5/base/hca.h"

namespace rdmapmd::mlx5 {

// A memory key (mkey), which is an MR or an MW. The key's high 24 bits are an index that the firmware
// chooses, and its low byte is random.
class Mkey final : public Resource {
 public:
  // A region whose pages come with CREATE_MKEY (Linux's reg_create), so that it needs no UMR WQE.
  struct Region {
    uint32_t pd;
    unsigned access;  // a set of ibv_access_flags
    uint64_t iova, length;
    uint64_t dma_address;
    unsigned page_shift;
  };
  // A key for local access by DMA address, to all memory (mlx5_ib_get_dma_mr).
  struct Physical {
    uint32_t pd;
  };
  // An MW, which is in the free state until a UMR WQE binds it to an MR (mlx5_ib_alloc_mw).
  struct Window {
    uint32_t pd;
    ibv_mw_type type;
  };

  Mkey(Hca& hca, const Region& region);
  Mkey(Hca& hca, const Physical& physical) : Mkey(hca, input_for(physical), {}) {}
  Mkey(Hca& hca, const Window& window) : Mkey(hca, input_for(window), {}) {}

  // Issues QUERY_MKEY for an MW, and returns the lkey of the MR that it is bound to, if any.
  [[nodiscard]] std::optional<uint32_t> query_bound_lkey() const;

 private:
  using Input = Mailbox<0x110>;

  Mkey(Hca& hca, const Region& region, const std::vector<Be64>& pages);
  Mkey(Hca& hca, const Input& input, AddressList pages);
  static Input input_for(uint32_t pd, uint32_t mode);
  static Input input_for(const Region& region, size_t pages);
  static Input input_for(const Physical& physical);
  static Input input_for(const Window& window);

  Hca& hca_;
  const Object object_;
};

}  // namespace rdmapmd::mlx5
