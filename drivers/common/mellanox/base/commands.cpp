#include "common/mellanox/base/commands.h"

#include "common/mellanox/base/log.h"

namespace rdmapmd::mellanox {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCommandRegister = 0x80680;
constexpr pci::Register32 word(size_t index) { return {kCommandRegister + 4 * index}; }
constexpr pci::Register32 kOutputHigh = word(3), kOutputLow = word(4), kControl = word(6);
constexpr uint32_t kGo = 1 << 23, kToggle = 1 << 21, kPolledToken = 0xffffU << 16;
constexpr auto kPatience = 60s;

std::string_view name_of(Opcode opcode) {
  switch (opcode) {
#define RDMAPMD_NAME(name, code) \
  case Opcode::name: return #name;
    RDMAPMD_MELLANOX_COMMANDS(RDMAPMD_NAME)
  }
  return {};
}

std::pair<int, std::string_view> meaning_of(uint32_t status) {
  switch (status) {
    case 0x01: return {EIO, "an internal error"};
    case 0x02: return {EOPNOTSUPP, "the firmware does not know it"};
    case 0x03: return {EINVAL, "a bad parameter"};
    case 0x06: return {EBUSY, "the resource is busy"};
    case 0x08: return {ENOMEM, "a limit is exceeded"};
    case 0x10: return {EINVAL, "the QP is in another state"};
    case 0x21: return {EBUSY, "a window is bound to the region: invalidate or free it first"};
    case 0x22: return {ENXIO, "the card has no memory of its own"};
    case 0x30: return {EBADMSG, "the datagram deserves no answer"};
    default: return {EIO, "an unexpected refusal"};
  }
}

}  // namespace

Commands::Commands(pci::DmaSpace& space, Family family)
    : device_(space.device),
      registers_(device_.bar(0)),
      inbox_(space, pci::DmaBuffer::kPage),
      outbox_(space, pci::DmaBuffer::kPage),
      has_toggle_(family == Family::connectx) {}

uint64_t Commands::run(const Command& command, Input input, std::span<std::byte> output) {
  const std::scoped_lock lock(mutex_);
  uint32_t control = 0;
  const auto has_ended = [&] {
    control = registers_.read(kControl);
    if ((control & (has_toggle_ ? kGo | kToggle : kGo)) == (toggle_ ? kToggle : 0)) return true;
    check_health();
    return has_given_up();
  };
  if (!has_given_up()) {
    std::memset(inbox_.data(), 0, inbox_.size());
    std::ranges::copy(input, reinterpret_cast<std::byte*>(inbox_.data()));
    post(command, !input.empty(), command.answers || !output.empty());
    if (!pci::wait_until(kPatience, has_ended))
      give_up(fmt::format("{} got no answer in {} s", name_of(command.opcode), kPatience.count()));
  }
  if (has_given_up())
    throw Failure(EIO, "the card has failed ({}): close the device and open it again", cause_.data());
  if (const uint32_t status = control >> 24; status != 0) {
    const auto [code, meaning] = meaning_of(status);
    throw Failure(code, "the card refuses {} with status {:#x}: {}", name_of(command.opcode), status,
                  meaning);
  }
  std::copy_n(reinterpret_cast<const std::byte*>(outbox_.data()), output.size(), output.begin());
  if (command.opcode != Opcode::SET_ICM_SIZE && command.opcode != Opcode::MGID_HASH) return 0;
  return uint64_t{registers_.read(kOutputHigh)} << 32 | registers_.read(kOutputLow);
}

// The register takes only single words.
void Commands::post(const Command& command, bool has_input, bool has_output) {
  const uint64_t in = has_input ? inbox_.address() : command.immediate;
  const uint64_t out = has_output ? outbox_.address() : 0;
  toggle_ = has_toggle_ && !toggle_;
  const uint64_t control =
      kGo | (toggle_ ? kToggle : 0) | uint32_t{command.variant} << 12 | static_cast<uint32_t>(command.opcode);
  const std::array<uint64_t, 7> words{in >> 32, in, command.modifier, out >> 32, out, kPolledToken, control};
  for (size_t i = 0; i < words.size(); ++i) registers_.write(word(i), static_cast<uint32_t>(words[i]));
}

void Commands::insist(const Command& command, Input input) noexcept try {
  if (!has_given_up()) run(command, input);
} catch (const std::exception& error) {
  give_up(error.what());
}

void Commands::check_health() noexcept {
  const auto [bar, offset] = health_;
  if (bar == nullptr || has_given_up()) return;
  const uint32_t error = bar->read(pci::Register32{offset});
  if (error == 0) return;
  std::array<char, 64> cause{};
  std::snprintf(cause.data(), cause.size(), "its firmware reports the fatal error %#x", error);
  give_up(cause.data());
}

void Commands::give_up(std::string_view cause) noexcept {
  std::call_once(giving_up_, [&] {
    kLog(RTE_LOG_ERR, "the card has failed: {}", cause);
    cause.copy(cause_.data(), cause_.size() - 1);
    if (try_quietly([this] { device_.enable(false); }) != 0) device_.try_reset();
    given_up_.store(true, std::memory_order_release);
  });
}

}  // namespace rdmapmd::mellanox
