// The framing of RoCE v1 and v2.
#pragma once

#include "models/mellanox/port.h"

namespace rdmapmd::model::mellanox {

// Parses a frame and strips its VLAN tag. Does not check the ICRC.
RxFrame parse_frame(Bytes tagged);
bool has_valid_icrc(const RxFrame& rx);
// Fills in the ICRC of a RoCE frame.
void fill_icrc(Bytes& frame);
void insert_vlan_tag(Bytes& frame, uint16_t tag);
// `mac` and `source` are the sender's addresses.
Bytes build_roce_frame(const wire::Mac& mac, const wire::Address& source, const Path& path,
                       const wire::TxPacket& packet);

inline bool is_multicast(const wire::Mac& mac) { return (mac[0] & 1) != 0; }

}  // namespace rdmapmd::model::mellanox
