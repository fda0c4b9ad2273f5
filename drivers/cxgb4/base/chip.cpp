#include "cxgb4/base/chip.h"

#include "cxgb4/base/log.h"
#include "rdmadev/trace.h"

namespace rdmapmd::cxgb4 {

namespace {

using namespace std::chrono_literals;

// The registers PL_WHOAMI, PL_RST and PCIE_FW, and then CIM_PF_MAILBOX_DATA and CIM_PF_MAILBOX_CTRL.
constexpr pci::RegisterLe32 kPlWhoAmI{0x19400}, kPlRst{0x19428}, kPcieFw{0x30b8};
constexpr size_t kMailboxData = 0x1e240 + 0x400 * kPf;
constexpr pci::RegisterLe32 kMailboxControl{kMailboxData + 64};
constexpr uint32_t kOwnerMask = 3, kFirmwareOwns = 1, kDriverOwns = 2, kMessageValid = 8;
constexpr uint32_t kPcieFwErr = 1U << 31, kPcieFwInit = 1U << 30;

// The mailbox is an array of 64-bit little-endian registers, so each pair of 32-bit words is swapped.
pci::RegisterLe32 mailbox_word(size_t index) { return {kMailboxData + 4 * (index ^ 1)}; }

const char* name_of(CmdOpcode opcode) {
  using enum CmdOpcode;
  switch (opcode) {
    case LDST: return "FW_LDST_CMD";
    case RESET: return "FW_RESET_CMD";
    case HELLO: return "FW_HELLO_CMD";
    case BYE: return "FW_BYE_CMD";
    case INITIALIZE: return "FW_INITIALIZE_CMD";
    case CAPS_CONFIG: return "FW_CAPS_CONFIG_CMD";
    case PARAMS: return "FW_PARAMS_CMD";
    case IQ: return "FW_IQ_CMD";
    case EQ_ETH: return "FW_EQ_ETH_CMD";
    case EQ_CTRL: return "FW_EQ_CTRL_CMD";
    case VI: return "FW_VI_CMD";
    case VI_MAC: return "FW_VI_MAC_CMD";
    case VI_RXMODE: return "FW_VI_RXMODE_CMD";
    case VI_ENABLE: return "FW_VI_ENABLE_CMD";
    case PORT: return "FW_PORT_CMD";
    case EQ_OFLD: return "FW_EQ_OFLD_CMD";
    case RSS_VI_CONFIG: return "FW_RSS_VI_CONFIG_CMD";
    case CLIP: return "FW_CLIP_CMD";
    case HMA: return "FW_HMA_CMD";
    case DEBUG: return "FW_DEBUG_CMD";
  }
  return "an unknown command";
}

}  // namespace

// Waits until PL_WHOAMI can be read (Linux: t4_wait_dev_ready), and checks that this is the right PF.
Chip::Chip(std::unique_ptr<pci::Device> opened) : device(std::move(opened)), registers(device->bar(0)) {
  constexpr uint32_t kCimPfNoAccess = 0xeeeeeeee, kPioReset = 3;
  device->enable(false);
  uint32_t whoami = 0;
  if (!pci::wait_until(
          1s, [&] { return (whoami = registers.read(kPlWhoAmI)) != UINT32_MAX && whoami != kCimPfNoAccess; }))
    throw Failure(ENODEV, "the card does not answer");
  if ((whoami >> 9 & 7) != kPf)
    throw Failure(ENODEV, "this is function {} of the card: give the address that ends in .{}",
                  whoami >> 9 & 7, kPf);
  // Firmware that has failed or hangs serves no other PF either, so the whole chip may be reset through
  // PL_RST (Linux: t4_fw_restart).
  if ((registers.read(kPcieFw) & kPcieFwErr) != 0 ||
      (registers.read(kMailboxControl) & kOwnerMask) == kFirmwareOwns) {
    registers.write(kPlRst, kPioReset);
    pci::Bus::current().pause(2s);
  }
  device->enable(true);
}

Chip::~Chip() { stop_dma(); }

void Chip::stop_dma() noexcept {
  try_quietly([this] { device->enable(false); });
}

// The firmware frees the mailbox while it runs a command, and reading the control register makes the driver
// the owner of a free mailbox. So a poll that finds no reply must release the mailbox, or the firmware could
// never answer.
bool Chip::poll_reply() {
  const uint32_t control = registers.read(kMailboxControl);
  if ((control & kOwnerMask) != kDriverOwns) return false;
  if ((control & kMessageValid) != 0) return true;
  registers.write(kMailboxControl, 0);
  return false;
}

// Writes the command to the mailbox, passes ownership to the firmware, and polls for the reply, which
// replaces the command. Returns the reply's status (Linux: t4_wr_mbox_meat_timeout).
int Chip::execute(std::span<std::byte> command) {
  const std::scoped_lock lock(mutex_);
  std::array<Be32, 16> words{};
  const size_t count = (command.size() + 15) / 16 * 4;
  const auto opcode = static_cast<CmdOpcode>(command[0]);
  command[offsetof(CmdHeader, len16)] = static_cast<std::byte>(count / 4);
  std::memcpy(static_cast<void*>(words.data()), command.data(), command.size());
  trace("{}", name_of(opcode));
  trace_mailbox(command);
  const auto await = [&](auto done) {
    if (!pci::wait_until(10s, [&] { return check_health(), has_failed() || done(); }))
      mark_failed(fmt::format("{} got no answer in 10 s", name_of(opcode)));
    throw_if_failed();
  };
  await([this] { return (registers.read(kMailboxControl) & kOwnerMask) == kDriverOwns; });
  for (size_t i = 0; i < count; ++i) registers.write(mailbox_word(i), words[i]);
  registers.write(kMailboxControl, kMessageValid | kFirmwareOwns);
  await([this] { return poll_reply(); });
  for (size_t i = 0; i < count; ++i) words[i] = registers.read(mailbox_word(i));
  registers.write(kMailboxControl, 0);
  std::memcpy(command.data(), words.data(), command.size());
  trace("{} has status {}", name_of(opcode), static_cast<int>(command[offsetof(CmdHeader, retval)]));
  trace_mailbox(command);
  if (static_cast<CmdOpcode>(command[0]) == CmdOpcode::DEBUG)
    mark_failed(fmt::format("its firmware answers {} with a failed assertion", name_of(opcode)));
  throw_if_failed();
  return static_cast<int>(command[offsetof(CmdHeader, retval)]);
}

// The firmware's status codes are Linux's errno values.
Failure Chip::command_error(CmdOpcode opcode, int status) {
  return {status == ENOMEM ? ENOMEM : EIO, "the card refuses {}: {}", name_of(opcode), std::strerror(status)};
}

bool Chip::is_initialised() { return (registers.read(kPcieFw) & kPcieFwInit) != 0; }

void Chip::check_health() {
  if (has_failed()) return;
  const uint32_t state = registers.read(kPcieFw);
  if ((state & kPcieFwErr) == 0) return;
  std::array<char, 64> cause{};
  std::snprintf(cause.data(), cause.size(), "its firmware reports the fatal error %u", state >> 24 & 7);
  mark_failed(cause.data());
}

void Chip::mark_failed(std::string_view cause) noexcept {
  std::call_once(failing_, [&] {
    cause.copy(cause_.data(), cause_.size() - 1);
    kLog(RTE_LOG_ERR, "the card has failed: {}", cause);
    stop_dma();
    failed_ = true;
  });
}

void Chip::throw_if_failed() const {
  if (has_failed()) throw Failure(EIO, "the card has failed, so close and open it again: {}", cause_.data());
}

}  // namespace rdmapmd::cxgb4
