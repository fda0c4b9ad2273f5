// The commands that bring a card up and take it down, in their order.
#include "models/mellanox/card.h"
#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

uint64_t aux_pages_for(uint64_t context_bytes) { return (context_bytes >> 28) + 1; }

}  // namespace

Block Card::firmware_facts() const {
  return Block(256)
      .set({0, 2}, kFirmwarePages)
      .set({0xf, 1}, 4)
      .set({0x20, 8}, 0xf0058)
      .set({0x30, 8}, kErrorBufferAt)
      .set({0x38, 4}, 16);
}

Block Card::capabilities() const {
  Block page(256);
  // RC, UC, UD, SRQs, atomics, a datagram's port and multicast.
  for (const unsigned bit : {0U, 1U, 2U, 6U, 18U, 20U, 21U}) page.set({0x40, 8, bit, 1}, 1);
  page.set({0x10, 1}, kLogQueueEntries).set({0x11, 1}, kLogQueueEntries).set({0x19, 1}, kLogCqEntries);
  page.set({0x12, 1}, kLogReservedQps).set({0x13, 1}, 24).set({0x82, 2}, kQpBytes);
  page.set({0x14, 1, 4}, kLogReservedSrqs).set({0x8c, 2}, kSrqBytes);
  page.set({0x1a, 1}, kLogReservedCqs).set({0x1b, 1}, 24).set({0x8a, 2}, kCqBytes);
  page.set({0x1e, 1}, kLogReservedEqs).set({0x88, 2}, kEqBytes);
  page.set({0x22, 1}, kLogReservedMpts).set({0x1d, 1}, 24).set({0x92, 2}, kMptBytes);
  page.set({0x20, 1, 4}, kLogReservedMtts).set({0x90, 2}, kMttBytes);
  page.set({0x48, 1, 4}, kReservedUars).set({0x49, 1}, kLogUarBytes - 20).set({0x4b, 1}, 12);
  page.set({0x29, 1}, kLogFetches).set({0x2b, 1}, kLogFetches).set({0x2f, 1}, 24).set({0x35, 1}, 15);
  page.set({0x61, 1}, 8).set({0x63, 1}, 17).set({0x64, 1, 4}, kReservedPds).set({0x56, 2}, 512);
  return page.set({0xa0, 8}, uint64_t{1} << 40);
}

void Card::require_phase(Phase least, Phase most) const {
  if (phase_ < least || phase_ > most) throw Refusal(Status::bad_system_state, "it is out of order");
}

void Card::advance(Phase from, Phase to) {
  require_phase(from, from);
  phase_ = to;
}

void Card::execute(Command& command) {
  using enum Opcode;
  using enum Phase;
  switch (command.opcode) {
    case NOP: return;
    case QUERY_FW: return command.answer(firmware_facts());
    case MAP_FA:
      advance(std::min(phase_, firmware_mapped), firmware_mapped);
      return firmware_.map(command, false);
    case RUN_FW:
      require(firmware_.pages() >= kFirmwarePages, "the firmware has {} pages", firmware_.pages());
      return advance(firmware_mapped, running);
    case QUERY_DEV_CAP: require_phase(running); return command.answer(capabilities());
    case SET_ICM_SIZE:
      advance(running, sized);
      command.out = aux_pages_for(context_bytes_ = command.in);
      return;
    case MAP_ICM_AUX:
      advance(phase_ == sized ? sized : aux_mapped, aux_mapped);
      return aux_.map(command, false);
    case MAP_ICM:
      require_phase(aux_mapped);
      require(aux_.pages() >= aux_pages_for(context_bytes_), "the auxiliary memory has {} pages",
              aux_.pages());
      return context_memory_.map(command, true);
    case INIT_HCA:
      require_phase(aux_mapped, aux_mapped);
      hca_ = this->open(context_memory_, context_bytes_, command);
      return advance(aux_mapped, open);
    case CLOSE_HCA:
      advance(open, aux_mapped);
      hca_->check_empty();
      return hca_.reset();
    case UNMAP_ICM: require_phase(aux_mapped); return context_memory_.unmap(command.in, command.modifier);
    case UNMAP_ICM_AUX:
      require(context_memory_.pages() == 0, "context memory is still mapped");
      advance(aux_mapped, sized);
      return aux_.clear();
    case UNMAP_FA: advance(std::clamp(phase_, firmware_mapped, sized), cold); return firmware_.clear();
    default: require_phase(open); return hca_->execute(command);
  }
}

}  // namespace rdmapmd::model::mellanox
