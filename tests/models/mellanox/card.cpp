// The card's registers, and the execution of commands from the HCR.
#include "models/mellanox/card.h"

#include <linux/pci_regs.h>

#include <bit>

#include "models/mellanox/hca.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr size_t kHcrOffset = 0x80680, kErrorBufferSize = 64;

}  // namespace

Card::Card(Host& machine, const Identity& description, const Capabilities& chosen)
    : Function(machine, description), caps(chosen) {
  const auto payload_code = static_cast<uint32_t>(std::countr_zero(caps.slot_payload_bytes / 128));
  write_config(kExpressCapability + PCI_EXP_DEVCTL, 2, PCI_EXP_DEVCTL_READRQ_512B | payload_code << 5);
}

Card::~Card() = default;

void Card::require_settled() const {
  if (now() < settled_at_)
    throw Violation("the card is used {} us too soon after a reset or a release",
                    (settled_at_ - now()).count());
}

// The error buffer is the firmware's memory, and means nothing until the HCA is up.
uint32_t Card::read_register(unsigned bar, size_t offset) {
  require_settled();
  ++register_reads;
  if (bar == 0 && offset - kHcrOffset < hcr_.bytes.size()) return hcr_.raw<uint32_t>(offset - kHcrOffset);
  if (bar == 0 && offset - caps.error_buffer < kErrorBufferSize)
    return crashed ? htobe32(0xdead0001) : hca_ ? 0 : 0x5a5a5a5a;
  throw Violation("there is nothing to read at {:#x} of BAR {}", offset, bar);
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  require_settled();
  if (bar == 2) {
    ++doorbells;
    if (!is_alive()) return;
    if (!hca_) throw Violation("a doorbell rings before INIT_HCA");
    return hca_->ring(offset, size, value);
  }
  const auto word = static_cast<uint32_t>(value);
  if (size == 4 && offset - kHcrOffset < hcr_.bytes.size()) {
    if (hcr_.has(hcr::kGo)) throw Violation("the HCR is written while its go bit is set");
    hcr_.put(offset - kHcrOffset, word);
    const auto opcode = static_cast<Opcode>(hcr_[hcr::kOpcode]);
    command_ends_at_ = now() + (opcode == Opcode::RUN_FW     ? caps.run_fw_time
                                : opcode == Opcode::INIT_HCA ? caps.init_hca_time
                                                             : Time{});
  } else if (size == 4 && offset == kResetOffset && be32toh(word) == 1) {
    reset();
  } else {
    throw Violation("{:#x} may not be written at {:#x} of BAR 0", value, offset);
  }
}

void Card::reset() {
  hca_.reset();
  for (IcmMap* pages : {&firmware_area_, &icm_aux_, &icm_}) pages->clear();
  phase_ = Phase::cold;
  crashed = hung = false;
  hcr_ = Block(hcr_.bytes.size());
  settled_at_ = now() + kSettlingTime;
  clear_config(kSettlingTime);
}

// A violation outside a command has no status to fail with, so it is a catastrophic error.
template <class Work>
void Card::or_crash(Work work) try {
  if (is_alive()) work();
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
}

bool Card::step() {
  bool more = false;
  or_crash([&] {
    // Doorbells that were rung before a command take effect before it.
    if (hca_) more = hca_->step();
    if (!hcr_.has(hcr::kGo) || now() < command_ends_at_ || should_hang()) return;
    run_command();
    if (hca_) more = hca_->step();
  });
  return more;
}

// The slot answers a PCIe read request with completions as large as its own maximum payload size. A card
// treats a completion that exceeds the card's maximum as a malformed packet.
void Card::check_payload_size() {
  const uint32_t control = read_config(kExpressCapability + PCI_EXP_DEVCTL, 2);
  const uint32_t payload = 128U << (control >> 5 & 7), request = 128U << (control >> 12 & 7);
  if (std::min(request, caps.slot_payload_bytes) > payload)
    throw Violation("the card takes PCIe payloads of {} bytes, and asks a slot of {} for {}", payload,
                    caps.slot_payload_bytes, request);
}

void Card::run_command() {
  Command command{*this,
                  static_cast<Opcode>(hcr_[hcr::kOpcode]),
                  hcr_[hcr::kOpModifier],
                  hcr_[hcr::kInModifier],
                  hcr_.wide(hcr::kInParam),
                  hcr_.wide(hcr::kOutParam)};
  Status status{};
  try {
    check_toggle(hcr_.has(hcr::kToggle));
    check_payload_size();
    require(!hcr_.has(hcr::kReserved), "a reserved bit of the HCR is set");
    if (is_optional(command) ? caps.refuses_optional_commands : is_due(fail_after))
      throw ExpectedFailure{Status::internal_error};
    execute(command);
    host.record(command.name() + (command.subject.empty() ? "" : " ") + command.subject, command.inbox.bytes);
  } catch (const ExpectedFailure& failure) {
    status = failure.status;
  } catch (const CommandError& error) {
    host.complain(command.name() + ": " + error.what());
    status = error.status;
  }
  hcr_.set(hcr::kOutParam, command.out_param)
      .set(hcr::kStatus, static_cast<uint8_t>(status))
      .set(hcr::kGo, 0);
  if (hcr_.has(hcr::kEvent) && hca_)
    hca_->raise(Event::command, Block(32)
                                    .set(eqe::kCommandToken, hcr_[hcr::kToken])
                                    .set(eqe::kCommandStatus, static_cast<uint8_t>(status))
                                    .set(eqe::kCommandOutParam, command.out_param));
}

void Card::receive(Bytes frame) {
  or_crash([&] {
    if (hca_ && hca_->ports.back()->wiring.has_link)
      hca_->receive(hca_->ports.back()->wiring.number, std::move(frame));
  });
}

bool Card::holds(uint64_t address, size_t size) const {
  return is_bus_master() &&
         (firmware_area_.holds(address, size) || icm_aux_.holds(address, size) || icm_.holds(address, size));
}

void Card::break_srq(uint32_t number) { hca_->break_srq(number); }

void Card::set_link(bool up) { hca_->ports.back()->set_link(up); }

}  // namespace rdmapmd::model::mellanox
