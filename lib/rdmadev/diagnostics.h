// The log types of QPs and connections, and the text that tells a user why something has failed.
#pragma once

#include <span>
#include <string>

#include "rdmadev/driver.h"
#include "rdmadev/log.h"

namespace rdmapmd {

inline const Log kQpLog("rdmapmd.qp");
inline const Log kCmLog("rdmapmd.cm");

// An IPv4-mapped GID is written as an IPv4 address.
std::string address_text(const ibv_gid& gid);
// As in "192.0.2.1 port 7471". It is empty if the address has no family.
std::string address_text(const sockaddr& address);

// These say why a post has refused a WR with `error`.
std::string why_refused(Qp& qp, const ibv_send_wr& wr, int error);
std::string why_refused(Qp& qp, const ibv_recv_wr& wr, int error);
std::string why_refused(Srq& srq, const ibv_recv_wr& wr, int error);

}  // namespace rdmapmd
