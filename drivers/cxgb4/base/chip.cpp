#include "cxgb4/base/chip.h"

#include "cxgb4/base/log.h"

namespace rdmapmd::cxgb4 {

namespace {

using namespace std::chrono_literals;

constexpr pci::LittleRegister kWhoAmI{0x19400}, kChipReset{0x19428}, kFirmwareState{0x30b8};
constexpr size_t kMailbox = 0x1e240 + 0x400 * kFunction;
constexpr pci::LittleRegister kMailboxControl{kMailbox + 64};
constexpr uint32_t kOwnerBits = 3, kFirmwareOwns = 1, kDriverOwns = 2, kHasMessage = 8;
constexpr uint32_t kFirmwareFailed = 1U << 31, kFirmwareIsReady = 1U << 30;

// Each 8 bytes of a command are one little-endian register.
pci::LittleRegister mailbox_word(size_t index) { return {kMailbox + 4 * (index ^ 1)}; }

const char* name_of(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case RESET:
    case HELLO:
    case BYE:
    case INITIALIZE:
    case CAPS_CONFIG: return "start-up";
    case PARAMS: return "parameter";
    case IQ:
    case EQ_ETH:
    case EQ_CTRL:
    case EQ_OFLD: return "queue";
    default: return "port";
  }
}

}  // namespace

Chip::Chip(std::unique_ptr<pci::Device> opened) : device(std::move(opened)), registers(device->bar(0)) {
  constexpr uint32_t kNotYet = 0xeeeeeeee, kResetAll = 3;
  device->enable(false);
  uint32_t identity = 0;
  if (!pci::wait_until(
          1s, [&] { return (identity = registers.read(kWhoAmI)) != UINT32_MAX && identity != kNotYet; }))
    throw Failure(ENODEV, "the card does not answer");
  if ((identity >> 9 & 7) != kFunction)
    throw Failure(ENODEV, "this is function {} of the card: give the address that ends in .{}",
                  identity >> 9 & 7, kFunction);
  // A firmware that has failed or hangs serves no other function either.
  if ((registers.read(kFirmwareState) & kFirmwareFailed) != 0 ||
      (registers.read(kMailboxControl) & kOwnerBits) == kFirmwareOwns) {
    registers.write(kChipReset, kResetAll);
    pci::Bus::current().pause(2s);
  }
  device->enable(true);
}

Chip::~Chip() {
  try_quietly([this] { device->enable(false); });
}

int Chip::exchange(std::span<std::byte> command) {
  const std::scoped_lock lock(mutex_);
  std::array<Be32, 16> words{};
  const size_t count = (command.size() + 15) / 16 * 4;
  const auto opcode = static_cast<Opcode>(command[0]);
  command[offsetof(Head, sixteenths)] = static_cast<std::byte>(count / 4);
  std::memcpy(static_cast<void*>(words.data()), command.data(), command.size());
  const auto await = [&](uint32_t bits, uint32_t wanted) {
    if (!pci::wait_until(10s, [&] {
          return check_health(), has_given_up() || (registers.read(kMailboxControl) & bits) == wanted;
        }))
      give_up(fmt::format("the {} command {:#x} got no answer in 10 s", name_of(opcode),
                          fmt::underlying(opcode)));
    require_life();
  };
  await(kOwnerBits, kDriverOwns);
  for (size_t i = 0; i < count; ++i) registers.write(mailbox_word(i), words[i]);
  registers.write(kMailboxControl, kHasMessage | kFirmwareOwns);
  await(kOwnerBits | kHasMessage, kDriverOwns | kHasMessage);
  for (size_t i = 0; i < count; ++i) words[i] = registers.read(mailbox_word(i));
  registers.write(kMailboxControl, 0);
  std::memcpy(command.data(), words.data(), command.size());
  return static_cast<int>(command[offsetof(Head, status)]);
}

// The firmware's numbers are Linux's.
Failure Chip::refusal(Opcode opcode, int status) {
  return {status == ENOMEM ? ENOMEM : EIO, "the card refuses the {} command {:#x}: {}", name_of(opcode),
          fmt::underlying(opcode), std::strerror(status)};
}

bool Chip::is_initialised() { return (registers.read(kFirmwareState) & kFirmwareIsReady) != 0; }

void Chip::check_health() {
  if (has_given_up()) return;
  const uint32_t state = registers.read(kFirmwareState);
  if ((state & kFirmwareFailed) == 0) return;
  std::array<char, 64> cause{};
  std::snprintf(cause.data(), cause.size(), "its firmware reports the fatal error %u", state >> 24 & 7);
  give_up(cause.data());
}

void Chip::give_up(std::string_view cause) noexcept {
  std::call_once(giving_up_, [&] {
    cause.copy(cause_.data(), cause_.size() - 1);
    kLog(RTE_LOG_ERR, "the card has failed: {}", cause);
    try_quietly([this] { device->enable(false); });
    given_up_ = true;
  });
}

void Chip::require_life() const {
  if (has_given_up())
    throw Failure(EIO, "the card has failed, so close and open it again: {}", cause_.data());
}

}  // namespace rdmapmd::cxgb4
