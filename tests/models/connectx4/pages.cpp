#include "models/connectx4/pages.h"

namespace rdmapmd::model::connectx4 {
namespace {

// The firmware writes this at the start of a page, to see whether the driver still uses it.
Block mark_of(uint64_t page) { return Block(8).set({0, 8}, ~page); }

}  // namespace

uint32_t FirmwarePages::need(uint32_t total) {
  needed_ = total;
  return wanted_ = total - std::min(total, static_cast<uint32_t>(pages_.size()));
}

void FirmwarePages::manage(Command& command, bool is_running) {
  enum : uint8_t { kCannotGive, kGive, kTake };
  // The firmware returns fewer pages at a time than a driver may ask for.
  constexpr uint32_t kMostAtOnce = 500;
  const uint32_t count = command.in[bits(0x60, 32)];
  switch (command.op_mod()) {
    case kCannotGive:
      command.subject = "refuse";
      require(count == 0 && is_waiting(), "the driver refuses pages that the firmware has not asked for");
      return refuse();
    case kGive: command.subject = "give"; return give(command.in.at(0x10), count);
    case kTake:
      command.subject = "take";
      require(count != 0, "no page is asked for");
      if (command.out.bytes.size() < 0x10 + size_t{8} * count)
        throw CommandError(Status::bad_output_length, "the output has no room for {} pages", count);
      return take_back(command,
                       std::min({count, kMostAtOnce,
                                 is_running ? std::exchange(offered_, 0) : static_cast<uint32_t>(size())}));
    default: throw CommandError(Status::bad_parameter, "there is no op_mod {}", command.op_mod());
  }
}

void FirmwarePages::give(const Input& list, uint32_t count) {
  require(count != 0 && count <= wanted_, "{} pages are given, and the firmware asked for {}", count,
          wanted_);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t page = list.wide({8 * i, 8});
    require(page % kPage == 0 && !pages_.contains(page), "page {:#x} is not aligned, or is given twice",
            page);
    card_.dma_write_intact(page, mark_of(page).bytes);
    pages_.insert(page);
  }
  wanted_ -= count;
}

// The pages come back in another order than they were given in.
void FirmwarePages::take_back(Command& command, uint32_t count) {
  command.out.set(bits(0x40, 32), count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t page = pages_.extract(i % 2 == 0 ? pages_.begin() : std::prev(pages_.end())).value();
    card_.require_unchanged(page, mark_of(page), "a page of the firmware");
    command.out.set({0x10 + 8 * i, 8}, page);
  }
}

int32_t FirmwarePages::on_create() {
  constexpr uint32_t kLongestInterval = 1024;
  if (is_waiting() || --until_request_ != 0) return 0;
  until_request_ = interval_ = std::min(2 * interval_, kLongestInterval);
  wanted_ = caps_.pages_per_request;
  return static_cast<int32_t>(wanted_);
}

int32_t FirmwarePages::on_destroy() {
  constexpr uint32_t kInterval = 4;
  if (++destroyed_ % kInterval != 0 || offered_ != 0 || size() <= needed_) return 0;
  offered_ = static_cast<uint32_t>(size() - needed_ + 1) / 2;
  return -static_cast<int32_t>(offered_);
}

bool FirmwarePages::overlaps(Extent extent) const {
  const auto next = pages_.lower_bound(extent.address / kPage * kPage);
  return next != pages_.end() && *next < extent.address + extent.size;
}

}  // namespace rdmapmd::model::connectx4
