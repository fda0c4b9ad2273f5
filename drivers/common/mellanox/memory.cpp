#include "common/mellanox/memory.h"

namespace rdmapmd::mellanox {

Made<rdmapmd::Ah> Pd::create_address_handle(const ibv_ah_attr& attributes) {
  RDMAPMD_TRY(adapter_.port->check(attributes));
  return std::make_unique<Ah>(
      *this, adapter_.address_vector(attributes, number_of(this)),
      adapter_.services->neighbour_for(wire::Address::of(attributes.grh.dgid), false));
}

}  // namespace rdmapmd::mellanox
