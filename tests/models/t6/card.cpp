// The card's registers, its mailbox and its main loop.
#include "models/t6/card.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr size_t kMailboxAt = 0x1f240, kMailboxControlAt = 0x1f280, kFirmwareStateAt = 0x30b8,
                 kChipResetAt = 0x19428;
constexpr size_t kDoorbellAt = 0x1b000, kReleaseAt = 0x1b004;
constexpr uint32_t kOwnerBits = 3, kFirmwareOwns = 1, kDriverOwns = 2, kHasMessage = 8;

}  // namespace

Card::Card(Host& machine, const Options& options)
    : Function(
          machine,
          {0x1425, 0x6401, 0x020000, {1 << 19, 1 << 22}, 0x7c000, kVectors, product_data(options), true}),
      options_(options),
      registers_(options),
      phase_(options.initialised ? Phase::initialised : Phase::cold) {}

uint32_t Card::read_register(unsigned bar, size_t offset) {
  ++register_reads;
  require(bar == 0, "there is nothing to read at {:#x} of BAR 2", offset);
  if (offset - kMailboxAt < sizeof mailbox_) return mailbox_[(offset - kMailboxAt) / 4];
  if (offset == kFirmwareStateAt)
    return (crashed ? 1U << 31 : 0) | (phase_ == Phase::initialised ? 1 << 30 : 0);
  if (offset != kMailboxControlAt) return registers_.read(offset);
  // A look at a free mailbox takes it.
  if ((mailbox_control_ & kOwnerBits) == 0) mailbox_control_ = kDriverOwns;
  return mailbox_control_;
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  const auto word = static_cast<uint32_t>(value);
  if (bar == 2 || offset == kDoorbellAt || offset == kReleaseAt) {
    ++doorbells;
    if (crashed || !is_bus_master()) return;
    require(session_ != nullptr, "a doorbell rings before HELLO");
    if (bar == 2)
      session_->queues.write_doorbell_page(offset, size, value);
    else if (offset == kDoorbellAt)
      session_->queues.ring(word >> 15, word & 0x1fff);
    else
      session_->queues.release(word >> 16, word);
  } else if (offset - kMailboxAt <= kMailboxControlAt - kMailboxAt) {
    require((mailbox_control_ & kOwnerBits) == kDriverOwns,
            "the mailbox is written by one who does not own it");
    std::memcpy(offset == kMailboxControlAt ? &mailbox_control_ : &mailbox_[(offset - kMailboxAt) / 4],
                &value, size);
  } else if (offset == kChipResetAt) {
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

// The end of DMA stands for the function's reset, by which VFIO cleans up after a driver that was killed.
bool Card::step() try {
  if (!is_bus_master()) {
    session_.reset();
    hung &= (mailbox_control_ & kOwnerBits) == kFirmwareOwns;
  }
  if (crashed || hung || !is_bus_master()) return false;
  // What was rung before a command runs before it.
  const bool more = session_ && work();
  if (mailbox_control_ == (kFirmwareOwns | kHasMessage) && !meets_hang()) run_command();
  return more;
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
  return false;
}

bool Card::work() {
  auto& [queues, resources, port, offload] = *session_;
  for (; !queues.rung.empty(); queues.rung.pop_front()) {
    const auto found = queues.egress.find(queues.rung.front());
    if (found == queues.egress.end()) continue;
    const auto& [number, queue] = *found;
    if (queue.kind == Egress::Kind::shared_receive) resources.load(number);
    while (const auto request = hung ? std::nullopt : queues.fetch(number)) {
      if (queue.kind == Egress::Kind::ethernet)
        port.run(*request);
      else
        offload.run(queue, *request);
    }
  }
  for (const Bytes& frame : std::exchange(port.looped, {})) take(frame);
  queues.step();
  return offload.step() || !port.looped.empty();
}

// Each 8 bytes of a command are one little-endian register.
void Card::run_command() {
  Block command(sizeof mailbox_);
  for (size_t i = 0; i < mailbox_.size(); ++i) command.set({4 * i, 4}, mailbox_[i ^ 1]);
  const Bytes given(command.bytes.begin(), command.bytes.begin() + std::min(16 * command[{7, 1}], 64U));
  uint8_t status = 0;
  try {
    if (is_due(fail_after)) throw Setback{EIO};
    if (const std::string label = execute(command); !label.empty()) host.record(label, given);
  } catch (const Setback& setback) {
    status = setback.status;
  } catch (const Violation& violation) {
    host.complain(fmt::format("command {:#x}: {}", command[{0, 1}], violation.what()));
    status = EINVAL;
  }
  command.set({6, 1}, status);
  for (size_t i = 0; i < mailbox_.size(); ++i) mailbox_[i ^ 1] = command[{4 * i, 4}];
  mailbox_control_ = kDriverOwns | kHasMessage;
}

void Card::take(const Bytes& frame) {
  if (session_->port.accepts(frame) && !session_->offload.receive(frame)) session_->port.give_to_host(frame);
}

void Card::receive(Bytes frame) try {
  if (crashed || hung || !is_bus_master() || !session_ || !session_->port.is_up()) return;
  session_->port.count_arrival(frame);
  take(frame);
} catch (const std::exception& error) {
  host.complain(error.what());
  crashed = true;
}

bool Card::holds(uint64_t address, size_t size) const {
  return is_bus_master() && session_ && session_->queues.holds(address, size);
}

void Card::set_link(bool up) {
  session_->port.has_link = up;
  session_->port.announce();
}

}  // namespace rdmapmd::model::t6
