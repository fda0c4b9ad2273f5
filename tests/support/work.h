// Short forms of work requests, completions and QP attributes, for tests.
#pragma once

#include <rdmapmd.h>

#include <ostream>
#include <vector>

namespace rdmapmd::test {

// A remote address and its R_Key.
struct Remote {
  uint64_t address = 0;
  uint32_t key = 0;
};

// A send WR that owns its SGE list. The default is a signaled SEND of zero bytes.
struct SendWr {
  uint64_t id = 0;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> sg_list;
  Remote remote;
  uint32_t imm_data = 0;  // or the R_Key to invalidate
  uint64_t compare_add = 0;
  uint64_t swap = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  // If a UD WR sets this address handle, `remote` holds the remote QPN and Q_Key.
  ibv_ah* ah = nullptr;
  decltype(ibv_send_wr::bind_mw) bind{};
  uint32_t srq = 0;  // the remote SRQN, for XRC
  struct {
    size_t length;
    uint8_t type, level;
  } flush{};

  // The result points at this object's SGE list.
  [[nodiscard]] ibv_send_wr to_wr() const;
};

// These post one WR, and return 0 or an errno.
int try_post(rdmapmd_qp* qp, const SendWr& request, unsigned flags = 0);
int try_post_recv(rdmapmd_qp* qp, uint64_t id, std::vector<ibv_sge> list = {});
int try_post_recv(rdmapmd_srq* srq, uint64_t id, std::vector<ibv_sge> list = {});

// These throw if the call fails.
void check(int status);
template <class T>
T* check(T* handle) {
  check(handle == nullptr ? -1 : 0);
  return handle;
}
void post(rdmapmd_qp* qp, const SendWr& request, unsigned flags = 0);
void post_recv(rdmapmd_qp* qp, uint64_t id, std::vector<ibv_sge> list = {});
void post_recv(rdmapmd_srq* srq, uint64_t id, std::vector<ibv_sge> list = {});
ibv_qp_attr attributes_of(rdmapmd_qp* qp);
ibv_srq_attr attributes_of(rdmapmd_srq* srq);
inline ibv_qp_state state_of(rdmapmd_qp* qp) { return attributes_of(qp).qp_state; }
uint32_t number_of(rdmapmd_srq* srq);
void move_to(rdmapmd_qp* qp, ibv_qp_state state);
// Sets the SRQ limit, which arms IBV_EVENT_SRQ_LIMIT_REACHED.
void arm(rdmapmd_srq* srq, uint32_t limit);

// Returns rte_errno if a call that creates an object returned null, and otherwise 0.
int errno_of(const void* handle);

// The two fields of a work completion that most tests compare: wr_id and status.
struct Outcome {
  uint64_t id;
  ibv_wc_status status = IBV_WC_SUCCESS;

  bool operator==(const Outcome&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Outcome& outcome);
using Outcomes = std::vector<Outcome>;

// An asynchronous event and the QP, CQ or SRQ that it is about. A port event has no element.
struct Event {
  ibv_event_type type;
  const void* element = nullptr;

  bool operator==(const Event&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Event& event);
using Events = std::vector<Event>;

// The QP attributes that both ends of a connection use. The default local ACK timeout is 0, which means
// infinite, so a slow machine causes no retransmissions.
struct QpParams {
  ibv_mtu mtu = IBV_MTU_1024;
  uint32_t psn = 0x100;
  uint8_t timeout = 0;
  uint8_t retry_cnt = 7;
  uint8_t rnr_retry = 7;
  uint8_t min_rnr_timer = 1;
  uint8_t max_rd_atomic = 4;
  unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  ibv_qp_type type = IBV_QPT_RC;
  uint8_t gid_index = 0;

  // Returns the attributes for all three transitions: RESET to INIT, INIT to RTR and RTR to RTS.
  [[nodiscard]] ibv_qp_attr attributes(const ibv_gid& peer, uint32_t dest_qpn) const;
};

// Returns the mask of the attributes that a QP requires to enter INIT, RTR or RTS.
int mask_for(ibv_qp_state state, ibv_qp_type type = IBV_QPT_RC);
// Moves a QP from its current state through INIT, RTR and RTS, and stops at `last`.
void bring_up(rdmapmd_qp* qp, ibv_qp_attr attributes, ibv_qp_state last = IBV_QPS_RTS,
              ibv_qp_type type = IBV_QPT_RC);
// Returns the GID of an IPv4 or IPv6 address.
ibv_gid gid_of(const std::string& address);
// Returns the LID that the tests' SM assigns to a port GID or an MGID. RoCE and iWARP ignore it.
inline uint16_t lid_of(const ibv_gid& gid) {
  return static_cast<uint16_t>((gid.raw[0] == 0xff ? 0xc0 : gid.raw[14]) << 8 | gid.raw[15]);
}

}  // namespace rdmapmd::test
