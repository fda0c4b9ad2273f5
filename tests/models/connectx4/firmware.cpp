#include "models/connectx4/firmware.h"

namespace rdmapmd::model::connectx4 {
namespace {

bool may_need_pages(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kAll{CREATE_MKEY,    CREATE_CQ, CREATE_QP, CREATE_RMP,
                            CREATE_XRC_SRQ, CREATE_RQ, CREATE_SQ, CREATE_FLOW_TABLE};
  return std::ranges::count(kAll, opcode) != 0;
}

bool may_free_pages(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kAll{DESTROY_MKEY, DESTROY_CQ, DESTROY_QP, DESTROY_RMP, DESTROY_XRC_SRQ};
  return std::ranges::count(kAll, opcode) != 0;
}

Block adapter_parameters() {
  constexpr std::string_view kPsid = "MT_0000000000";
  Block block = Block(0x100).set(bits(0xc8, 24), 0x0002c9).set(bits(0xf0, 16), 0x15b3);
  std::ranges::copy(kPsid, &block.bytes[0xf0]);
  return block;
}

}  // namespace

void Firmware::set_queue(uint64_t address) {
  require(!is_enabled(), "the command queue is moved while the HCA is enabled: the function needs a reset");
  queue_.emplace(card_, caps_, address);
}

void Firmware::ring(uint32_t slots) {
  require(queue_.has_value(), "the command doorbell rings before there is a queue");
  queue_->ring(slots);
}

bool Firmware::holds(Extent extent) const {
  return (queue_ && (is_enabled() || !queue_->posted.empty()) && queue_->overlaps(extent)) ||
         pages_.overlaps(extent) || (hca && hca->memory.overlaps(extent));
}

// Only a command that starts after the EQ for command events exists gets an event.
bool Firmware::step() {
  if (!queue_) return false;
  const auto next =
      std::ranges::find_if(queue_->posted, [this](auto& each) { return is_ready(each.second); });
  if (next == queue_->posted.end()) return false;
  const unsigned slot = next->first;
  const bool has_event = hca && hca->eq_of(Event::command) != nullptr;
  run(next->second);
  queue_->complete(slot);
  if (has_event && hca) hca->raise(Event::command, Block(Eq::kEntrySize).set(eqe::kCommandSlots, 1U << slot));
  return true;
}

bool Firmware::is_ready(CommandQueue::Posted& posted) {
  constexpr unsigned kStallInterval = 16;
  const Opcode opcode = posted.command.opcode();
  if (!posted.due && !card_.should_hang()) {
    posted.due = card_.now() + (opcode == Opcode::INIT_HCA          ? caps_.init_hca_time
                                : ++commands_ % kStallInterval == 0 ? caps_.stall_time
                                                                    : Time{});
    posted.must_fail = is_due(card_.fail_after);
    if (hca && !posted.must_fail && may_need_pages(opcode)) request_pages(pages_.on_create());
  }
  return !card_.hung && card_.now() >= posted.due && !(hca && may_need_pages(opcode) && pages_.is_waiting());
}

void Firmware::request_pages(int32_t count) {
  if (count == 0) return;
  hca->raise(Event::page_request, Block(Eq::kEntrySize).set(eqe::kPages, static_cast<uint32_t>(count)));
  if (count < 0 || hca->eq_of(Event::page_request) != nullptr) return;
  card_.host.complain("the firmware needs pages, and no EQ takes its requests");
  pages_.refuse();
}

// Unknown bits are found only after the command has been executed, so the command still succeeds.
void Firmware::run(CommandQueue::Posted& posted) {
  constexpr size_t kMaxRecorded = 4096;
  Command& command = posted.command;
  const auto fail = [&](Status status) {
    std::ranges::fill(command.out.bytes, 0);
    command.out.set(bits(0, 8), static_cast<uint8_t>(status))
        .set(bits(0x20, 32), 0x5d0000U | static_cast<uint16_t>(command.opcode()));
  };
  bool is_executed = false;
  try {
    if (posted.must_fail && command.opcode() == Opcode::MANAGE_PAGES && hca) pages_.refuse();
    if (posted.must_fail) throw ExpectedFailure{Status::internal_error};
    if (may_need_pages(command.opcode()) && pages_.take_refusal())
      throw ExpectedFailure{Status::no_resources};
    execute(command);
    is_executed = true;
    const Block& input = command.in.whole();
    card_.host.record(command.name() + (command.subject.empty() ? "" : " ") + command.subject,
                      input.slice(0, std::min(input.bytes.size(), kMaxRecorded)));
    if (may_free_pages(command.opcode())) request_pages(pages_.on_destroy());
    command.in.require_all_read();
  } catch (const ExpectedFailure& failure) {
    fail(failure.status);
  } catch (const Violation& violation) {
    card_.host.complain(command.name() + ": " + violation.what());
    const auto* error = dynamic_cast<const CommandError*>(&violation);
    if (!is_executed) fail(error != nullptr ? error->status : Status::bad_parameter);
  }
}

void Firmware::require_phase(Phase least, Phase most) const {
  constexpr std::array kAfter{
      "a reset or DISABLE_HCA",       "ENABLE_HCA", "SET_ISSI",    "QUERY_PAGES for booting",
      "QUERY_PAGES for initialising", "INIT_HCA",   "TEARDOWN_HCA"};
  if (phase_ < least || phase_ > most)
    throw CommandError(Status::bad_system_state, "it is out of order after {}",
                       kAfter.at(static_cast<size_t>(phase_)));
  if (least >= Phase::booted && !hca && pages_.is_waiting())
    throw CommandError(Status::bad_system_state, "the firmware lacks pages that it has asked for");
}

// The order is that of Linux's mlx5_function_enable and mlx5_function_open.
void Firmware::execute(Command& command) {
  using enum Phase;
  constexpr uint32_t kHostEndianness = 0x7004;
  switch (command.opcode()) {
    case Opcode::ENABLE_HCA: require_phase(disabled, disabled), phase_ = enabled; return;
    case Opcode::QUERY_ISSI:
      require_phase(enabled, torn_down);
      command.out.set(bits(0x50, 16), phase_ == enabled ? 0 : 1);
      return command.reply(0x6c, Block(4).set({0, 4}, 1 << 1));
    case Opcode::SET_ISSI:
      require_phase(enabled, enabled);
      require(command.in[bits(0x50, 16)] == 1, "the card has only ISSI 1");
      phase_ = issi_set;
      return;
    case Opcode::QUERY_PAGES: return query_pages(command);
    case Opcode::MANAGE_PAGES:
      return require_phase(issi_set, torn_down), pages_.manage(command, phase_ == running);
    case Opcode::QUERY_HCA_CAP: return require_phase(booted, running), hca_cap_.query(command);
    case Opcode::SET_HCA_CAP: return require_phase(booted, booted), hca_cap_.set(command);
    case Opcode::QUERY_ADAPTER:
      return require_phase(booted, running), command.reply(0x10, adapter_parameters());
    case Opcode::NOP: return require_phase(enabled, torn_down);
    case Opcode::INIT_HCA:
      require_phase(sized, sized);
      require(pages_.size() == caps_.boot_pages + caps_.init_pages, "the firmware lacks pages");
      require(knows_endianness_ || options_.virtual_function, "HOST_ENDIANNESS has not been set");
      hca = std::make_unique<Hca>(card_, options_, caps_, hca_cap_.current, has_cable_);
      phase_ = running;
      return;
    case Opcode::TEARDOWN_HCA:
      require_phase(running, running);
      hca->check_empty();
      hca.reset();
      phase_ = torn_down;
      return;
    case Opcode::DISABLE_HCA:
      require_phase(enabled, torn_down);
      require(phase_ != running, "TEARDOWN_HCA must come first");
      require(pages_.size() == 0, "the firmware still has {} pages", pages_.size());
      pages_.need(0);
      hca_cap_.current = HcaCap(options_, caps_).current;
      phase_ = disabled, knows_endianness_ = false;
      return;
    case Opcode::ACCESS_REG:
      if (command.in[bits(0x50, 16)] == kHostEndianness) return set_host_endianness(command);
      [[fallthrough]];
    default: return require_phase(running, running), hca->execute(command);
  }
}

void Firmware::query_pages(Command& command) {
  enum : uint8_t { kBoot = 1, kInit };
  const bool boots = command.op_mod() == kBoot;
  require(boots || command.op_mod() == kInit, "there is no op_mod {}", command.op_mod());
  command.subject = boots ? "boot" : "init";
  const Phase before = boots ? Phase::issi_set : Phase::booted;
  require_phase(before, before);
  command.out.set(bits(0x60, 32), pages_.need(caps_.boot_pages + (boots ? 0 : caps_.init_pages)));
  phase_ = boots ? Phase::booted : Phase::sized;
}

// A little-endian host writes 0 to this register, so any bit that is set is reported as unknown.
void Firmware::set_host_endianness(Command& command) {
  command.subject = "HOST_ENDIANNESS";
  require_phase(Phase::booted, Phase::booted);
  require(!options_.virtual_function, "only a PF may set the host's endianness");
  require(command.op_mod() == 0, "the register is only for writing");
  command.in.require_size(0x20);
  knows_endianness_ = true;
}

}  // namespace rdmapmd::model::connectx4
