// The initialization segment at the start of BAR 0 (Linux's struct mlx5_init_seg), and reset.
#include "models/connectx4/card.h"

#include "models/connectx4/firmware.h"

namespace rdmapmd::model::connectx4 {
namespace {

namespace iseg {
constexpr size_t kFirmwareRevision = 0, kInterfaceRevision = 4, kQueueHigh = 0x10, kQueueLow = 0x14,
                 kDoorbell = 0x18, kInitializing = 0x1fc, kHealth = 0x200, kHealthSize = 0x40,
                 kCommandTimeout = 0xff8, kInitTimeout = 0xffc, kTimerHigh = 0x1000, kTimerLow = 0x1004,
                 kHealthCounter = 0x1010, kMsixTable = 0x2000;
}  // namespace iseg

Function::Identity identity_of(const Options& options, const Capabilities& caps) {
  const unsigned pf = options.generation == Generation::connectx4_lx ? 0x1015 : 0x101d;
  return {.vendor = 0x15b3,
          .device = static_cast<uint16_t>(pf + (options.virtual_function ? 1 : 0)),
          .class_code = options.infiniband ? 0x020700U : 0x020000U,
          .bar_sizes = {uint64_t{1} << (20 + caps.log_bar_mebibytes), 0},
          .msix_table = iseg::kMsixTable,
          .vectors = caps.vectors,
          .allows_narrow_reads = true,
          .has_flr = true,
          .has_vsc = !options.virtual_function};
}

}  // namespace

Card::Card(Host& machine, const Options& options, const Capabilities& chosen)
    : Function(machine, identity_of(options, chosen)),
      caps(chosen),
      options_(options),
      firmware_(std::make_unique<Firmware>(*this, options_, caps, has_cable_)) {}

Card::~Card() = default;

void Card::reset_function() {
  on_read_barrier();
  firmware_.reset();
  firmware_ = std::make_unique<Firmware>(*this, options_, caps, has_cable_);
  crashed = hung = false;
  queue_address_high_.reset();
  queue_address_low_ = 0;
  start_initializing(caps.boot_time);
}

void Card::start_initializing(Time duration) {
  ready_at_ = now() + duration;
  was_polled_ = was_seen_ready_ = false;
}

// The initializing bit reads as set at least once, so the driver must poll it even in a profile without
// delays.
bool Card::poll_initializing() {
  if (std::exchange(was_polled_, true) && now() >= ready_at_) was_seen_ready_ = true;
  return !was_seen_ready_;
}

uint32_t Card::read_register(unsigned /*bar*/, size_t offset) {
  using namespace iseg;
  constexpr uint32_t kCommandInterface = 5;
  const bool is_lx = options_.generation == Generation::connectx4_lx;
  ++register_reads;
  if (offset - kHealth < kHealthSize) return read_health(offset - kHealth);
  switch (offset) {
    case kFirmwareRevision: return htobe32(is_lx ? 29 << 16 | 14 : 36 << 16 | 22);
    case kInterfaceRevision: return htobe32(kCommandInterface << 16 | 1016);
    case kQueueHigh: return htobe32(queue_address_high_.value_or(0));
    case kQueueLow:
      return htobe32(queue_address_low_ | caps.log_command_slots << 4 | caps.log_command_stride);
    case kInitializing: return htobe32(poll_initializing() ? 1U << 31 : 0);
    case kCommandTimeout:
    case kInitTimeout: return 0;
    case kTimerHigh: return htobe32(static_cast<uint32_t>(cycles_of(now(), caps) >> 32));
    case kTimerLow: return htobe32(static_cast<uint32_t>(cycles_of(now(), caps)));
    case kHealthCounter: return htobe32((crashed ? health_counter_ : ++health_counter_) & 0xffffff);
    default: throw Violation("there is nothing to read at {:#x}", offset);
  }
}

// Linux's struct health_buffer. After a crash it reports an internal error of the firmware.
uint32_t Card::read_health(size_t offset) const {
  constexpr Field kAssertVariable{0, 4}, kFirmwareVersion{0x30, 4}, kSyndrome{0x3d, 1},
      kExtendedSyndrome{0x3e, 2};
  Block record(iseg::kHealthSize);
  if (crashed)
    record.set(kAssertVariable, 0xdead0001)
        .set(kFirmwareVersion, 1)
        .set(kSyndrome, 1)
        .set(kExtendedSyndrome, 0x8a);
  return record.raw<uint32_t>(offset / 4 * 4);
}

void Card::write_register(unsigned /*bar*/, size_t offset, unsigned size, uint64_t value) {
  using namespace iseg;
  if (offset >= Hca::kFirstUar * kPage) {
    ++doorbells;
    if (!is_alive()) return;
    require(firmware_->hca != nullptr, "a UAR is written while the HCA is not running");
    return firmware_->hca->ring(static_cast<uint32_t>(offset / kPage), offset % kPage, Block(8).put(0, value),
                                size);
  }
  const uint32_t word = be32toh(static_cast<uint32_t>(value));
  require(size == 4 && (offset == kQueueHigh || offset == kQueueLow || offset == kDoorbell),
          "{} bytes may not be written at {:#x}", size, offset);
  require(was_seen_ready_, "{:#x} is written before the driver has seen the initializing bit clear", offset);
  if (offset == kQueueHigh) {
    queue_address_high_ = word;
  } else if (offset == kQueueLow) {
    require(queue_address_high_ && word % kPage == 0,
            "the command queue's address is not aligned, or lacks its high half");
    firmware_->set_queue(uint64_t{*queue_address_high_} << 32 | word);
    queue_address_low_ = word;
    start_initializing(caps.stall_time);
  } else if (!crashed) {
    firmware_->ring(word);
  }
}

// A violation outside a command has no status to fail with, so it is a health error.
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
    do more = firmware_->hca && firmware_->hca->step();
    while (firmware_->step());
  });
  return more;
}

void Card::receive(Bytes frame) {
  or_crash([&] {
    if (firmware_->hca) firmware_->hca->receive_from_cable(std::move(frame));
  });
}

bool Card::holds(uint64_t address, size_t size) const {
  return is_bus_master() && firmware_->holds({address, size});
}

bool Card::is_shut_down() const { return !firmware_->is_enabled() && !was_abandoned; }

void Card::break_srq(uint32_t number) { firmware_->hca->break_srq(number); }

}  // namespace rdmapmd::model::connectx4
