#include "models/connectx3/card.h"

#include "models/connectx3/hca.h"
#include "models/connectx3/layout.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::connectx3 {
namespace {

// Two semaphores, which a read takes: ownership of the card (MLX4_OWNER_BASE) and the right to reset it
// (Linux's mlx4_reset).
constexpr size_t kOwnerOffset = 0x8069c, kSemaphoreOffset = 0xf03fc;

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
  if (bar != 0 || (offset != kOwnerOffset && offset != kSemaphoreOffset))
    return mellanox::Card::read_register(bar, offset);
  return std::exchange(offset == kOwnerOffset ? owned_ : reset_semaphore_taken_, true) ? 1 : 0;
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  if (bar == 0 && offset == kResetOffset && !reset_semaphore_taken_)
    throw Violation("a reset needs the semaphore");
  if (bar == 0 && size == 4 && offset == kOwnerOffset && value == 0)
    owned_ = false;
  else
    mellanox::Card::write_register(bar, offset, size, value);
}

void Card::reset() {
  mellanox::Card::reset();
  reset_semaphore_taken_ = toggle_ = false;
}

void Card::check_toggle(bool toggle) {
  if (std::exchange(toggle_, toggle) == toggle) throw Violation("the toggle bit has not changed");
}

// Version 2.42.5000, with revision 3 of the command interface.
Block Card::query_fw() const {
  return mellanox::Card::query_fw()
      .set(query_fw::kMajor, 2)
      .set(query_fw::kSubminor, 5000)
      .set(query_fw::kMinor, 42)
      .set(query_fw::kCommandRevision, 3);
}

Block Card::query_dev_cap() const {
  constexpr unsigned kReservedXrcds = 2;
  Block page = mellanox::Card::query_dev_cap();
  // The flags are XRC, memory windows, RoCE, multicast and unicast steering, counters, and 64-byte EQEs and
  // CQEs.
  for (const unsigned bit : {3U, 16U, 30U, 41U, 42U, 48U, 61U, 62U}) page.set({0x40, 8, bit, 1}, 1);
  // Type 2B windows, local and remote invalidation, and on the Pro also RoCE v2 and CONFIG_DEV.
  page.set(dev_cap::kBmmeFlags,
           1U << 1 | 1U << 6 | 1U << 7 | 1U << 9 | (options_.pro ? 1U << 19 | 1U << 29 : 0));
  page.set(dev_cap::kLogMaxSrqs, 23)
      .set(dev_cap::kLogMaxEqs, kLogEqs)
      .set(dev_cap::kNumSysEqs, options_.pro ? 1U << kLogEqs : 0)
      .set(dev_cap::kRss, 0x37);
  page.set(dev_cap::kVlsAndPorts, options_.ports)
      .set(dev_cap::kLogMaxMessage, kLogMaxMessage)
      .set(dev_cap::kRateSupport, 0x1f80);
  page.set(dev_cap::kBlueFlame, 1)
      .set(dev_cap::kLogBfRegSize, kLogBlueFlameBytes)
      .set(dev_cap::kLogBfRegsPerPage, 3);
  page.set(dev_cap::kMaxSqSges, 62).set(dev_cap::kMaxSqDescSize, 1008).set(dev_cap::kMaxRqSges, 32);
  page.set(dev_cap::kLogMaxPds, kLogPds)
      .set(dev_cap::kRsvdXrcds, kReservedXrcds)
      .set(dev_cap::kLogMaxXrcds, 16)
      .set(dev_cap::kMaxCounters, kCounters);
  return page.set(entry_size::kRdmarc, kRdmarcBytes)
      .set(entry_size::kAuxc, kAuxcBytes)
      .set(entry_size::kAltc, kAltcBytes)
      .set(entry_size::kCmpt, kCmptBytes);
}

// The port runs at 40 Gb/s. For Ethernet, its GID, MAC and VLAN tables have 128 entries each.
Block Card::query_port(uint32_t port) const {
  require(port >= 1 && port <= options_.ports, "there is no port {}", port);
  wire::Mac mac = options_.mac;
  mac[1] = static_cast<uint8_t>(mac[1] + options_.ports - port);
  const bool up = hca_ && hca_->port(port).running && hca_->port(port).wiring.has_link;
  return Block(256)
      .set(port_cap::kLinkAndTypes, (up ? 0x80U : 0) | (options_.infiniband ? 3 : 2))
      .set(port_cap::kIbMtu, IBV_MTU_4096)
      .set(port_cap::kEthMtu, 9900)
      .set(port_cap::kLinkSpeed, 0x40)
      .set(port_cap::kLogMaxGidsPkeys, options_.infiniband ? kLogGids << 4 | kLogPkeys : 0x77)
      .set(port_cap::kLogMaxMacsVlans, 0x77)
      .set(port_cap::kMaxVls, 0x84)
      .put(0x12, mac);
}

std::unique_ptr<mellanox::Hca> Card::init_hca(const IcmMap& icm, uint64_t icm_bytes, Command& command) {
  return std::make_unique<Hca>(*this, options_, icm, icm_bytes, command);
}

void Card::execute(Command& command) {
  if (command.opcode != Opcode::QUERY_PORT && command.opcode != Opcode::MOD_STAT_CFG)
    return mellanox::Card::execute(command);
  require_phase(Phase::running);
  if (command.opcode == Opcode::QUERY_PORT) return command.write_outbox(query_port(command.in_modifier));
  if (command.op_modifier == 2) return command.write_outbox(Block(256).put(0x16, options_.mac));  // port id
  command.read_inbox(256);
}

}  // namespace rdmapmd::model::connectx3
