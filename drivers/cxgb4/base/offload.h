#pragma once

#include "cm/address.h"
#include "cxgb4/base/control.h"

namespace rdmapmd::cxgb4 {

// The body of the FW_RI_INIT_WR that binds a QP to a connection and puts it in RDMA mode (Linux: struct
// fw_ri_init, rdma_init).
struct RiInit {
  static constexpr uint8_t kInitiator = 0x80, kRtrWrite = 0, kRtrRead = 1, kRtrDisabled = 0xf;
  static constexpr uint8_t kTxMarkers = 0x02, kCrc = 0x04, kIetf = 0x08;
  static constexpr uint32_t kSrq = 1U << 31;  // in `rq_eqid`, with the SRQ's ID

  uint8_t type;  // 0 for INIT, 1 for FINI and 2 for TERMINATE
  uint8_t initiator_and_p2p_type;
  Be16 unused;
  uint8_t mpa_attrs, qp_caps;
  Be16 nrqe;
  Be32 pd, qp, sq_eqid, rq_eqid, send_cq, receive_cq, ord, ird, snd_seq, rcv_seq;
  Be32 rqt_size, rqt_address;
  Be64 more_unused;
  std::array<uint8_t, 48> rtr_wqe;  // the initiator's ready-to-receive message
};
static_assert(sizeof(RiInit) == 112);

// Builds and posts the CPL messages and WRs for the TCP offload engine. The replies go to one IQ.
//
// A TID identifies a connection, and the card allocates it. The driver allocates STIDs, which identify
// listening servers, and ATIDs, which identify an active open until it has a TID.
class Offload {
 public:
  // The addresses and options with which a connection is opened or accepted.
  struct Path {
    cm::SocketAddress local, peer;
    uint32_t l2t_index = 0;
    uint8_t traffic_class = 0;
    uint16_t peer_mss = 0;  // 0 until it is known
  };

  // The sequence numbers and options that the TCP handshake settled.
  struct TcpState {
    uint32_t snd_seq, rcv_seq;
    uint16_t options;
  };

  Offload(const AdapterParams& params, const Port& port, Control& control, uint16_t iq)
      : params_(params), port_(port), control_(control), iq_(iq) {}

  // CPL_PASS_OPEN_REQ starts a listening server, and CPL_CLOSE_LISTSRV_REQ stops it.
  void pass_open(uint32_t stid, const cm::SocketAddress& address);
  void close_listener(uint32_t stid, bool v6);
  // CPL_ACT_OPEN_REQ sends a SYN, and CPL_PASS_ACCEPT_RPL answers one.
  void act_open(uint32_t atid, const Path& path);
  void pass_accept(uint32_t tid, const Path& path);
  // FW_FLOWC_WR tells the firmware of a connection. It must precede any other WR for it on the offload queue.
  void send_flowc(uint32_t tid, const Path& path, const TcpState& tcp);
  // FW_OFLD_TX_DATA_WR sends TCP payload, and CPL_RX_DATA_ACK reopens the receive window.
  void send(uint32_t tid, std::span<const uint8_t> bytes);
  void return_rx_credits(uint32_t tid, uint32_t bytes);
  // The three types of FW_RI_INIT_WR: INIT enters RDMA mode, FINI leaves it, and TERMINATE sends that message
  // to the peer. The replies to the first two have the TID as their cookie.
  void ri_init(uint32_t tid, const RiInit& init);
  void ri_fini(uint32_t tid);
  void terminate(uint32_t tid, std::array<uint8_t, 2> reason);
  // CPL_GET_TCB reads the connection's TCP control block (TCB).
  void get_tcb(uint32_t tid);
  // CPL_SET_TCB_FIELD steers the connection's messages to another IQ. The reply comes to this object's IQ,
  // and is the connection's last message there.
  void set_rss_queue(uint32_t tid, uint16_t iq);
  // CPL_CLOSE_CON_REQ sends a FIN, and CPL_ABORT_REQ an RST.
  void close(uint32_t tid);
  void abort(uint32_t tid);
  // CPL_ABORT_RPL acknowledges a CPL_ABORT_REQ_RSS.
  void send_abort_rpl(uint32_t tid);
  void release_tid(uint32_t tid);

 private:
  // The option words of an open or an accept (Linux: send_connect, accept_cr).
  [[nodiscard]] uint64_t opt0(const Path& path) const;
  [[nodiscard]] uint32_t opt2() const;
  [[nodiscard]] uint64_t filter_tuple(const Path& path) const;
  void post_ri_wr(uint32_t tid, const RiInit& init, uint8_t flags);

  const AdapterParams& params_;
  const Port& port_;
  Control& control_;
  uint32_t iq_;
};

// The port that an L2 table (L2T) entry names for a next hop. The channel plus 4 is the port's loopback.
uint16_t l2t_port(const Port& port, const wire::Address& address);
// CPL_L2T_WRITE_REQ (Linux: write_l2e). It waits for the reply, and throws Failure.
void write_l2t_entry(Control& control, const Port& port, uint32_t l2t_index, const wire::Address& address,
                     const wire::Mac& mac);

}  // namespace rdmapmd::cxgb4
