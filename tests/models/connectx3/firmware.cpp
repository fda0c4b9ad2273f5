// The commands that bring a card up and take it down, in their order.
#include "models/connectx3/card.h"
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

uint64_t aux_pages_for(uint64_t context_bytes) { return (context_bytes >> 28) + 1; }

// Version 2.42.5000, with revision 3 of the command interface.
Block firmware_facts() {
  return Block(256)
      .set({0, 2}, kFirmwarePages)
      .set({2, 2}, 2)
      .set({4, 2}, 5000)
      .set({6, 2}, 42)
      .set({0xa, 2}, 3)
      .set({0xf, 1}, 4)
      .set({0x20, 8}, 0xf0058)
      .set({0x30, 8}, 0x1f020)
      .set({0x38, 4}, 16);
}

Block capabilities(const Options& options) {
  uint64_t features = 0;
  // RC, UC, UD, XRC, SRQs, windows, atomics, a datagram's port, multicast, RoCE, steering, counters, wide
  // entries.
  for (const unsigned bit : {0U, 1U, 2U, 3U, 6U, 16U, 18U, 20U, 21U, 30U, 41U, 42U, 48U, 61U, 62U})
    features |= uint64_t{1} << bit;
  // Windows of type 2B, both kinds of invalidation, and on the Pro RoCE v2 and CONFIG_DEV.
  const uint32_t memory_features =
      1U << 1 | 1U << 6 | 1U << 7 | 1U << 9 | (options.pro ? 1U << 19 | 1U << 29 : 0);
  const std::vector<std::pair<Field, uint64_t>> fields{{{0x10, 1}, kLogQueueEntries},
                                                       {{0x11, 1}, kLogQueueEntries},
                                                       {{0x12, 1}, kLogReservedQps},
                                                       {{0x13, 1}, 24},
                                                       {{0x14, 1, 4}, kLogReservedSrqs},
                                                       {{0x15, 1}, 23},
                                                       {{0x19, 1}, kLogCqEntries},
                                                       {{0x1a, 1}, kLogReservedCqs},
                                                       {{0x1b, 1}, 24},
                                                       {{0x1d, 1}, 24},
                                                       {{0x1e, 1}, kLogReservedEqs},
                                                       {{0x1f, 1}, kLogEqs},
                                                       {{0x20, 1, 4}, kLogReservedMtts},
                                                       {{0x22, 1}, kLogReservedMpts},
                                                       {{0x26, 2}, options.pro ? 1U << kLogEqs : 0},
                                                       {{0x29, 1}, kLogFetches},
                                                       {{0x2b, 1}, kLogFetches},
                                                       {{0x2e, 1}, 0x37},
                                                       {{0x2f, 1}, 24},
                                                       {{0x35, 1}, 15},
                                                       {{0x37, 1}, options.ports},
                                                       {{0x38, 1}, connectx3::kLogMessage},
                                                       {{0x40, 8}, features},
                                                       {{0x48, 1, 4}, kReservedUars},
                                                       {{0x49, 1}, kLogUarBytes - 20},
                                                       {{0x4b, 1}, 12},
                                                       {{0x4c, 1, 7}, 1},
                                                       {{0x4d, 1}, kLogBlueFlameBytes},
                                                       {{0x4e, 1}, 3},
                                                       {{0x51, 1}, 62},
                                                       {{0x52, 2}, kLongestSend},
                                                       {{0x55, 1}, 32},
                                                       {{0x56, 2}, 512},
                                                       {{0x61, 1}, 8},
                                                       {{0x63, 1}, 17},
                                                       {{0x64, 1, 4}, kReservedPds},
                                                       {{0x65, 1}, 17},
                                                       {{0x66, 1, 4}, kReservedDomains},
                                                       {{0x67, 1}, 16},
                                                       {{0x68, 4}, kCounters},
                                                       {{0x80, 2}, kFetchBytes},
                                                       {{0x82, 2}, kQpBytes},
                                                       {{0x84, 2}, kAuxBytes},
                                                       {{0x86, 2}, kAltBytes},
                                                       {{0x88, 2}, kEqBytes},
                                                       {{0x8a, 2}, kCqBytes},
                                                       {{0x8c, 2}, kSrqBytes},
                                                       {{0x8e, 2}, kCmptBytes},
                                                       {{0x90, 2}, kMttBytes},
                                                       {{0x92, 2}, kMptBytes},
                                                       {{0x94, 4}, memory_features},
                                                       {{0xa0, 8}, uint64_t{1} << 40}};
  Block block(256);
  for (const auto& [field, value] : fields) block.set(field, value);
  return block;
}

}  // namespace

// Ethernet only, at 40 Gb/s, with 128 entries in each of its tables.
Block Card::port_facts(uint32_t port) const {
  require(port >= 1 && port <= options_.ports, "there is no port {}", port);
  wire::Mac mac = options_.mac;
  mac[1] = static_cast<uint8_t>(mac[1] + options_.ports - port);
  const bool up = hca_ && hca_->port(port).running && hca_->has_link && port == options_.ports;
  return Block(256)
      .set({0, 1}, up ? 0x82 : 0x02)
      .set({1, 1}, IBV_MTU_4096)
      .set({2, 2}, 9900)
      .set({5, 1}, 0x40)
      .set({7, 1}, 0x77)
      .set({0xa, 1}, 0x77)
      .set({0xb, 1}, 0x84)
      .put(0x12, mac);
}

void Card::advance(Phase from, Phase to) {
  if (phase_ != from) throw Refusal(Status::bad_system_state, "it is out of order");
  phase_ = to;
}

void Card::execute(Command& command) {
  using enum Opcode;
  using enum Phase;
  const auto after = [this](Phase least) { advance(std::max(phase_, least), phase_); };
  switch (command.opcode) {
    case NOP: return;
    case QUERY_FW: return command.answer(firmware_facts());
    case MAP_FA:
      advance(std::min(phase_, firmware_mapped), firmware_mapped);
      return firmware_.map(command, false);
    case RUN_FW:
      require(firmware_.pages() >= kFirmwarePages, "the firmware has {} pages", firmware_.pages());
      return advance(firmware_mapped, running);
    case MOD_STAT_CFG:
      after(running);
      if (command.variant == 2)
        return command.answer(Block(256).put(0x16, options_.mac));  // the port's identity
      command.read(256);
      return;
    case QUERY_DEV_CAP: after(running); return command.answer(capabilities(options_));
    case QUERY_PORT: after(running); return command.answer(port_facts(command.modifier));
    case SET_ICM_SIZE:
      advance(running, sized);
      command.out = aux_pages_for(context_bytes_ = command.in);
      return;
    case MAP_ICM_AUX:
      advance(phase_ == sized ? sized : aux_mapped, aux_mapped);
      return aux_.map(command, false);
    case MAP_ICM:
      after(aux_mapped);
      require(aux_.pages() >= aux_pages_for(context_bytes_), "the auxiliary memory has {} pages",
              aux_.pages());
      return context_memory_.map(command, true);
    case INIT_HCA:
      advance(aux_mapped, aux_mapped);
      hca_ = std::make_unique<Hca>(*this, options_, context_memory_, context_bytes_, command);
      return advance(aux_mapped, open);
    case CLOSE_HCA:
      advance(open, aux_mapped);
      hca_->check_empty();
      return hca_.reset();
    case UNMAP_ICM: after(aux_mapped); return context_memory_.unmap(command.in, command.modifier);
    case UNMAP_ICM_AUX:
      require(context_memory_.pages() == 0, "context memory is still mapped");
      advance(aux_mapped, sized);
      return aux_.clear();
    case UNMAP_FA: advance(std::clamp(phase_, firmware_mapped, sized), cold); return firmware_.clear();
    default: after(open); return hca_->execute(command);
  }
}

}  // namespace rdmapmd::model::connectx3
