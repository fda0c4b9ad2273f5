// The card's registers, its mailbox and its main loop.
#include "models/t6/card.h"

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

// PF 4's CIM_PF_MAILBOX_DATA and CIM_PF_MAILBOX_CTRL, PCIE_FW, PL_RST, SGE_PF_KDOORBELL and SGE_PF_GTS.
constexpr size_t kMailboxData = 0x1f240, kMailboxControl = 0x1f280, kPcieFw = 0x30b8, kPlReset = 0x19428;
constexpr size_t kKernelDoorbell = 0x1b000, kGts = 0x1b004;
constexpr uint32_t kOwnerBits = 3, kFirmwareOwns = 1, kDriverOwns = 2, kMessageValid = 8;

}  // namespace

Card::Card(Host& machine, const Options& options)
    : Function(machine,
               {0x1425, 0x6401, 0x020000, {1 << 19, 1 << 22}, 0x7c000, kVectors, vpd(options), true}),
      options_(options),
      registers_(options),
      phase_(options.initialised ? Phase::initialised : Phase::cold) {}

uint32_t Card::read_register(unsigned bar, size_t offset) {
  ++register_reads;
  require(bar == 0, "there is nothing to read at {:#x} of BAR 2", offset);
  if (offset - kMailboxData < sizeof mailbox_) return mailbox_[(offset - kMailboxData) / 4];
  if (offset == kPcieFw) return (crashed ? 1U << 31 : 0) | (phase_ == Phase::initialised ? 1 << 30 : 0);
  if (offset != kMailboxControl) return registers_.read(offset);
  // Reading the control register of a free mailbox gives the driver its ownership.
  if ((mailbox_control_ & kOwnerBits) == 0) mailbox_control_ = kDriverOwns;
  return mailbox_control_;
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  const auto word = static_cast<uint32_t>(value);
  if (bar == 2 || offset == kKernelDoorbell || offset == kGts) {
    ++doorbells;
    if (crashed || !is_bus_master()) return;
    require(session_ != nullptr, "a doorbell rings before HELLO");
    if (bar == 2)
      session_->sge.write_doorbell_page(offset, size, value);
    else if (offset == kKernelDoorbell)
      session_->sge.ring(word >> 15, word & 0x1fff);
    else
      session_->sge.write_gts(word >> 16, word);
  } else if (offset - kMailboxData <= kMailboxControl - kMailboxData) {
    require((mailbox_control_ & kOwnerBits) == kDriverOwns,
            "the driver writes the mailbox without owning it");
    std::memcpy(offset == kMailboxControl ? &mailbox_control_ : &mailbox_[(offset - kMailboxData) / 4],
                &value, size);
  } else if (offset == kPlReset) {
    reset();
  } else {
    registers_.write(offset, word);
  }
}

void Card::reset() {
  session_.reset();
  crashed = hung = false;
  mailbox_control_ = 0;
  phase_ = options_.initialised ? Phase::initialised : Phase::cold;
}

// The loss of bus mastering stands in for the function-level reset with which VFIO cleans up after a killed
// driver.
bool Card::step() try {
  if (!is_bus_master()) {
    session_.reset();
    hung &= (mailbox_control_ & kOwnerBits) == kFirmwareOwns;
  }
  if (crashed || hung || !is_bus_master()) return false;
  // Doorbells that were rung before a command take effect before it.
  const bool more = session_ && work();
  if (mailbox_control_ == (kFirmwareOwns | kMessageValid) && !meets_hang()) run_command();
  return more;
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
  return false;
}

bool Card::work() {
  auto& [sge, resources, port, offload] = *session_;
  for (; !sge.rung.empty(); sge.rung.pop_front()) {
    const auto found = sge.egress.find(sge.rung.front());
    if (found == sge.egress.end()) continue;
    const auto& [number, queue] = *found;
    if (queue.kind == EgressQueue::Kind::shared_receive) resources.load(number);
    while (const auto wr = hung ? std::nullopt : sge.fetch(number)) {
      if (queue.kind == EgressQueue::Kind::ethernet)
        port.run(*wr);
      else
        offload.run(queue, *wr);
    }
  }
  for (const Bytes& frame : std::exchange(port.loopback, {})) take(frame);
  sge.step();
  return offload.step() || !port.loopback.empty();
}

// The mailbox holds each big-endian 64-bit word of a command in a little-endian register.
void Card::run_command() {
  Block command(sizeof mailbox_);
  for (size_t i = 0; i < mailbox_.size(); ++i) command.set({4 * i, 4}, mailbox_[i ^ 1]);
  const Bytes given(command.bytes.begin(),
                    command.bytes.begin() + std::min(16 * command[fw_cmd::kLen16], 64U));
  uint8_t status = 0;
  try {
    if (is_due(fail_after)) throw ExpectedFailure{EIO};
    if (const std::string label = execute(command); !label.empty()) host.record(label, given);
  } catch (const ExpectedFailure& failure) {
    status = failure.status;
  } catch (const Violation& violation) {
    host.complain(fmt::format("command {:#x}: {}", command[fw_cmd::kOpcode], violation.what()));
    status = EINVAL;
  }
  command.set(fw_cmd::kRetval, status);
  for (size_t i = 0; i < mailbox_.size(); ++i) mailbox_[i ^ 1] = command[{4 * i, 4}];
  mailbox_control_ = kDriverOwns | kMessageValid;
}

void Card::take(const Bytes& frame) {
  if (session_->port.accepts(frame) && !session_->offload.receive(frame)) session_->port.give_to_host(frame);
}

void Card::receive(Bytes frame) try {
  if (crashed || hung || !is_bus_master() || !session_ || !session_->port.is_up()) return;
  session_->port.count_rx(frame);
  take(frame);
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
}

bool Card::holds(uint64_t address, size_t size) const {
  return is_bus_master() && session_ && session_->sge.holds(address, size);
}

void Card::set_link(bool up) {
  session_->port.has_link = up;
  session_->port.send_link_event();
}

}  // namespace rdmapmd::model::t6
