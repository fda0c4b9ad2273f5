#include "models/connectx3/card.h"

#include "models/connectx3/hca.h"
#include "models/connectx3/layout.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::connectx3 {
namespace {

// Two semaphores, each acquired by reading it: ownership of the card (MLX4_OWNER_BASE) and the right to reset
// it (Linux's mlx4_reset).
constexpr size_t kOwnerOffset = 0x8069c, kSemaphoreOffset = 0xf03fc;

Function::Identity identity_of(const Options& options, const Capabilities& caps) {
  return {0x15b3,
          static_cast<uint16_t>(options.pro ? 0x1007 : 0x1003),
          options.infiniband ? 0x028000U : 0x020000U,
          {1 << 20, uint64_t{2} << caps.log_uar_bytes},
          0x7c000,
          kVectors};
}

}  // namespace

Card::Card(Host& machine, const Options& options, const Capabilities& chosen)
    : mellanox::Card(machine, identity_of(options, chosen), chosen), options_(options) {}

Hca& Card::hca() { return static_cast<Hca&>(*hca_); }

uint32_t Card::read_register(unsigned bar, size_t offset) {
  if (bar != 0 || (offset != kOwnerOffset && offset != kSemaphoreOffset))
    return mellanox::Card::read_register(bar, offset);
  require_settled();
  return std::exchange(offset == kOwnerOffset ? owned_ : reset_semaphore_taken_, true) ? 1 : 0;
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  if (bar == 0 && offset == kResetOffset && !reset_semaphore_taken_)
    throw Violation("a reset needs the semaphore");
  if (bar != 0 || size != 4 || offset != kOwnerOffset || value != 0)
    return mellanox::Card::write_register(bar, offset, size, value);
  owned_ = false;
  settled_at_ = now() + kSettlingTime;
}

void Card::reset() {
  mellanox::Card::reset();
  reset_semaphore_taken_ = toggle_ = false;
}

void Card::check_toggle(bool toggle) {
  if (std::exchange(toggle_, toggle) == toggle) throw Violation("the toggle bit has not changed");
}

// Linux only warns if one of these commands fails: see mlx4_init_fw, mlx4_dev_cap and mlx4_setup_hca. The
// MAD_IFC is the query of an InfiniBand port before its SET_PORT.
bool Card::is_optional(const Command& command) const {
  if (command.opcode == Opcode::MAD_IFC && hca_) {
    const Port& port = hca_->port(command.in_modifier & 0xff);
    return port.is_infiniband() && !port.configured;
  }
  return command.opcode == Opcode::MOD_STAT_CFG || command.opcode == Opcode::SENSE_PORT ||
         command.opcode == Opcode::MAD_DEMUX;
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
  Block page = mellanox::Card::query_dev_cap();
  // The flags are XRC, memory windows, RoCE, and multicast and unicast steering.
  for (const unsigned bit : {3U, 16U, 30U, 41U, 42U}) page.set({0x40, 8, bit, 1}, 1);
  // Bit 12 lets the two ports have different link layers, and bit 61 is for 64-byte EQEs.
  for (const auto& [bit, has] : {std::pair{12U, caps.senses_ports},
                                 {48, caps.counters != 0},
                                 {55, caps.senses_ports},
                                 {59, caps.has_port_management_events},
                                 {61, caps.has_cqe64},
                                 {62, caps.has_cqe64}})
    page.set({0x40, 8, bit, 1}, has ? 1 : 0);
  page.set(dev_cap::kCableEvents, caps.has_cable_events ? 1 : 0)
      .set(dev_cap::kMadDemux, caps.has_mad_demux ? 1 : 0);
  // Type 2B windows, local and remote invalidation, and on the Pro also RoCE v2 and CONFIG_DEV.
  page.set(dev_cap::kBmmeFlags,
           1U << 1 | 1U << 6 | 1U << 7 | 1U << 9 | (options_.pro ? 1U << 19 | 1U << 29 : 0));
  page.set(dev_cap::kNumSysEqs, caps.system_eqs).set(dev_cap::kRss, 0x37);
  page.set(dev_cap::kVlsAndPorts, options_.ports)
      .set(dev_cap::kLogMaxMessage, kLogMaxMessage)
      .set(dev_cap::kRateSupport, 0x1f80);
  page.set(dev_cap::kBlueFlame, caps.log_blue_flame_bytes != 0 ? 1 : 0)
      .set(dev_cap::kLogBfRegSize, caps.log_blue_flame_bytes)
      .set(dev_cap::kLogBfRegsPerPage, 12 - caps.log_blue_flame_bytes);
  page.set(dev_cap::kMaxSqSges, caps.send_wqe_bytes / 16 - 1)
      .set(dev_cap::kMaxRqSges, caps.receive_wqe_bytes / 16);
  page.set(dev_cap::kRsvdXrcds, caps.reserved_xrcds)
      .set(dev_cap::kLogMaxXrcds, 16)
      .set(dev_cap::kMaxCounters, caps.counters);
  return page.set(entry_size::kRdmarc, kRdmarcBytes)
      .set(entry_size::kAuxc, caps.auxc_bytes)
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
      .set(port_cap::kLinkUp, up ? 1 : 0)
      .set(port_cap::kSense, options_.infiniband && caps.senses_ports ? 1 : 0)
      .set(port_cap::kSuggestsEthernet, caps.suggests_ethernet ? 1 : 0)
      .set(port_cap::kTypes, options_.infiniband ? 3 : 2)
      .set(port_cap::kIbMtu, options_.infiniband ? IBV_MTU_4096 : 0)
      .set(port_cap::kEthMtu, 9900)
      .set(port_cap::kLinkSpeed, 0x40)
      .set(port_cap::kLogMaxGidsPkeys, options_.infiniband ? caps.log_gids << 4 | caps.log_pkeys : 0x77)
      .set(port_cap::kLogMaxMacsVlans, 0x77)
      .set(port_cap::kMaxVls, 0x84)
      .put(0x12, mac);
}

// Returns 1 for an InfiniBand cable, 2 for an Ethernet one, and 0 for none.
uint64_t Card::sense_port(uint32_t port) const {
  require(caps.senses_ports && port >= 1 && port <= options_.ports, "port {} cannot be sensed", port);
  return port != options_.ports ? 0 : options_.infiniband && !options_.vpi_cable_is_ethernet ? 1 : 2;
}

std::unique_ptr<mellanox::Hca> Card::init_hca(const IcmMap& icm, uint64_t icm_bytes, Command& command) {
  return std::make_unique<Hca>(*this, options_, caps, icm, icm_bytes, command);
}

void Card::execute(Command& command) {
  if (command.opcode != Opcode::QUERY_PORT && command.opcode != Opcode::MOD_STAT_CFG &&
      command.opcode != Opcode::SENSE_PORT)
    return mellanox::Card::execute(command);
  require_phase(Phase::running);
  if (command.opcode == Opcode::SENSE_PORT) {
    command.out_param = sense_port(command.in_modifier);
    return;
  }
  if (command.opcode == Opcode::QUERY_PORT) return command.write_outbox(query_port(command.in_modifier));
  if (command.op_modifier == 2) return command.write_outbox(Block(256).put(0x16, options_.mac));  // port id
  constexpr Field kSetsPageSize{2, 1, 0, 1};
  require_only(command.read_inbox(256), "a request for other than 4 KiB pages", {kSetsPageSize});
}

}  // namespace rdmapmd::model::connectx3
