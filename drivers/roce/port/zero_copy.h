// Zero-copy transmission. The frame is a chain of three mbufs: the headers, the payload as an external buffer
// in the application's memory, and the ICRC.
#pragma once

#include <rte_mbuf.h>

#include "wire/packet.h"

namespace rdmapmd::roce {

bool suits_zero_copy(const wire::TxPacket& packet);
// Returns the chain, or null if the payload has no IOVA or the pool is empty.
rte_mbuf* attach_payload(const wire::TxPacket& packet, rte_mempool& pool, const wire::IcrcKernel& icrc);

}  // namespace rdmapmd::roce
