// The commands that bring a card up and take it down, in the order in which a driver must issue them.
#include "models/mellanox/card.h"
#include "models/mellanox/hca.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {
namespace {

uint64_t aux_pages_for(uint64_t icm_bytes) { return (icm_bytes >> 28) + 1; }

}  // namespace

Block Card::query_fw() const {
  return Block(256)
      .set(query_fw::kFwPages, kFirmwarePages)
      .set(query_fw::kLogMaxCommands, 4)
      .set(query_fw::kClearIntBase, 0xf0058)
      .set(query_fw::kErrorBufferStart, kErrorBufferOffset)
      .set(query_fw::kErrorBufferWords, 16);
}

Block Card::query_dev_cap() const {
  Block page(256);
  // The flags are RC, UC, UD, SRQ, atomics, the port check of UD address vectors, and UD multicast.
  for (const unsigned bit : {0U, 1U, 2U, 6U, 18U, 20U, 21U}) page.set({0x40, 8, bit, 1}, 1);
  page.set(dev_cap::kLogMaxSrqSize, kLogQueueEntries)
      .set(dev_cap::kLogMaxQpSize, kLogQueueEntries)
      .set(dev_cap::kLogMaxCqSize, kLogCqEntries);
  page.set(dev_cap::kLogRsvdQps, kLogReservedQps)
      .set(dev_cap::kLogMaxQps, 24)
      .set(dev_cap::kQpcEntrySize, kQpcBytes);
  page.set(dev_cap::kLogRsvdSrqs, kLogReservedSrqs).set(dev_cap::kSrqEntrySize, kSrqcBytes);
  page.set(dev_cap::kLogRsvdCqs, kLogReservedCqs)
      .set(dev_cap::kLogMaxCqs, 24)
      .set(dev_cap::kCqcEntrySize, kCqcBytes);
  page.set(dev_cap::kLogRsvdEqs, kLogReservedEqs).set(dev_cap::kEqcEntrySize, kEqcBytes);
  page.set(dev_cap::kLogRsvdMpts, kLogReservedMpts)
      .set(dev_cap::kLogMaxMpts, 24)
      .set(dev_cap::kMptEntrySize, kMptBytes);
  page.set(dev_cap::kLogRsvdMtts, kLogReservedMtts).set(dev_cap::kMttEntrySize, kMttBytes);
  page.set(dev_cap::kRsvdUars, kReservedUars)
      .set(dev_cap::kUarSize, kLogUarBytes - 20)
      .set(dev_cap::kLogMinPageSize, 12);
  page.set(dev_cap::kLogMaxRequesterPerQp, kLogMaxRdAtomic)
      .set(dev_cap::kLogMaxResponderPerQp, kLogMaxRdAtomic)
      .set(dev_cap::kLogMaxRdma, 24)
      .set(dev_cap::kAckDelay, 15);
  page.set(dev_cap::kLogMaxQpsPerMcg, 8)
      .set(dev_cap::kLogMaxMcgs, 17)
      .set(dev_cap::kRsvdPds, kReservedPds)
      .set(dev_cap::kMaxRqDescSize, 512);
  return page.set(dev_cap::kMaxIcmSize, uint64_t{1} << 40);
}

void Card::require_phase(Phase least, Phase most) const {
  if (phase_ < least || phase_ > most)
    throw CommandError(Status::bad_system_state, "the command is out of order");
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
    case QUERY_FW: return command.write_outbox(query_fw());
    case MAP_FA:
      advance(std::min(phase_, firmware_mapped), firmware_mapped);
      return firmware_area_.map(command, false);
    case RUN_FW:
      require(firmware_area_.pages() >= kFirmwarePages, "the firmware has {} pages", firmware_area_.pages());
      return advance(firmware_mapped, running);
    case QUERY_DEV_CAP: require_phase(running); return command.write_outbox(query_dev_cap());
    case SET_ICM_SIZE:
      advance(running, sized);
      command.out_param = aux_pages_for(icm_bytes_ = command.in_param);
      return;
    case MAP_ICM_AUX:
      advance(phase_ == sized ? sized : aux_mapped, aux_mapped);
      return icm_aux_.map(command, false);
    case MAP_ICM:
      require_phase(aux_mapped);
      require(icm_aux_.pages() >= aux_pages_for(icm_bytes_), "the auxiliary ICM has {} pages",
              icm_aux_.pages());
      return icm_.map(command, true);
    case INIT_HCA:
      require_phase(aux_mapped, aux_mapped);
      hca_ = init_hca(icm_, icm_bytes_, command);
      return advance(aux_mapped, hca_open);
    case CLOSE_HCA:
      advance(hca_open, aux_mapped);
      hca_->check_empty();
      return hca_.reset();
    case UNMAP_ICM: require_phase(aux_mapped); return icm_.unmap(command.in_param, command.in_modifier);
    case UNMAP_ICM_AUX:
      require(icm_.pages() == 0, "ICM is still mapped");
      advance(aux_mapped, sized);
      return icm_aux_.clear();
    case UNMAP_FA: advance(std::clamp(phase_, firmware_mapped, sized), cold); return firmware_area_.clear();
    default: require_phase(hca_open); return hca_->execute(command);
  }
}

}  // namespace rdmapmd::model::mellanox
