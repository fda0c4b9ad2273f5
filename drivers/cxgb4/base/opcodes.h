// The opcodes of the card's work requests and CPL messages. They keep the names that Linux gives them in
// t4fw_api.h and t4_msg.h, so that a search finds both drivers.
#pragma once

#include <cstdint>

namespace rdmapmd::cxgb4 {

// Everything in an egress queue is a work request (WR) to the firmware. RI is the RDMA interface.
enum WrOpcode : uint8_t {
  FW_ULPTX_WR = 0x04,
  FW_TP_WR = 0x05,  // carries a CPL message to the TCP offload engine
  FW_ETH_TX_PKT_WR = 0x08,
  FW_FLOWC_WR = 0x0a,
  FW_OFLD_TX_DATA_WR = 0x0b,
  FW_RI_RES_WR = 0x0c,
  FW_RI_INIT_WR = 0x0d,
  FW_RI_RDMA_WRITE_WR = 0x14,
  FW_RI_SEND_WR = 0x15,
  FW_RI_RDMA_READ_WR = 0x16,
  FW_RI_RECV_WR = 0x17,
  FW_RI_INV_LSTAG_WR = 0x1a,
};

// CPL is the protocol of messages between the host and the TCP offload engine.
enum CplOpcode : uint8_t {
  // To the card.
  CPL_PASS_OPEN_REQ = 0x01,
  CPL_PASS_ACCEPT_RPL = 0x02,
  CPL_ACT_OPEN_REQ = 0x03,
  CPL_SET_TCB_FIELD = 0x05,
  CPL_GET_TCB = 0x06,
  CPL_CLOSE_CON_REQ = 0x08,
  CPL_CLOSE_LISTSRV_REQ = 0x09,
  CPL_ABORT_REQ = 0x0a,
  CPL_ABORT_RPL = 0x0b,
  CPL_RX_DATA_ACK = 0x0d,
  CPL_L2T_WRITE_REQ = 0x12,
  CPL_TID_RELEASE = 0x1a,
  CPL_TX_PKT_XT = 0xee,

  // From the card.
  CPL_CLOSE_LISTSRV_RPL = 0x20,
  CPL_GET_TCB_RPL = 0x22,
  CPL_L2T_WRITE_RPL = 0x23,
  CPL_PASS_OPEN_RPL = 0x24,
  CPL_ACT_OPEN_RPL = 0x25,   // an active open has failed
  CPL_PEER_CLOSE = 0x26,     // the peer's FIN
  CPL_ABORT_REQ_RSS = 0x2b,  // the peer's RST, or a TCP timeout
  CPL_ABORT_RPL_RSS = 0x2d,
  CPL_CLOSE_CON_RPL = 0x32,
  CPL_RX_DATA = 0x39,  // TCP payload, before the connection is in RDMA mode
  CPL_SET_TCB_RPL = 0x3a,
  CPL_RX_PKT = 0x3b,  // an Ethernet frame that is not offloaded
  CPL_ACT_ESTABLISH = 0x40,
  CPL_PASS_ESTABLISH = 0x41,
  CPL_PASS_ACCEPT_REQ = 0x44,  // a SYN for a listening server
  CPL_RDMA_TERMINATE = 0xa2,
  CPL_FW6_MSG = 0xe0,
};

// The status in a CPL message.
enum CplError : uint8_t {
  CPL_ERR_TCAM_FULL = 3,
  CPL_ERR_CONN_RESET = 20,
  CPL_ERR_CONN_EXIST_SYNRECV = 21,
  CPL_ERR_CONN_EXIST = 22,
  CPL_ERR_ARP_MISS = 23,
  CPL_ERR_CONN_TIMEDOUT = 30,
  CPL_ERR_RTX_NEG_ADVICE = 35,
  CPL_ERR_KEEPALV_NEG_ADVICE = 37,
};

// The second byte of a CPL_FW6_MSG. The driver takes any other type as a sign that the link may have changed.
enum Fw6Type : uint8_t {
  FW6_TYPE_WR_RPL = 1,  // the reply to a WR that asked for one
  FW6_TYPE_CQE = 2,     // an asynchronous error of a QP, in the form of a CQE
};

}  // namespace rdmapmd::cxgb4
