// The inputs and outputs of firmware commands. Offsets and widths are in bits, as Linux's mlx5_ifc.h gives
// them, and fields have the names that they have there.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>

#include "common/mellanox/descriptors.h"

namespace rdmapmd::mlx5 {

using namespace mellanox;

// TO_ERR_QP and TO_RST_QP are Linux's 2ERR_QP and 2RST_QP.
// clang-format off
#define RDMAPMD_MLX5_COMMANDS(X) \
  X(QUERY_HCA_CAP, 0x100) X(INIT_HCA, 0x102) X(TEARDOWN_HCA, 0x103) X(ENABLE_HCA, 0x104) X(DISABLE_HCA, 0x105) \
  X(QUERY_PAGES, 0x107) X(MANAGE_PAGES, 0x108) X(SET_HCA_CAP, 0x109) X(QUERY_ISSI, 0x10a) X(SET_ISSI, 0x10b) \
  X(CREATE_MKEY, 0x200) X(QUERY_MKEY, 0x201) X(DESTROY_MKEY, 0x202) X(CREATE_EQ, 0x301) X(DESTROY_EQ, 0x302) \
  X(CREATE_CQ, 0x400) X(DESTROY_CQ, 0x401) X(MODIFY_CQ, 0x403) X(CREATE_QP, 0x500) X(DESTROY_QP, 0x501) \
  X(RST2INIT_QP, 0x502) X(INIT2RTR_QP, 0x503) X(RTR2RTS_QP, 0x504) X(RTS2RTS_QP, 0x505) X(SQERR2RTS_QP, 0x506) \
  X(TO_ERR_QP, 0x507) X(TO_RST_QP, 0x50a) X(QUERY_QP, 0x50b) X(INIT2INIT_QP, 0x50e) X(CREATE_XRC_SRQ, 0x705) \
  X(DESTROY_XRC_SRQ, 0x706) X(QUERY_XRC_SRQ, 0x707) X(ARM_XRC_SRQ, 0x708) X(QUERY_VPORT_STATE, 0x750) \
  X(QUERY_NIC_VPORT_CONTEXT, 0x754) X(MODIFY_NIC_VPORT_CONTEXT, 0x755) X(SET_ROCE_ADDRESS, 0x761) \
  X(QUERY_VPORT_COUNTER, 0x770) X(ALLOC_Q_COUNTER, 0x771) X(DEALLOC_Q_COUNTER, 0x772) X(QUERY_Q_COUNTER, 0x773) \
  X(ALLOC_PD, 0x800) X(DEALLOC_PD, 0x801) X(ALLOC_UAR, 0x802) X(DEALLOC_UAR, 0x803) X(ACCESS_REG, 0x805) \
  X(ATTACH_TO_MCG, 0x806) X(DETACH_FROM_MCG, 0x807) X(ALLOC_XRCD, 0x80e) X(DEALLOC_XRCD, 0x80f) \
  X(ALLOC_TRANSPORT_DOMAIN, 0x816) X(DEALLOC_TRANSPORT_DOMAIN, 0x817) X(SET_L2_TABLE_ENTRY, 0x829) \
  X(DELETE_L2_TABLE_ENTRY, 0x82b) X(CREATE_TIR, 0x900) X(DESTROY_TIR, 0x902) X(CREATE_SQ, 0x904) \
  X(MODIFY_SQ, 0x905) X(DESTROY_SQ, 0x906) X(CREATE_RQ, 0x908) X(MODIFY_RQ, 0x909) X(DESTROY_RQ, 0x90a) \
  X(CREATE_RMP, 0x90c) X(MODIFY_RMP, 0x90d) X(DESTROY_RMP, 0x90e) X(QUERY_RMP, 0x90f) X(CREATE_TIS, 0x912) \
  X(DESTROY_TIS, 0x914) X(SET_FLOW_TABLE_ROOT, 0x92f) X(CREATE_FLOW_TABLE, 0x930) X(DESTROY_FLOW_TABLE, 0x931) \
  X(CREATE_FLOW_GROUP, 0x933) X(DESTROY_FLOW_GROUP, 0x934) X(SET_FLOW_TABLE_ENTRY, 0x936) \
  X(DELETE_FLOW_TABLE_ENTRY, 0x938)
// clang-format on

enum class Op : uint16_t {
#define RDMAPMD_ENUMERATOR(name, code) name = (code),
  RDMAPMD_MLX5_COMMANDS(RDMAPMD_ENUMERATOR)
#undef RDMAPMD_ENUMERATOR
};

// A field lies within one big-endian word of 32 bits, or is two whole words.
struct Field {
  uint32_t offset, width;
};

// Locates a context's field in a mailbox where that context starts at the bit `start`.
constexpr Field operator+(uint32_t start, Field field) { return {start + field.offset, field.width}; }

// Most commands have the number of their object here, and so do the outputs of those that create one.
inline constexpr Field kObjectNumber{0x48, 24};

// The input or the output of a command, of `kSize` bytes.
template <size_t kSize = 16>
struct Mailbox {
  struct Setting {
    Field field;
    uint64_t value;
  };

  Mailbox() = default;
  explicit Mailbox(Op opcode, uint32_t op_mod = 0) {
    set({0, 16}, static_cast<uint32_t>(opcode)).set({0x30, 16}, op_mod);
  }

  [[nodiscard]] uint32_t get(Field field) const {
    return view<Be32>(&bytes[word_of(field)]) >> shift_of(field) & mask_of(field);
  }
  [[nodiscard]] uint64_t get64(uint32_t offset) const { return view<Be64>(&bytes[offset / 8]); }

  Mailbox& set(Field field, uint64_t value) {
    if (field.width == 64) return view<Be64>(&bytes[word_of(field)]) = value, *this;
    auto& word = view<Be32>(&bytes[word_of(field)]);
    word = (word & ~(mask_of(field) << shift_of(field))) | (static_cast<uint32_t>(value) & mask_of(field))
                                                               << shift_of(field);
    return *this;
  }
  // Sets fields of the context that starts at the bit `start`.
  Mailbox& set_in(uint32_t start, std::initializer_list<Setting> settings) {
    for (const auto& [field, value] : settings) set(start + field, value);
    return *this;
  }
  // Copies a MAC address, a GID or a whole context.
  Mailbox& copy(uint32_t offset, std::span<const uint8_t> from) {
    std::ranges::copy(from, &bytes[offset / 8]);
    return *this;
  }

  operator std::span<const uint8_t>() const { return bytes; }

  std::array<uint8_t, kSize> bytes{};

 private:
  static size_t word_of(Field field) { return size_t{field.offset} / 32 * 4; }
  static uint32_t shift_of(Field field) { return 32 - field.offset % 32 - field.width; }
  static uint32_t mask_of(Field field) { return UINT32_MAX >> (32 - field.width); }
};

// A command whose only argument is the number of an object.
inline Mailbox<> command_on(Op opcode, uint32_t number) { return Mailbox(opcode).set(kObjectNumber, number); }

}  // namespace rdmapmd::mlx5
