#include "models/connectx4/command_queue.h"

#include <numeric>

namespace rdmapmd::model::connectx4 {
namespace {

// Linux's struct mlx5_cmd_layout.
namespace entry_field {
constexpr size_t kSize = 64, kInput = 0x10, kOutput = 0x20, kInlineBytes = 16;
constexpr Field kType{0, 1}, kReserved{1, 3}, kInputLength{4, 4}, kInputBlock{8, 8}, kOutputBlock{0x30, 8},
    kOutputLength{0x38, 4}, kToken{0x3c, 1}, kReservedAndStatus{0x3e, 2, 1}, kDeliveryStatus{0x3f, 1, 1},
    kOwner{0x3f, 1, 0, 1};
}  // namespace entry_field

// Linux's struct mlx5_cmd_prot_block.
namespace mailbox {
constexpr size_t kSize = 0x240, kDataBytes = 0x200, kAlignment = 1024;
constexpr Field kNext{0x230, 8}, kNumber{0x238, 4}, kToken{0x23d, 1}, kSignatures{0x23e, 2};
}  // namespace mailbox

// MLX5_CMD_DELIVERY_STAT_* in Linux.
enum Delivery : uint8_t {
  kDelivered,
  kBadSignature,
  kBadToken,
  kBadBlockNumber,
  kMisalignedOutput,
  kMisalignedInput,
  kBadInputLength = 7,
  kBadOutputLength,
  kReservedSet,
  kBadType = 0x10,
};

struct DeliveryError {
  Delivery status;
  const char* what;
};

void deliver_if(bool condition, Delivery otherwise, const char* what) {
  if (!condition) throw DeliveryError{otherwise, what};
}

bool is_signed(std::span<const uint8_t> bytes) {
  return std::accumulate(bytes.begin(), bytes.end(), 0, std::bit_xor()) == 0xff;
}

}  // namespace

CommandQueue::CommandQueue(Function& card, const Capabilities& caps, uint64_t address)
    : card_(card), caps_(caps), address_(address), watch_(card, {address, kPage}) {}

void CommandQueue::ring(uint32_t slots) {
  require(slots != 0 && uint64_t{slots} >> (1U << caps_.log_command_slots) == 0,
          "the command doorbell is {:#x}", slots);
  for (unsigned slot = 0; slot < 32; ++slot) {
    if ((slots >> slot & 1) == 0) continue;
    const Block entry = card_.dma_read(address_of(slot), entry_field::kSize);
    require(!posted.contains(slot), "command slot {} is rung while it is busy", slot);
    require(entry.has(entry_field::kOwner), "command slot {} is rung, but is software's", slot);
    card_.require_published({address_of(slot), entry_field::kSize}, "a command");
    try {
      posted.emplace(slot, fetch(entry));
    } catch (const DeliveryError& error) {
      card_.host.complain(fmt::format("command slot {}: {}", slot, error.what));
      release(slot, entry, error.status);
    }
  }
}

CommandQueue::Posted CommandQueue::fetch(const Block& entry) const {
  using namespace entry_field;
  constexpr uint32_t kPcieTransport = 7, kStatusAndSyndrome = 8, kLongest = 1 << 28;
  const size_t in_length = entry[kInputLength], out_length = entry[kOutputLength];
  deliver_if(entry[kType] == kPcieTransport, kBadType, "the type is not 7");
  deliver_if(is_signed(entry.bytes), kBadSignature, "the signature is wrong");
  deliver_if(!entry.has(kReserved) && !entry.has(kReservedAndStatus), kReservedSet, "a reserved bit is set");
  deliver_if(entry.has(kToken), kBadToken, "the token is 0");
  deliver_if(in_length >= kInlineBytes && in_length < kLongest, kBadInputLength,
             "the input's length is wrong");
  deliver_if(out_length >= kStatusAndSyndrome && out_length < kLongest, kBadOutputLength,
             "the output's length is wrong");

  Block input(kInlineBytes);
  std::ranges::copy(entry.slice(kInput, kInlineBytes), input.bytes.begin());
  for (const uint64_t block : follow_chain(entry.wide(kInputBlock), in_length, entry[kToken], false))
    std::ranges::copy(card_.dma_read(block, mailbox::kDataBytes).bytes, std::back_inserter(input.bytes));
  input.bytes.resize(in_length);
  return {entry,
          {Input(input), Block(std::max(out_length, kInlineBytes))},
          follow_chain(entry.wide(kOutputBlock), out_length, entry[kToken], true)};
}

// Linux signs no block, so a block may be unsigned. It may not be signed wrongly.
std::vector<uint64_t> CommandQueue::follow_chain(uint64_t first, size_t length, uint32_t token,
                                                 bool writes) const {
  using namespace mailbox;
  std::vector<uint64_t> blocks;
  for (uint64_t address = first; entry_field::kInlineBytes + blocks.size() * kDataBytes < length;) {
    deliver_if(address != 0 && address % kAlignment == 0, writes ? kMisalignedOutput : kMisalignedInput,
               "a mailbox block is missing, or is not aligned to 1 KiB");
    card_.locate(address, writes);
    const Block block = card_.dma_read(address, kSize);
    deliver_if(block[kNumber] == blocks.size(), kBadBlockNumber, "a mailbox block has the wrong number");
    deliver_if(block[kToken] == token, kBadToken, "a mailbox block lacks the entry's token");
    deliver_if(!block.has(kSignatures) || is_signed(block.slice(kDataBytes, kSize - kDataBytes - 1)),
               kBadSignature, "a mailbox block has the wrong signature");
    blocks.push_back(std::exchange(address, block.wide(kNext)));
  }
  return blocks;
}

void CommandQueue::complete(unsigned slot) {
  using namespace entry_field;
  Posted done = std::move(posted.extract(slot).mapped());
  card_.require_unchanged(address_of(slot), done.entry, "a command");
  std::span<const uint8_t> rest = done.command.out.bytes;
  std::ranges::copy(rest.first(kInlineBytes), &done.entry.bytes[kOutput]);
  rest = rest.subspan(kInlineBytes);
  for (const uint64_t block : done.output_blocks) {
    const size_t size = std::min(rest.size(), mailbox::kDataBytes);
    card_.dma_write_intact(block, rest.first(size));
    rest = rest.subspan(size);
  }
  release(slot, done.entry, kDelivered);
}

void CommandQueue::release(unsigned slot, Block entry, uint8_t delivery_status) {
  entry.set(entry_field::kDeliveryStatus, delivery_status).set(entry_field::kOwner, 0);
  if (card_.garble)
    card_.dma_write_intact(address_of(slot), entry.bytes);
  else
    card_.dma_write_entry(address_of(slot), entry.bytes);
}

}  // namespace rdmapmd::model::connectx4
