// The opcodes of the reliable connection service, and what each says about its packet.
#pragma once

#include <array>
#include <cstdint>

namespace rdmapmd::wire {

enum class Opcode : uint8_t {
  send_first,
  send_middle,
  send_last,
  send_last_immediate,
  send_only,
  send_only_immediate,
  write_first,
  write_middle,
  write_last,
  write_last_immediate,
  write_only,
  write_only_immediate,
  read_request,
  read_response_first,
  read_response_middle,
  read_response_last,
  read_response_only,
  acknowledge,
  atomic_acknowledge,
  compare_swap,
  fetch_add,
};

enum class Operation : uint8_t {
  other_service,  // UC, UD, XRC, congestion notification and so on
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  unsupported_request,
  read_response,
  acknowledge,
  atomic_acknowledge,
};

constexpr bool is_response(Operation operation) { return operation >= Operation::read_response; }

struct alignas(4) OpcodeTraits {
  Operation operation = Operation::other_service;
  uint8_t extension_size = 0;  // of the headers between the BTH and the payload
  bool first : 1 = true;
  bool last : 1 = true;
  bool immediate : 1 = false;  // the extension ends with it
};

inline constexpr auto kOpcodeTraits = [] {
  using enum Operation;
  constexpr unsigned kOpcodesPerService = 32;
  std::array<OpcodeTraits, 256> table{{
      {send, 0, true, false},
      {send, 0, false, false},
      {send, 0, false, true},
      {send, 4, false, true, true},
      {send, 0},
      {send, 4, true, true, true},
      {write, 16, true, false},
      {write, 0, false, false},
      {write, 0, false, true},
      {write, 4, false, true, true},
      {write, 16},
      {write, 20, true, true, true},
      {read, 16},
      {read_response, 4, true, false},
      {read_response, 0, false, false},
      {read_response, 4, false, true},
      {read_response, 4},
      {acknowledge, 4},
      {atomic_acknowledge, 12},
      {compare_swap, 28},
      {fetch_add, 28},
  }};
  for (unsigned code = static_cast<unsigned>(Opcode::fetch_add) + 1; code < kOpcodesPerService; ++code)
    table[code].operation = unsupported_request;
  return table;
}();

constexpr OpcodeTraits traits_of(Opcode opcode) { return kOpcodeTraits[static_cast<uint8_t>(opcode)]; }

// The opcode of one packet of a send or a write. Both have six, in the same order.
constexpr Opcode message_opcode(Operation operation, bool first, bool last, bool immediate) {
  const auto base = static_cast<int>(operation == Operation::send ? Opcode::send_first : Opcode::write_first);
  if (!last) return static_cast<Opcode>(base + (first ? 0 : 1));
  return static_cast<Opcode>(base + (first ? 4 : 2) + (immediate ? 1 : 0));
}

constexpr Opcode read_response_opcode(bool first, bool last) {
  if (first) return last ? Opcode::read_response_only : Opcode::read_response_first;
  return last ? Opcode::read_response_last : Opcode::read_response_middle;
}

}  // namespace rdmapmd::wire
