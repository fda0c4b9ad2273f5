// The firmware's commands.
#pragma once

#include "wire/address.h"

namespace rdmapmd::cxgb4 {

enum class Opcode : uint8_t {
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
};

// The physical function that has the offload engines.
inline constexpr uint16_t kFunction = 4;

struct Head {
  static constexpr uint8_t kRead = 0xc0, kWrite = 0xa0, kExecute = 0x90, kMake = kWrite | kExecute;
  static constexpr uint16_t kOwnFunction = kFunction << 8;
  static constexpr uint16_t kAllocate = 0x8000, kFree = 0x4000, kStart = 0x1000;

  Opcode opcode;
  uint8_t access;
  Be16 subject;
  Be16 action;
  uint8_t status;
  uint8_t sixteenths;
};

struct Words {
  Be32 first, second;
};

struct Capabilities {
  std::array<uint8_t, 18> others;
  Be16 tcp, rdma;
  std::array<uint8_t, 18> rest;
};

// By kind and number. The last of a range follows its first, except for the receive table.
enum class Parameter : uint32_t {
  ports = 0x0101'0000,
  connections = 0x0102'0000,
  version = 0x010b'0000,
  reads_per_qp = 0x0113'0000,
  reads_in_all = 0x0114'0000,
  write_immediate = 0x0121'0000,
  names_source_mac = 0x0127'0000,
  filter_mode = 0x012e'0100,
  first_server = 0x0207'0000,
  first_key = 0x020d'0000,
  last_receive = 0x0210'0000,
  first_page_list = 0x0211'0000,
  first_route = 0x0213'0000,
  first_queue = 0x0215'0000,
  first_cq = 0x0217'0000,
  first_srq = 0x0219'0000,
  first_receive = 0x021f'0000,
  wide_port_capabilities = 0x023a'0000,
};

// Where a ring lies, and how the card goes about it.
struct Placement {
  Be32 mode;
  Be16 bursts;
  Be16 size;
  Be64 address;
};

struct IngressCommand {
  Be16 absolute_number, number, free_list, second_free_list;
  Placement ring, buffers, second_buffers;
};

struct EgressCommand {
  Be32 replies_and_number, absolute_number;
  Placement ring;
};

struct EthernetEgressCommand {
  EgressCommand common;
  Be32 interface;
  std::array<Be32, 3> unused;
};

struct InterfaceCommand {
  Be16 number;
  wire::Mac mac;
  uint8_t port;
  std::array<uint8_t, 47> unused;
};

struct MacCommand {
  Be16 mode_and_index;
  wire::Mac mac;
};

struct PortCommand {
  static constexpr uint16_t kConfigure = 0x09, kDescribe = 0x0a;

  Be32 state;  // or the capabilities that are asked for
  Be32 mtu, in_use, possible, advertised, of_partner;
};

struct AddressCommand {
  wire::Address address;
  Be64 unused;
};

}  // namespace rdmapmd::cxgb4
