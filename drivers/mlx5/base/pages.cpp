#include "mlx5/base/pages.h"

#include "common/mellanox/log.h"
#include "support/rollback.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint64_t kFirmwarePage = 4096, kPagesPerChunk = 64;
constexpr Field kFunctionId{0x50, 16}, kPageCount{0x60, 32};

enum PageOp : uint8_t { kCannotGive, kGive, kTake };

Mailbox<> manage_pages(PageOp op, uint32_t function, uint32_t count) {
  return Mailbox(Op::MANAGE_PAGES, op).set(kFunctionId, function).set(kPageCount, count);
}

}  // namespace

// The firmware may need a moment to let go of its pages (mlx5_reclaim_root_pages).
FirmwarePages::~FirmwarePages() {
  if (!error_state_.has_failed() &&
      !pci::wait_until(std::chrono::seconds(5), [this] { return reclaim_all(); }))
    error_state_.fail_device("its firmware does not return its pages");
}

// Returns true once all the pages are back, or a command has failed.
bool FirmwarePages::reclaim_all() noexcept try {
  while (given != 0 && reclaim(own_function_, static_cast<uint32_t>(given)) != 0) continue;
  return given == 0;
} catch (const std::exception& error) {
  error_state_.fail_device(error.what());
  return true;
}

void FirmwarePages::give_for(Stage stage) {
  const Mailbox wanted = commands_.run(Mailbox(Op::QUERY_PAGES, static_cast<uint32_t>(stage)));
  own_function_ = wanted.get(kFunctionId);
  const auto count = static_cast<int32_t>(wanted.get(kPageCount));
  if (count <= 0) return;
  try {
    give(own_function_, static_cast<uint32_t>(count));
  } catch (const std::bad_alloc&) {
    throw Failure(ENOMEM, "the card's firmware needs {} MiB more of EAL's memory", count / 256 + 1);
  }
}

// If the pages cannot be allocated, the firmware is told so. If it refuses the MANAGE_PAGES that answers its
// request, nothing more is sent (give_pages).
void FirmwarePages::on_request(uint32_t function, int32_t count) noexcept try {
  if (count > 0) return give(function, static_cast<uint32_t>(count));
  for (uint32_t left = -static_cast<uint32_t>(count), taken = 1; left != 0 && taken != 0; left -= taken)
    taken = reclaim(function, left);
} catch (const CommandFailure& failure) {
  kLog(RTE_LOG_WARNING, "{}", failure.what());
} catch (const std::exception&) {
  if (count <= 0 || error_state_.has_failed()) return;
  ++refused_requests;
  kLog(RTE_LOG_WARNING,
       "the card's firmware did not get the {} pages that it asked for: give EAL more memory", count);
  try_quietly([&] { commands_.run(manage_pages(kCannotGive, function, 0)); });
}

void FirmwarePages::give(uint32_t function, uint32_t count) {
  std::vector<Be64> addresses;
  Rollback allocated([&] {
    for (const uint64_t address : addresses) free(address);
  });
  for (uint64_t search_from = 0; addresses.size() < count;) {
    if (addresses.size() == addresses.capacity()) addresses.reserve(2 * addresses.size() + kPagesPerChunk);
    addresses.emplace_back(allocate(search_from));
  }
  commands_.run(manage_pages(kGive, function, count), addresses);
  allocated.cancel();
}

uint32_t FirmwarePages::reclaim(uint32_t function, uint32_t count) {
  constexpr uint32_t kBatch = (CommandQueue::kReservedBytes - 16) / sizeof(Be64);
  count = std::min(count, kBatch);
  Mailbox<CommandQueue::kReservedBytes> output;
  commands_.run(manage_pages(kTake, function, count), {},
                std::span(output.bytes).first(16 + count * sizeof(Be64)));
  const uint32_t taken = std::min(output.get({0x40, 32}), count);
  for (uint32_t i = 0; i < taken; ++i) free(output.get64(0x80 + 64 * i));
  return taken;
}

uint64_t FirmwarePages::allocate(uint64_t& search_from) {
  auto found = std::find_if(chunks_.lower_bound(search_from), chunks_.end(),
                            [](const auto& each) { return each.second.given_mask != UINT64_MAX; });
  if (found == chunks_.end()) {
    auto memory = std::make_unique<pci::DmaBuffer>(space_, kPagesPerChunk * kFirmwarePage);
    const uint64_t address = memory->address();
    found = chunks_.emplace(address, Chunk{std::move(memory)}).first;
  }
  const auto page = static_cast<uint64_t>(std::countr_one(found->second.given_mask));
  found->second.given_mask |= uint64_t{1} << page;
  ++given;
  return (search_from = found->first) + page * kFirmwarePage;
}

void FirmwarePages::free(uint64_t address) {
  auto found = chunks_.upper_bound(address);
  const uint64_t page =
      found != chunks_.begin() ? (address - (--found)->first) / kFirmwarePage : kPagesPerChunk;
  if (page >= kPagesPerChunk || (found->second.given_mask >> page & 1) == 0)
    return error_state_.fail_device("its firmware returns a page that it was not given");
  found->second.given_mask &= ~(uint64_t{1} << page);
  --given;
  if (found->second.given_mask == 0) chunks_.erase(found);
}

}  // namespace rdmapmd::mlx5
