#include "models/connectx3/card.h"

#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr size_t kOwnerAt = 0x8069c, kSemaphoreAt = 0xf03fc;

Function::Identity identity_of(const Options& options) {
  return {0x15b3,
          static_cast<uint16_t>(options.pro ? 0x1007 : 0x1003),
          options.infiniband ? 0x028000U : 0x020000U,
          {1 << 20, 2 << kLogUarBytes},
          0x7c000,
          kVectors};
}

}  // namespace

Card::Card(Host& machine, const Options& options)
    : mellanox::Card(machine, identity_of(options)), options_(options) {}

uint32_t Card::read_register(unsigned bar, size_t offset) {
  if (bar != 0 || (offset != kOwnerAt && offset != kSemaphoreAt))
    return mellanox::Card::read_register(bar, offset);
  return std::exchange(offset == kOwnerAt ? owned_ : reset_taken_, true) ? 1 : 0;
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  if (bar == 0 && offset == kResetAt && !reset_taken_) throw Violation("a reset needs the semaphore");
  if (bar == 0 && size == 4 && offset == kOwnerAt && value == 0)
    owned_ = false;
  else
    mellanox::Card::write_register(bar, offset, size, value);
}

void Card::reset() {
  mellanox::Card::reset();
  reset_taken_ = toggle_ = false;
}

void Card::check_toggle(bool toggle) {
  if (std::exchange(toggle_, toggle) == toggle) throw Violation("the toggle bit has not changed");
}

// Version 2.42.5000, with revision 3 of the command interface.
Block Card::firmware_facts() const {
  return mellanox::Card::firmware_facts().set({2, 2}, 2).set({4, 2}, 5000).set({6, 2}, 42).set({0xa, 2}, 3);
}

Block Card::capabilities() const {
  constexpr unsigned kReservedDomains = 2;
  Block page = mellanox::Card::capabilities();
  // XRC, windows, RoCE, steering, counters and wide entries.
  for (const unsigned bit : {3U, 16U, 30U, 41U, 42U, 48U, 61U, 62U}) page.set({0x40, 8, bit, 1}, 1);
  // Windows of type 2B, both kinds of invalidation, and on the Pro RoCE v2 and CONFIG_DEV.
  page.set({0x94, 4}, 1U << 1 | 1U << 6 | 1U << 7 | 1U << 9 | (options_.pro ? 1U << 19 | 1U << 29 : 0));
  page.set({0x15, 1}, 23)
      .set({0x1f, 1}, kLogEqs)
      .set({0x26, 2}, options_.pro ? 1U << kLogEqs : 0)
      .set({0x2e, 1}, 0x37);
  page.set({0x37, 1}, options_.ports).set({0x38, 1}, kLogLongestMessage).set({0x3c, 2}, 0x1f80);
  page.set({0x4c, 1, 7}, 1).set({0x4d, 1}, kLogBlueFlameBytes).set({0x4e, 1}, 3);
  page.set({0x51, 1}, 62).set({0x52, 2}, 1008).set({0x55, 1}, 32);
  page.set({0x65, 1}, kLogPds)
      .set({0x66, 1, 4}, kReservedDomains)
      .set({0x67, 1}, 16)
      .set({0x68, 4}, kCounters);
  return page.set({0x80, 2}, kFetchBytes)
      .set({0x84, 2}, kAuxBytes)
      .set({0x86, 2}, kAltBytes)
      .set({0x8e, 2}, kCmptBytes);
}

// At 40 Gb/s. For Ethernet each of its tables has 128 entries.
Block Card::port_facts(uint32_t port) const {
  require(port >= 1 && port <= options_.ports, "there is no port {}", port);
  wire::Mac mac = options_.mac;
  mac[1] = static_cast<uint8_t>(mac[1] + options_.ports - port);
  const bool up = hca_ && hca_->port(port).running && hca_->port(port).wiring.has_link;
  return Block(256)
      .set({0, 1}, (up ? 0x80U : 0) | (options_.infiniband ? 3 : 2))
      .set({1, 1}, IBV_MTU_4096)
      .set({2, 2}, 9900)
      .set({5, 1}, 0x40)
      .set({7, 1}, options_.infiniband ? kLogGids << 4 | kLogPkeys : 0x77)
      .set({0xa, 1}, 0x77)
      .set({0xb, 1}, 0x84)
      .put(0x12, mac);
}

std::unique_ptr<mellanox::Hca> Card::open(const PageList& memory, uint64_t context_bytes, Command& command) {
  return std::make_unique<Hca>(*this, options_, memory, context_bytes, command);
}

void Card::execute(Command& command) {
  if (command.opcode != Opcode::QUERY_PORT && command.opcode != Opcode::MOD_STAT_CFG)
    return mellanox::Card::execute(command);
  require_phase(Phase::running);
  if (command.opcode == Opcode::QUERY_PORT) return command.answer(port_facts(command.modifier));
  if (command.variant == 2) return command.answer(Block(256).put(0x16, options_.mac));  // the port's identity
  command.read(256);
}

}  // namespace rdmapmd::model::connectx3
