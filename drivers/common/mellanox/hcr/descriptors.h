// The address vector, the EQE and the ownership rule that mlx4 and mthca share.
#pragma once

#include "common/mellanox/hcr/contexts.h"

namespace rdmapmd::mellanox {

// This bit is set in the QPN of XRC target QPs only.
inline constexpr uint32_t kXrcTargetBit = 1 << 23;

// The owner bit is the top bit of the last byte of a CQE or an EQE. On ConnectX its meaning flips each time
// the queue wraps, so `wrap_bit` is the number of entries. On InfiniHost `wrap_bit` is 0, and software must
// set the bit again in each entry that it has read, with return_to_hw().
inline constexpr uint8_t kOwnerBit = 0x80;
inline bool is_sw_owned(const uint8_t& owner_byte, uint32_t index, uint32_t wrap_bit) {
  if ((static_cast<const volatile uint8_t&>(owner_byte) >= kOwnerBit) != ((index & wrap_bit) != 0))
    return false;
  pci::observe_from_device();
  return true;
}

inline void return_to_hw(uint8_t& owner_byte) {
  pci::observe_from_device();
  static_cast<volatile uint8_t&>(owner_byte) = kOwnerBit;
}

// The destination of a UD send: the address vector, the QPN and the Q_Key.
struct DatagramSegment {
  static constexpr uint32_t kVlanPresent = 1 << 29;
  static constexpr uint8_t kGrh = 0x80;

  Be32 port_pd;
  uint8_t reserved0, g_slid;  // kGrh, and the source path bits
  Be16 lid;
  uint8_t reserved1, gid_index, rate, hop_limit;
  Be32 sl_tclass_flowlabel;
  wire::Address gid;
  Be32 dest_qpn, qkey;
  Be16 vlan;  // this and `mac` are for RoCE
  wire::Mac mac;
};
static_assert(sizeof(DatagramSegment) == 48);

struct Eqe {
  uint8_t reserved0;
  EqeType type;
  uint8_t reserved1, subtype;
  Be32 number;  // the QPN, SRQN or CQN, or the port
  Reserved<4> reserved2;
  Be32 changes;  // of a port's PortInfo
  Reserved<15> reserved3;
  uint8_t owner;
};
static_assert(sizeof(Eqe) == 32);

}  // namespace rdmapmd::mellanox
