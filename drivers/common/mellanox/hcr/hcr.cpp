#include "common/mellanox/hcr/hcr.h"

#include "common/mellanox/log.h"
#include "rdmadev/trace.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

constexpr size_t kHcrBase = 0x80680;
constexpr pci::Register32 hcr_word(size_t index) { return {kHcrBase + 4 * index}; }
constexpr pci::Register32 kOutParamHigh = hcr_word(3), kOutParamLow = hcr_word(4), kStatusWord = hcr_word(6);
constexpr uint32_t kGoBit = 1 << 23, kToggleBit = 1 << 21, kPolledToken = 0xffffU << 16;
constexpr auto kCommandTimeout = 60s;

std::string_view name_of(Opcode opcode) {
  switch (opcode) {
#define RDMAPMD_NAME(name, code) \
  case Opcode::name: return #name;
    RDMAPMD_MELLANOX_COMMANDS(RDMAPMD_NAME)
  }
  return {};
}

std::pair<int, std::string_view> decode_status(uint32_t status) {
  switch (status) {
    case 0x01: return {EIO, "an internal error"};
    case 0x02: return {EOPNOTSUPP, "an unsupported opcode"};
    case 0x03: return {EINVAL, "a bad parameter"};
    case 0x06: return {EBUSY, "the resource is busy"};
    case 0x08: return {ENOMEM, "a limit is exceeded"};
    case 0x10: return {EINVAL, "a bad QP state"};
    case 0x21: return {EBUSY, "a window is bound to the region: invalidate or free it first"};
    case 0x22: return {ENXIO, "the card has no locally attached memory (LAM)"};
    case 0x30: return {EBADMSG, "a bad MAD, which gets no response"};
    default: return {EIO, "an unexpected status"};
  }
}

// Only a MAD's common header is traced, because in an SMP the subnet's M_Key follows it.
void trace_mailbox_of(Opcode opcode, std::span<const std::byte> mailbox) {
  trace_mailbox(opcode == Opcode::MAD_IFC ? mailbox.first(std::min<size_t>(mailbox.size(), 24)) : mailbox);
}

}  // namespace

Hcr::Hcr(pci::DmaSpace& space, Family family)
    : ErrorState(space.device),
      registers_(space.device.bar(0)),
      in_mailbox_(space, pci::DmaBuffer::kPage),
      out_mailbox_(space, pci::DmaBuffer::kPage),
      has_toggle_(family == Family::connectx) {}

uint64_t Hcr::run(const Command& command, InMailbox input, std::span<std::byte> output) {
  const std::scoped_lock lock(mutex_);
  uint32_t control = 0;
  const auto is_done = [&] {
    control = registers_.read(kStatusWord);
    if ((control & (has_toggle_ ? kGoBit | kToggleBit : kGoBit)) == (toggle_ ? kToggleBit : 0)) return true;
    poll_catas();
    return has_failed();
  };
  if (!has_failed()) {
    std::memset(in_mailbox_.data(), 0, in_mailbox_.size());
    std::ranges::copy(input, reinterpret_cast<std::byte*>(in_mailbox_.data()));
    trace("{} in_modifier {:#x} op_modifier {:#x} in_param {:#x}", name_of(command.opcode),
          command.in_modifier, command.op_modifier, command.in_param);
    trace_mailbox_of(command.opcode, input);
    post(command, !input.empty(), command.has_outbox || !output.empty());
    if (!pci::wait_until(kCommandTimeout, is_done))
      fail_device(fmt::format("{} got no answer in {} s", name_of(command.opcode), kCommandTimeout.count()));
  }
  throw_if_failed();
  trace("{} has status {:#x}", name_of(command.opcode), control >> 24);
  if (const uint32_t status = control >> 24; status != 0) {
    const auto [code, meaning] = decode_status(status);
    throw Failure(code, "the firmware command {} failed with status {:#x}: {}", name_of(command.opcode),
                  status, meaning);
  }
  std::copy_n(reinterpret_cast<const std::byte*>(out_mailbox_.data()), output.size(), output.begin());
  trace_mailbox_of(command.opcode, output);
  if (command.opcode != Opcode::SET_ICM_SIZE && command.opcode != Opcode::MGID_HASH &&
      command.opcode != Opcode::SENSE_PORT)
    return 0;
  return uint64_t{registers_.read(kOutParamHigh)} << 32 | registers_.read(kOutParamLow);
}

// Writes the HCR in seven 32-bit stores, the only size that it takes, with the go bit last (mlx4_cmd_post).
void Hcr::post(const Command& command, bool has_input, bool has_output) {
  const uint64_t in = has_input ? in_mailbox_.address() : command.in_param;
  const uint64_t out = has_output ? out_mailbox_.address() : 0;
  toggle_ = has_toggle_ && !toggle_;
  const uint64_t control = kGoBit | (toggle_ ? kToggleBit : 0) | uint32_t{command.op_modifier} << 12 |
                           static_cast<uint32_t>(command.opcode);
  const std::array<uint64_t, 7> words{in >> 32,     in,     command.in_modifier, out >> 32, out,
                                      kPolledToken, control};
  for (size_t i = 0; i < words.size(); ++i) registers_.write(hcr_word(i), static_cast<uint32_t>(words[i]));
}

void Hcr::run_optional(const std::function<void()>& step) const try {
  step();
} catch (const Failure& failure) {
  if (has_failed()) throw;
  kLog(RTE_LOG_WARNING, "{}: going on without it", failure.what());
}

void Hcr::run_teardown(const Command& command, InMailbox input) noexcept try {
  if (!has_failed()) run(command, input);
} catch (const std::exception& error) {
  fail_device(error.what());
}

void Hcr::poll_catas() noexcept {
  const auto [bar, offset] = catas_;
  if (bar == nullptr || has_failed()) return;
  const uint32_t error = bar->read(pci::Register32{offset});
  if (error == 0) return;
  std::array<char, 64> cause{};
  std::snprintf(cause.data(), cause.size(), "its firmware reports the fatal error %#x", error);
  fail_device(cause.data());
}

}  // namespace rdmapmd::mellanox
