// The firmware's mailbox commands. Linux has them in t4fw_api.h, as FW_HELLO_CMD, struct fw_iq_cmd and so on.
#pragma once

#include "wire/address.h"

namespace rdmapmd::cxgb4 {

enum class CmdOpcode : uint8_t {
  LDST = 0x01,
  RESET = 0x03,
  HELLO = 0x04,
  BYE = 0x05,
  INITIALIZE = 0x06,
  CAPS_CONFIG = 0x07,
  PARAMS = 0x08,
  IQ = 0x10,
  EQ_ETH = 0x12,
  EQ_CTRL = 0x13,
  VI = 0x14,
  VI_MAC = 0x15,
  VI_RXMODE = 0x16,
  VI_ENABLE = 0x17,
  PORT = 0x1b,
  EQ_OFLD = 0x21,
  RSS_VI_CONFIG = 0x23,
  CLIP = 0x28,
  HMA = 0x3f,
  DEBUG = 0x81,  // only as a reply
};

// The physical function (PF) that has the offload engines. Its mailbox has the same number.
inline constexpr uint16_t kPf = 4;

// The first 8 bytes of a command, and of its reply.
struct CmdHeader {
  // Values of `flags`. Each includes the REQUEST bit.
  static constexpr uint8_t kRead = 0xc0, kWrite = 0xa0, kExec = 0x90, kWriteExec = kWrite | kExec;
  static constexpr uint16_t kOwnPf = kPf << 8;
  // Values of `action`, for a queue, a VI or a CLIP entry.
  static constexpr uint16_t kAlloc = 0x8000, kFree = 0x4000, kStart = 0x1000;

  CmdOpcode opcode;
  uint8_t flags;
  Be16 target;  // a PF and VF, a VIID or a port, depending on the command
  Be16 action;
  uint8_t retval;
  uint8_t len16;  // the command's length in units of 16 bytes
};

// The body of a short command, or a name and its value in a list.
struct Words {
  Be32 first, second;
};

struct CapsConfigCmd {
  std::array<uint8_t, 18> others;
  Be16 ofldcaps, rdmacaps;
  std::array<uint8_t, 18> rest;
};

// What FW_PARAMS_CMD can name: FW_PARAMS_PARAM_DEV_* (0x01) and FW_PARAMS_PARAM_PFVF_* (0x02). Each _END
// parameter directly follows its _START, except for the RQT's.
enum class FwParam : uint32_t {
  portvec = 0x0101'0000,
  ntid = 0x0102'0000,
  fwrev = 0x010b'0000,
  max_ordird_qp = 0x0113'0000,
  max_ird_adapter = 0x0114'0000,
  hma_size = 0x0120'0000,
  rdma_write_with_imm = 0x0121'0000,
  opaque_viid_smt_extn = 0x0127'0000,
  hashfilter_with_ofld = 0x0128'0000,
  filter_mode = 0x012e'0100,
  server_start = 0x0207'0000,
  stag_start = 0x020d'0000,
  rq_end = 0x0210'0000,
  pbl_start = 0x0211'0000,
  l2t_start = 0x0213'0000,
  sqrq_start = 0x0215'0000,
  cq_start = 0x0217'0000,
  srq_start = 0x0219'0000,
  rq_start = 0x021f'0000,
  port_caps32 = 0x023a'0000,
};

// The body of FW_HMA_CMD: up to five pieces of the host memory that a card without DRAM uses instead.
struct HmaCmd {
  Be32 mode, count_and_mebibytes, piece_pages, unused;
  std::array<Be64, 5> pieces;
};

// The 16 bytes that describe a ring in every command or WR that creates a queue.
struct RingConfig {
  Be32 mode;     // among other things, where the queue's interrupts or completions go
  Be16 options;  // fetch burst sizes for an egress ring, and the entry size for an ingress ring
  Be16 size;     // in entries, with the status page
  Be64 address;
};

// An ingress queue (IQ), with up to two free lists (FL) of buffers.
struct IqCmd {
  Be16 physiqid, iqid, fl0id, fl1id;
  RingConfig iq, fl0, fl1;
};

// A control or offload egress queue (EQ).
struct EqCmd {
  Be32 cmpliqid_and_eqid, physeqid;
  RingConfig ring;
};

struct EqEthCmd {
  EqCmd common;
  Be32 flags_and_viid;
  std::array<Be32, 3> unused;
};

// A virtual interface (VI) on a port.
struct ViCmd {
  Be16 viid;
  wire::Mac mac;
  uint8_t port;
  std::array<uint8_t, 47> unused;
};

struct ViMacCmd {
  Be16 mode_and_index;
  wire::Mac mac;
};

struct PortCmd {
  static constexpr uint16_t kL1Cfg32 = 0x09, kGetPortInfo32 = 0x0a;

  Be32 state;  // for kL1Cfg32, the requested capabilities
  // Capability masks after the MTU: of the link as it is, of the port, as advertised, and of the link
  // partner.
  Be32 mtu, linkattr, pcaps, acaps, lpacaps;
};

// An entry of the CLIP table, which holds the local IPv6 addresses.
struct ClipCmd {
  wire::Address address;
  Be64 unused;
};

}  // namespace rdmapmd::cxgb4
