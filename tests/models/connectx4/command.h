// A firmware command: its opcode, its input and its output.
#pragma once

#include <memory>

#include "models/mellanox/limits.h"

namespace rdmapmd::model::connectx4 {

using mellanox::CommandError;
using mellanox::ExpectedFailure;
using mellanox::require;
using mellanox::Status;

// A field as Linux's mlx5_ifc.h places it: by its offset in bits from the start of its structure.
constexpr Field bits(size_t offset, unsigned width) {
  if (width == 64) return {offset / 8, 8};
  return {offset / 32 * 4, 4, static_cast<unsigned>(32 - offset % 32 - width), width};
}

// clang-format off
#define RDMAPMD_CONNECTX4_MODEL_COMMANDS(X) \
  X(QUERY_HCA_CAP, 0x100) X(QUERY_ADAPTER, 0x101) X(INIT_HCA, 0x102) X(TEARDOWN_HCA, 0x103) \
  X(ENABLE_HCA, 0x104) X(DISABLE_HCA, 0x105) X(QUERY_PAGES, 0x107) X(MANAGE_PAGES, 0x108) \
  X(SET_HCA_CAP, 0x109) X(QUERY_ISSI, 0x10a) X(SET_ISSI, 0x10b) X(CREATE_MKEY, 0x200) X(DESTROY_MKEY, 0x202) \
  X(QUERY_MKEY, 0x201) \
  X(QUERY_SPECIAL_CONTEXTS, 0x203) X(CREATE_EQ, 0x301) X(DESTROY_EQ, 0x302) X(CREATE_CQ, 0x400) \
  X(DESTROY_CQ, 0x401) X(MODIFY_CQ, 0x403) X(CREATE_QP, 0x500) X(DESTROY_QP, 0x501) X(RST2INIT_QP, 0x502) \
  X(INIT2RTR_QP, 0x503) X(RTR2RTS_QP, 0x504) X(RTS2RTS_QP, 0x505) X(SQERR2RTS_QP, 0x506) X(TO_ERR_QP, 0x507) \
  X(TO_RST_QP, 0x50a) X(QUERY_QP, 0x50b) X(INIT2INIT_QP, 0x50e) X(CREATE_XRC_SRQ, 0x705) \
  X(DESTROY_XRC_SRQ, 0x706) X(QUERY_XRC_SRQ, 0x707) X(ARM_XRC_SRQ, 0x708) X(QUERY_VPORT_STATE, 0x750) \
  X(QUERY_NIC_VPORT_CONTEXT, 0x754) X(MODIFY_NIC_VPORT_CONTEXT, 0x755) X(SET_ROCE_ADDRESS, 0x761) \
  X(QUERY_HCA_VPORT_PKEY, 0x765) X(QUERY_VPORT_COUNTER, 0x770) X(ALLOC_Q_COUNTER, 0x771) \
  X(DEALLOC_Q_COUNTER, 0x772) X(QUERY_Q_COUNTER, 0x773) X(ALLOC_PD, 0x800) X(DEALLOC_PD, 0x801) \
  X(ALLOC_UAR, 0x802) X(DEALLOC_UAR, 0x803) X(ACCESS_REG, 0x805) X(ATTACH_TO_MCG, 0x806) \
  X(DETACH_FROM_MCG, 0x807) X(NOP, 0x80d) X(ALLOC_XRCD, 0x80e) X(DEALLOC_XRCD, 0x80f) \
  X(ALLOC_TRANSPORT_DOMAIN, 0x816) X(DEALLOC_TRANSPORT_DOMAIN, 0x817) X(SET_L2_TABLE_ENTRY, 0x829) \
  X(DELETE_L2_TABLE_ENTRY, 0x82b) X(CREATE_TIR, 0x900) X(MODIFY_TIR, 0x901) X(DESTROY_TIR, 0x902) \
  X(CREATE_SQ, 0x904) X(MODIFY_SQ, 0x905) X(DESTROY_SQ, 0x906) X(CREATE_RQ, 0x908) X(MODIFY_RQ, 0x909) \
  X(DESTROY_RQ, 0x90a) X(CREATE_RMP, 0x90c) X(MODIFY_RMP, 0x90d) X(DESTROY_RMP, 0x90e) X(QUERY_RMP, 0x90f) \
  X(CREATE_TIS, 0x912) X(DESTROY_TIS, 0x914) X(CREATE_RQT, 0x916) X(MODIFY_RQT, 0x917) X(DESTROY_RQT, 0x918) \
  X(SET_FLOW_TABLE_ROOT, 0x92f) X(CREATE_FLOW_TABLE, 0x930) X(DESTROY_FLOW_TABLE, 0x931) \
  X(CREATE_FLOW_GROUP, 0x933) X(DESTROY_FLOW_GROUP, 0x934) X(SET_FLOW_TABLE_ENTRY, 0x936) \
  X(DELETE_FLOW_TABLE_ENTRY, 0x938) X(MODIFY_FLOW_TABLE, 0x93c)
// clang-format on

enum class Opcode : uint16_t {
#define RDMAPMD_ENUMERATOR(name, code) name = (code),
  RDMAPMD_CONNECTX4_MODEL_COMMANDS(RDMAPMD_ENUMERATOR)
};

// A command's input, or a structure within it. It notes which bits the model reads. Any other bit that is set
// is reserved, is the card's to write, or selects something that the model lacks.
class Input {
 public:
  explicit Input(const Block& whole) : shared_(std::make_shared<Shared>(whole, whole)) {}

  // The structure that starts `offset` bytes into this one.
  [[nodiscard]] Input at(size_t offset) const {
    Input inner = *this;
    inner.base_ += offset;
    return inner;
  }
  [[nodiscard]] size_t size() const { return whole().bytes.size() - std::min(base_, whole().bytes.size()); }
  void require_size(size_t least) const {
    if (size() < least)
      throw CommandError(Status::bad_input_length, "the input ends before {:#x}", base_ + least);
  }

  [[nodiscard]] uint64_t wide(Field field) const {
    accept({field});
    return whole().wide(field.after(base_));
  }
  uint32_t operator[](Field field) const { return static_cast<uint32_t>(wide(field)); }
  [[nodiscard]] bool has(Field field) const { return wide(field) != 0; }
  [[nodiscard]] Block block(size_t offset, size_t size) const {
    accept(offset, size);
    Block copy(size);
    std::ranges::copy(whole().slice(base_ + offset, size), copy.bytes.begin());
    return copy;
  }
  template <class Value>
  [[nodiscard]] Value raw(size_t offset) const {
    return block(offset, sizeof(Value)).raw<Value>(0);
  }

  // These allow fields that change nothing in a model, such as those for tuning.
  void accept(std::initializer_list<Field> fields) const {
    for (const Field& field : fields) {
      require_size(field.offset + field.size);
      shared_->unread.set(field.after(base_), 0);
    }
  }
  void accept(size_t offset, size_t size) const {
    require_size(offset + size);
    std::fill_n(shared_->unread.bytes.data() + base_ + offset, size, 0);
  }

  [[nodiscard]] const Block& whole() const { return shared_->whole; }
  void require_all_read() const { mellanox::require_only(shared_->unread, "the input", {}); }

 private:
  struct Shared {
    Block whole, unread;
  };

  std::shared_ptr<Shared> shared_;
  size_t base_ = 0;
};

struct Command {
  // Where most commands name their object, and where most that make one return its number.
  static constexpr Field kNumber = bits(0x48, 24);

  [[nodiscard]] Opcode opcode() const { return static_cast<Opcode>(in[bits(0, 16)]); }
  [[nodiscard]] uint32_t op_mod() const { return in[bits(0x30, 16)]; }
  [[nodiscard]] uint32_t number() const { return in[kNumber]; }
  [[nodiscard]] std::string name() const {
    switch (opcode()) {
#define RDMAPMD_OPCODE_NAME(name, code) \
  case Opcode::name: return #name;
      RDMAPMD_CONNECTX4_MODEL_COMMANDS(RDMAPMD_OPCODE_NAME)
    }
    return fmt::format("command {:#x}", static_cast<int>(opcode()));
  }

  void reply(uint32_t made) { out.set(kNumber, made); }
  void reply(size_t offset, const Block& block) {
    if (offset + block.bytes.size() > out.bytes.size())
      throw CommandError(Status::bad_output_length, "the output has only {} bytes", out.bytes.size());
    std::ranges::copy(block.bytes, out.bytes.data() + offset);
  }

  Input in;
  Block out;
  // For the trace: a word for the kind of object that the command concerns.
  std::string subject{};
};

}  // namespace rdmapmd::model::connectx4
