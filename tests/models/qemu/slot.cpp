#include "models/qemu/slot.h"

#include <fmt/ranges.h>

namespace rdmapmd::model {
namespace {

// The messages that x-pci-proxy-dev exchanges with a device process.
enum class Kind : int {
  memory_map,
  reply,
  config_write,
  config_read,
  bar_write,
  bar_read,
  interrupts,
  reset
};

struct Header {
  Kind kind;
  size_t size;
};

union Body {
  struct {
    uint32_t offset, value, size;
  } config;
  struct {
    uint64_t address, value;
    unsigned size;
  } bar;
  std::array<uint64_t, 24> memory_map;
};

}  // namespace

Slot::Slot(Machine& machine, unsigned number, const CardOptions& options, const std::string& trace_file)
    : machine_(machine), number_(number), trace_(trace_file), card_(make_card(*this, options)) {}

std::string Slot::qemu_device() const {
  return fmt::format("x-pci-proxy-dev,id=model{0},addr={0:x}.0,fd={1}", number_, proxy.theirs());
}

bool Slot::serve(const std::function<void()>& run_models) {
  Header header{};
  Body body{};
  if (recv(proxy.ours(), &header, sizeof header, MSG_WAITALL) != sizeof header || header.size > sizeof body)
    return false;
  if (header.size != 0) recv(proxy.ours(), &body, header.size, MSG_WAITALL);
  struct {
    Header header;
    uint64_t value;
  } reply{{Kind::reply, sizeof(uint64_t)}, 0};
  switch (header.kind) {
    case Kind::config_write: write_config(body.config.offset, body.config.size, body.config.value); break;
    case Kind::config_read: reply.value = card_->read_config(body.config.offset, body.config.size); break;
    case Kind::bar_write: card_->write(body.bar.address, body.bar.size, body.bar.value); break;
    case Kind::bar_read: reply.value = card_->read(body.bar.address, body.bar.size); break;
    case Kind::reset: card_->reset_function(); break;
    default: return true;
  }
  run_models();
  return send(proxy.ours(), &reply, sizeof reply, MSG_NOSIGNAL) == sizeof reply;
}

void Slot::write_config(unsigned offset, unsigned size, uint32_t value) {
  if (offset == BackDoor::kSkipRegister) {
    skipped_ += Time(value);
    return;
  }
  if (offset != BackDoor::kRegister) return card_->write_config(offset, size, value);
  if ((back_door_ == nullptr) != (value == 0)) sent_.clear();
  back_door_ = value == 0 ? nullptr : reinterpret_cast<BackDoor*>(machine_.physical(value * kPage));
  if (back_door_ == nullptr) {
    card_->garble = nullptr;
    return;
  }
  if (const auto corruption = std::exchange(back_door_->corruption, {})) card_->garble = corruption->hook();
  if (const uint32_t srq = std::exchange(back_door_->srq_to_break, 0); srq != 0) card_->break_srq(srq - 1);
  while (auto frame = back_door_->to_card.pop()) card_->receive(std::move(*frame));
}

bool Slot::step() {
  const bool more = card_->step();
  while (back_door_ != nullptr && !sent_.empty() && back_door_->from_card.push(sent_.front()))
    sent_.pop_front();
  return more;
}

void Slot::receive_frame(const Bytes& frame) {
  if (back_door_ == nullptr) card_->receive(frame);
}

// Without -icount, the guest's clocks follow the host's monotonic one.
Time Slot::now() const {
  return std::chrono::duration_cast<Time>(std::chrono::steady_clock::now() - start_) + skipped_;
}

void Slot::complain(const std::string& what) {
  if (card_->garble) return;  // corrupt data excuses the driver's mistakes
  if (++complaints > 100) return;
  fmt::print("# the model in slot {} complains: {}\n", number_, what);
  std::fflush(stdout);
}

void Slot::record(const std::string& label, std::span<const uint8_t> bytes) {
  constexpr size_t kMaxPerLabel = 64;
  std::set<Bytes>& known = recorded_[label];
  if (known.size() < kMaxPerLabel && known.emplace(bytes.begin(), bytes.end()).second)
    trace_ << fmt::format("{}:{:02x}\n", label, fmt::join(bytes, "")) << std::flush;
}

}  // namespace rdmapmd::model
