#include "mlx5/base/command_queue.h"

#include <numeric>

#include "rdmadev/trace.h"

namespace rdmapmd::mlx5 {

// struct mlx5_cmd_layout. It holds the first 16 bytes of the input and of the output, and chains of mailbox
// blocks hold the rest.
struct CommandQueue::Entry {
  static constexpr uint8_t kPcieTransport = 7, kHwOwned = 1;
  static constexpr size_t kInline = 16;

  uint8_t type;
  Reserved<3> reserved0;
  Be32 input_length;
  Be64 input_blocks;
  std::array<uint8_t, kInline> input, output;
  Be64 output_blocks;
  Be32 output_length;
  uint8_t token, signature, reserved1;
  uint8_t status_own;
};

namespace {

using namespace std::chrono_literals;

// struct mlx5_init_seg
constexpr pci::Register32 kInterfaceRevision{0x04}, kQueueAddressHigh{0x10}, kQueueAddressLow{0x14},
    kCommandDoorbell{0x18}, kInitializing{0x1fc};
constexpr auto kCommandTimeout = 60s;

// struct mlx5_cmd_prot_block. Like Linux, the driver computes the signature of a command entry, but not those
// of its mailbox blocks.
struct MailboxBlock {
  static constexpr size_t kData = 512, kStride = 1024;

  std::array<uint8_t, kData> data;
  Reserved<48> reserved0;
  Be64 next;
  Be32 number;
  uint8_t reserved1, token;
  Reserved<2> signatures;
};
static_assert(offsetof(MailboxBlock, token) == 0x23d);

// The blocks of a command's input or output, which hold all but its first 16 bytes.
class BlockChain {
 public:
  static size_t memory_for(size_t length) {
    return (length - 16 + MailboxBlock::kData - 1) / MailboxBlock::kData * MailboxBlock::kStride;
  }

  // The chain is built in `reserved` if it fits there, and otherwise in a new buffer.
  BlockChain(pci::DmaSpace& space, const pci::DmaBuffer& reserved, size_t length, uint8_t token)
      : size_(memory_for(length)), memory_(size_ <= reserved.size() ? reserved : own_.emplace(space, size_)) {
    for (size_t at = 0, next = 0; at < size_; at = next) {
      next = at + MailboxBlock::kStride;
      view<MailboxBlock>(memory_.data() + at) = {.next = next < size_ ? memory_.address() + next : 0,
                                                 .number = static_cast<uint32_t>(at / MailboxBlock::kStride),
                                                 .token = token};
    }
  }

  [[nodiscard]] uint64_t address() const { return size_ != 0 ? memory_.address() : 0; }
  [[nodiscard]] uint8_t& operator[](size_t offset) const {
    return memory_
        .data()[offset / MailboxBlock::kData * MailboxBlock::kStride + offset % MailboxBlock::kData];
  }

 private:
  const size_t size_;
  std::optional<pci::DmaBuffer> own_;
  const pci::DmaBuffer& memory_;
};

std::string_view name_of(Op opcode) {
  switch (opcode) {
#define RDMAPMD_NAME(name, code) \
  case Op::name: return #name;
    RDMAPMD_MLX5_COMMANDS(RDMAPMD_NAME)
  }
  return {};
}

// Throws Failure unless the command has succeeded. The syndrome tells the card's vendor the exact cause.
void check_status(Op opcode, uint32_t status, uint32_t syndrome) {
  const auto refuse = [&](int code, std::string_view meaning) {
    throw CommandFailure(code, "the firmware command {} failed with status {:#x} and syndrome {:#x}: {}",
                         name_of(opcode), status, syndrome, meaning);
  };
  switch (status) {
    case 0x00: return;
    case 0x01: return refuse(EIO, "an internal error");
    case 0x02: return refuse(EOPNOTSUPP, "an unsupported opcode");
    case 0x03: return refuse(EINVAL, "a bad parameter");
    case 0x05: return refuse(EINVAL, "no such resource");
    case 0x06: return refuse(EBUSY, "the resource is busy");
    case 0x08:
    case 0x0f: return refuse(ENOMEM, "a limit is exceeded, or the firmware has too few pages");
    case 0x09:
    case 0x10: return refuse(EINVAL, "the resource is in the wrong state");
    case 0x40: return refuse(EINVAL, "the CQ holds more CQEs than that");
    default: return refuse(EIO, "an unexpected status");
  }
}

}  // namespace

CommandQueue::Slot::Slot(pci::DmaSpace& space, uint32_t slot_index)
    : index(slot_index),
      input(space, BlockChain::memory_for(kReservedBytes)),
      output(space, BlockChain::memory_for(kReservedBytes)) {}

CommandQueue::CommandQueue(pci::DmaSpace& space, Health& health)
    : space_(space),
      health_(health),
      registers_(space.device.bar(0)),
      geometry_(read_geometry()),
      queue_(space, pci::DmaBuffer::kPage),
      general_(space, 0),
      pages_(space, (1U << (geometry_ >> 4)) - 1),
      bus_master_(space.device) {
  registers_.write(kQueueAddressHigh, static_cast<uint32_t>(queue_.address() >> 32));
  registers_.write(kQueueAddressLow, static_cast<uint32_t>(queue_.address()));
  wait_for_firmware(60s);
}

uint32_t CommandQueue::read_geometry() {
  constexpr uint32_t kRevision = 5;
  wait_for_firmware(120s);
  if (const uint32_t revision = registers_.read(kInterfaceRevision) >> 16; revision != kRevision)
    throw Failure(ENODEV, "the firmware's command interface has revision {}, and the driver knows {}",
                  revision, kRevision);
  const uint32_t geometry = registers_.read(kQueueAddressLow) & 0xff;
  const uint32_t log_slots = geometry >> 4, log_stride = geometry & 0xf;
  if (log_slots < 1 || log_slots > 5 || log_stride < 6 || log_slots + log_stride > 12)
    throw Failure(ENODEV, "the firmware asks for {} command slots of {} bytes", 1U << log_slots,
                  1U << log_stride);
  return geometry;
}

void CommandQueue::wait_for_firmware(std::chrono::seconds limit) {
  if (!pci::wait_until(limit, [this] { return registers_.read(kInitializing) >> 31 == 0; }))
    throw Failure(ETIMEDOUT, "the card's firmware is still starting after {} s", limit.count());
}

void CommandQueue::set_page_request_handler(std::function<void()> handler) {
  const std::scoped_lock lock(general_.mutex);
  handle_page_requests_ = std::move(handler);
}

CommandQueue::Entry& CommandQueue::entry_of(const Slot& slot) const {
  return view<Entry>(queue_.data() + (size_t{slot.index} << (geometry_ & 0xf)));
}

void CommandQueue::run(std::span<const uint8_t> input, AddressList list, std::span<uint8_t> output) {
  const Op opcode{uint16_t{view<Be16>(input.data())}};
  Slot& slot = opcode == Op::MANAGE_PAGES ? pages_ : general_;
  const std::scoped_lock lock(slot.mutex);
  health_.throw_if_failed();
  slot.token = static_cast<uint8_t>(slot.token % UINT8_MAX + 1);
  const size_t input_length = input.size() + list.size_bytes();
  const BlockChain in(space_, slot.input, input_length, slot.token),
      out(space_, slot.output, output.size(), slot.token);
  size_t at = 0;
  for (const uint8_t byte : input.subspan(Entry::kInline)) in[at++] = byte;
  for (const std::byte byte : std::as_bytes(list)) in[at++] = static_cast<uint8_t>(byte);

  trace("{} with {} bytes", name_of(opcode), input_length);
  trace_mailbox(std::as_bytes(input));
  execute(slot,
          {.type = Entry::kPcieTransport,
           .input_length = static_cast<uint32_t>(input_length),
           .input_blocks = in.address(),
           .input = view<decltype(Entry::input)>(input.data()),
           .output_blocks = out.address(),
           .output_length = static_cast<uint32_t>(output.size()),
           .token = slot.token,
           .status_own = Entry::kHwOwned},
          opcode);

  std::ranges::copy(entry_of(slot).output, output.begin());
  for (at = Entry::kInline; at < output.size(); ++at) output[at] = out[at - Entry::kInline];
  trace("{} has status {:#x}", name_of(opcode), output[0]);
  trace_mailbox(std::as_bytes(output));
  check_status(opcode, output[0], view<Be32>(&output[4]));
}

void CommandQueue::execute(Slot& slot, const Entry& entry, Op opcode) {
  Entry& queued = entry_of(slot) = entry;
  const auto bytes = std::bit_cast<std::array<uint8_t, sizeof entry>>(entry);
  queued.signature = static_cast<uint8_t>(~std::reduce(bytes.begin(), bytes.end(), 0, std::bit_xor()));
  registers_.write(kCommandDoorbell, 1U << slot.index);
  const auto is_done = [&] {
    if ((static_cast<volatile uint8_t&>(queued.status_own) & Entry::kHwOwned) == 0) return true;
    if (&slot == &general_ && handle_page_requests_) handle_page_requests_();
    health_.poll();
    return health_.has_failed();
  };
  // The message is built on the stack, because failing the device must not depend on an allocation.
  std::array<char, 96> cause{};
  if (!pci::wait_until(kCommandTimeout, is_done)) {
    fmt::format_to_n(cause.data(), cause.size() - 1, "{} got no answer in {} s", name_of(opcode),
                     kCommandTimeout.count());
    health_.fail_device(cause.data());
  }
  health_.throw_if_failed();
  pci::observe_from_device();
  if (const int delivery = queued.status_own >> 1; delivery != 0)
    throw Failure(EIO, "the firmware could not read the command {}: delivery status {:#x}", name_of(opcode),
                  delivery);
}

void CommandQueue::run_teardown(std::span<const uint8_t> input, AddressList list) noexcept try {
  if (!health_.has_failed()) run(input, list);
} catch (const std::exception& error) {
  health_.fail_device(error.what());
}

}  // namespace rdmapmd::mlx5
