// The card's registers, and the running of commands.
#include "models/mellanox/card.h"

#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

constexpr size_t kCommandAt = 0x80680, kErrorBufferSize = 64;
constexpr Field kStatus{24, 1}, kGo{24, 4, 23, 1}, kByEvent{24, 4, 22, 1}, kToggle{24, 4, 21, 1}, kOut{12, 8};

}  // namespace

Card::Card(Host& machine, const Identity& description) : Function(machine, description) {}
Card::~Card() = default;

uint32_t Card::read_register(unsigned bar, size_t offset) {
  ++register_reads;
  if (bar == 0 && offset - kCommandAt < command_.bytes.size())
    return command_.raw<uint32_t>(offset - kCommandAt);
  if (bar == 0 && offset - kErrorBufferAt < kErrorBufferSize) return crashed ? htobe32(0xdead0001) : 0;
  throw Violation("there is nothing to read at {:#x} of BAR {}", offset, bar);
}

void Card::write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) {
  if (bar == 2) {
    ++doorbells;
    if (!is_alive()) return;
    if (!hca_) throw Violation("a doorbell rings before INIT_HCA");
    return hca_->ring(offset, size, value);
  }
  const auto word = static_cast<uint32_t>(value);
  if (size == 4 && offset - kCommandAt < command_.bytes.size()) {
    if (command_.has(kGo)) throw Violation("the command register is written while it is busy");
    command_.put(offset - kCommandAt, word);
  } else if (size == 4 && offset == kResetAt && be32toh(word) == 1) {
    reset();
  } else {
    throw Violation("{:#x} may not be written at {:#x} of BAR 0", value, offset);
  }
}

void Card::reset() {
  hca_.reset();
  for (PageList* pages : {&firmware_, &aux_, &context_memory_}) pages->clear();
  phase_ = Phase::cold;
  crashed = hung = false;
  command_ = Block(command_.bytes.size());
  clear_config();
}

// What breaks a rule outside a command has no one to be refused to.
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
    // What was rung before a command runs before it.
    if (hca_) more = hca_->step();
    if (!command_.has(kGo) || meets_hang()) return;
    run_command();
    if (hca_) more = hca_->step();
  });
  return more;
}

void Card::run_command() {
  Command command{*this,
                  static_cast<Opcode>(command_[{24, 4, 0, 12}]),
                  command_[{24, 4, 12, 4}],
                  command_[{8, 4}],
                  command_.wide({0, 8}),
                  command_.wide(kOut)};
  Status status{};
  try {
    check_toggle(command_.has(kToggle));
    if (is_due(fail_after)) throw Setback{Status::internal_error};
    execute(command);
    host.record(command.name() + (command.subject.empty() ? "" : " ") + command.subject, command.inbox.bytes);
  } catch (const Setback& setback) {
    status = setback.status;
  } catch (const Refusal& refusal) {
    host.complain(command.name() + ": " + refusal.what());
    status = refusal.status;
  }
  command_.set(kOut, command.out).set(kStatus, static_cast<uint8_t>(status)).set(kGo, 0);
  if (command_.has(kByEvent) && hca_)
    hca_->raise(Event::command, Block(32)
                                    .set({6, 2}, command_[{20, 2}])
                                    .set({0xf, 1}, static_cast<uint8_t>(status))
                                    .set({0x10, 8}, command.out));
}

void Card::receive(Bytes frame) {
  or_crash([&] {
    if (hca_ && hca_->ports.back()->wiring.has_link)
      hca_->receive(hca_->ports.back()->wiring.number, std::move(frame));
  });
}

bool Card::holds(uint64_t address, size_t size) const {
  return is_bus_master() && (firmware_.holds(address, size) || aux_.holds(address, size) ||
                             context_memory_.holds(address, size));
}

void Card::break_srq(uint32_t number) { hca_->break_srq(number); }

void Card::set_link(bool up) { hca_->ports.back()->set_link(up); }

}  // namespace rdmapmd::model::mellanox
