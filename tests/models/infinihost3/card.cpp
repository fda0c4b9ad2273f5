#include "models/infinihost3/card.h"

#include "models/infinihost3/hca.h"

namespace rdmapmd::model::infinihost3 {
namespace {

constexpr size_t kEqArmAt = 0x80800, kEqConsumersAt = 0x81000;

Function::Identity identity_of(const Options& options) {
  return {0x15b3,   static_cast<uint16_t>(options.ex ? 0x6282 : 0x6274),
          0x0c0600, {1 << 20, 1 << kLogUarBytes},
          0x82000,  kVectors};
}

}  // namespace

Card::Card(Host& machine, const Options& options)
    : mellanox::Card(machine, identity_of(options)), options_(options) {}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  const bool arms = offset == kEqArmAt + 4,
             consumes = offset - kEqConsumersAt < size_t{8} << kLogEqs && offset % 8 == 0;
  if (bar != 0 || size != 4 || (!arms && !consumes))
    return mellanox::Card::write_register(bar, offset, size, value);
  ++doorbells;
  if (!is_alive()) return;
  const auto eq = [this](size_t number) -> Eq& {
    if (!hca_ || !hca_->eqs.contains(static_cast<uint32_t>(number)))
      throw Violation("there is no EQ {} to ring", number);
    return hca_->eqs.at(static_cast<uint32_t>(number));
  };
  const uint32_t word = be32toh(static_cast<uint32_t>(value));
  if (consumes) return eq((offset - kEqConsumersAt) / 8).consume(word);
  for (unsigned number = 0; number < 32; ++number)
    if ((word >> number & 1) != 0) eq(number).arm();
}

void Card::reset() {
  mellanox::Card::reset();
  uses_own_memory_ = false;
}

void Card::check_toggle(bool toggle) {
  if (toggle) throw Violation("this card's commands have no toggle bit");
}

// The last versions: 5.3.0 and 1.2.0. Addresses have bits above the BAR's size.
Block Card::firmware_facts() const {
  constexpr uint64_t kAbove = uint64_t{0xf} << 32;
  return mellanox::Card::firmware_facts()
      .set({2, 2}, options_.ex ? 5 : 1)
      .set({6, 2}, options_.ex ? 3 : 2)
      .set({0x30, 8}, kAbove | kErrorBufferAt)
      .set({0x40, 8}, kAbove | kEqArmAt)
      .set({0x48, 8}, kAbove | kEqConsumersAt);
}

// An MTU of 2048, one or four lanes, eight virtual lanes, and every static rate.
Block Card::capabilities() const {
  Block page = mellanox::Card::capabilities();
  page.set({0x15, 1}, 16).set({0x1f, 1}, kLogEqs).set({0x65, 1}, kLogPds);
  page.set({0x36, 1}, IBV_MTU_2048 << 4 | 3).set({0x37, 1}, 4 << 4 | ports_of(options_)).set({0x3c, 2}, 0xf);
  page.set({0x3b, 1}, kLogGids)
      .set({0x3f, 1}, kLogPkeys)
      .set({0x51, 1}, 30)
      .set({0x52, 2}, 1008)
      .set({0x55, 1}, 30);
  return page.set({0x80, 2}, kQpBytes)
      .set({0x84, 2}, kAuxBytes)
      .set({0x86, 2}, kAuxBytes)
      .set({0x8e, 2}, kScratchBytes);
}

std::unique_ptr<mellanox::Hca> Card::open(const PageList& memory, uint64_t context_bytes, Command& command) {
  return std::make_unique<Hca>(*this, options_, memory, context_bytes, command);
}

void Card::execute(Command& command) {
  constexpr uint8_t kHidden = 0x10;
  if (command.opcode == Opcode::MAP_FA)
    require(uses_own_memory_ == options_.ex, "the card's own memory is not enabled");
  if (command.opcode != Opcode::ENABLE_LAM && command.opcode != Opcode::SYS_DIS)
    return mellanox::Card::execute(command);
  require_phase(Phase::cold, Phase::cold);
  if (!options_.ex) throw Setback{Status::no_own_memory};
  uses_own_memory_ = command.opcode == Opcode::ENABLE_LAM;
  if (uses_own_memory_) command.answer(Block(256).set({8, 8}, (128 << 20) - 1).set({0x13, 1}, kHidden));
}

}  // namespace rdmapmd::model::infinihost3
