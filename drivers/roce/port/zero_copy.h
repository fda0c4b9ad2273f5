// Frames whose payload stays in the application's memory: three mbufs, for the headers, it, and the ICRC.
#pragma once

#include <rte_mbuf.h>

#include "wire/packet.h"

namespace rdmapmd::roce {

bool suits_zero_copy(const wire::TxPacket& packet);
// Null unless the port can reach the payload, and the pool has mbufs.
rte_mbuf* attach_payload(const wire::TxPacket& packet, rte_mempool& pool, const wire::IcrcKernel& icrc);

}  // namespace rdmapmd::roce
