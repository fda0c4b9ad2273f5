// The card's registers, its mailbox and its main loop.
#include "models/t6/card.h"

#include <algorithm>

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

// PF 4's mailbox, PCIE_FW, PL_WHOAMI, PL_RST, SGE_PF_KDOORBELL and SGE_PF_GTS.
constexpr size_t kMailbox = 0x1f240, kPcieFw = 0x30b8, kWhoAmI = 0x19400, kPlReset = 0x19428;
constexpr size_t kKernelDoorbell = 0x1b000, kGts = 0x1b004;
// How long the firmware takes to boot after PL_RST. Only Linux's wait is known (t4_fw_restart).
constexpr std::chrono::seconds kBootTime(2);

Capabilities capabilities_of(const Options& options) {
  Capabilities chosen = Capabilities::of(options.profile);
  if (options.adjust) options.adjust(chosen);
  return chosen;
}

}  // namespace

Card::Card(Host& machine, const Options& options) : Card(machine, options, capabilities_of(options)) {}

Card::Card(Host& machine, const Options& options, const Capabilities& chosen)
    : Function(machine,
               {0x1425, 0x6401, 0x020000, {1 << 19, 1 << 24}, 0x7c000, chosen.vectors, vpd(options), true}),
      capabilities(chosen),
      options_(options),
      registers_(chosen, options.initialised),
      phase_(options.initialised ? Phase::initialised : Phase::cold),
      awake_at_(chosen.power_on_time),
      hma_(std::in_place, *this, chosen.hma_mebibytes) {}

void Card::require_awake(size_t offset) const {
  require(now() >= awake_at_, "the register {:#x} is used before PL_WHOAMI answers", offset);
  require(now() >= firmware_ready_at_ || offset - kMailbox > Mailbox::kDataSize,
          "the mailbox is used {} us after a reset", (now() + kBootTime - firmware_ready_at_).count());
}

uint32_t Card::read_register(unsigned bar, size_t offset) {
  constexpr uint32_t kNoAccess = 0xeeeeeeee;
  ++register_reads;
  require(bar == 0, "there is nothing to read at {:#x} of BAR 2", offset);
  if (offset == kWhoAmI && now() < awake_at_) return kNoAccess;
  require_awake(offset);
  if (offset - kMailbox <= Mailbox::kDataSize) return mailbox_.read(offset - kMailbox);
  if (offset == kPcieFw) return (crashed ? 1U << 31 : 0) | (phase_ == Phase::initialised ? 1 << 30 : 0);
  return registers_.read(offset);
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
      session_->sge.ring(word >> 15, word & 0x7fff);
    else
      session_->sge.write_gts(word >> 16, word);
    return;
  }
  require_awake(offset);
  if (offset - kMailbox <= Mailbox::kDataSize) return mailbox_.write(offset - kMailbox, size, value);
  if (offset == kPlReset) return reset(word);
  require(phase_ != Phase::initialised || !Registers::is_masters(offset),
          "the register {:#x} is written after the card was initialised", offset);
  registers_.write(offset, word);
}

void Card::reset(uint32_t mode) {
  require(mode == kPioReset, "{:#x} is written to PL_RST", mode);
  require(crashed || hung || !options_.initialised, "the card is reset under its other PFs");
  end_session();
  crashed = hung = false;
  mailbox_ = {};
  phase_ = options_.initialised ? Phase::initialised : Phase::cold;
  firmware_ready_at_ = now() + kBootTime;
}

void Card::end_session() {
  session_.reset();
  hma_.emplace(*this, capabilities.hma_mebibytes);
  if (std::exchange(running_, std::nullopt)) mailbox_ = {};
}

// The loss of bus mastering stands in for the function-level reset with which VFIO cleans up after a killed
// driver.
bool Card::step() try {
  if (!is_bus_master()) {
    end_session();
    hung &= mailbox_.has_command();
  }
  if (crashed || hung || !is_bus_master()) return false;
  // Doorbells that were rung before a command take effect before it.
  const bool more = session_ && work();
  serve_mailbox();
  return more;
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
  return false;
}

void Card::serve_mailbox() {
  if (mailbox_.has_command() && !should_hang()) {
    Block command = mailbox_.take_command();
    const bool is_long = command[fw_cmd::kOpcode] == FW_INITIALIZE_CMD;
    running_ = {std::move(command),
                now() + (is_long ? capabilities.initialise_time : capabilities.command_time)};
  }
  if (!running_ || now() < running_->end || !mailbox_.is_free()) return;
  Block command = std::exchange(running_, std::nullopt)->command;
  if (std::exchange(asserts, false))
    command = Block(Mailbox::kDataSize).set(fw_cmd::kOpcode, FW_DEBUG_CMD);
  else
    run_command(command);
  mailbox_.reply(command);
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
  port.step();
  sge.step();
  return offload.step() || !port.loopback.empty();
}

// The firmware reads only as much as the command's length says.
void Card::run_command(Block& command) {
  command.bytes.resize(std::clamp<size_t>(16 * command[fw_cmd::kLen16], 16, Mailbox::kDataSize));
  const Bytes given = command.bytes;
  command.bytes.resize(Mailbox::kDataSize);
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
  if (!is_bus_master()) return false;
  return hma_->holds(address, size) ||
         (session_ && (session_->sge.holds(address, size) || session_->resources.tpt.holds(address, size)));
}

void Card::set_link(bool up) {
  session_->port.has_link = up;
  session_->port.send_link_event();
}

}  // namespace rdmapmd::model::t6
