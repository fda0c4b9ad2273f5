// The firmware's command interface. Commands are polled to completion, so they need no EQ and no interrupt.
#pragma once

#include <functional>

#include "common/mellanox/adapter.h"
#include "mlx5/base/health.h"
#include "mlx5/base/mailbox.h"

namespace rdmapmd::mlx5 {

// The addresses that follow a command's fixed input: the pages (PAS) of a queue or of an mkey, or a list of
// MAC addresses.
using AddressList = std::span<const Be64>;

// The firmware has answered a command with an error.
struct CommandFailure : Failure {
  using Failure::Failure;
};

// The command queue. Any thread may use it. A command that fails throws Failure, and one that times out fails
// the device.
//
// It uses two of the queue's slots. A command may stall until the firmware has got more pages, so
// MANAGE_PAGES has the last slot to itself, as under Linux.
class CommandQueue : NonMovable {
 public:
  // A command whose input and output are no longer than this allocates nothing.
  static constexpr size_t kReservedBytes = 0x1010;

  // Waits for the firmware to start, and gives it the queue (mlx5_function_enable, mlx5_cmd_enable).
  CommandQueue(pci::DmaSpace& space, Health& health);

  void run(std::span<const uint8_t> input, AddressList list, std::span<uint8_t> output);
  template <size_t kOutputSize = 16>
  Mailbox<kOutputSize> run(std::span<const uint8_t> input, AddressList list = {}) {
    Mailbox<kOutputSize> output;
    run(input, list, output.bytes);
    return output;
  }
  // Runs a command that takes a resource back from the HCA, before its memory is freed. If the command fails,
  // the HCA might still use that memory, so this fails the device.
  void run_teardown(std::span<const uint8_t> input, AddressList list = {}) noexcept;

  // `handler` answers the firmware's page requests. It is called while any command but MANAGE_PAGES waits.
  void set_page_request_handler(std::function<void()> handler);

 private:
  struct Entry;
  struct Slot {
    Slot(pci::DmaSpace& space, uint32_t slot_index);

    const uint32_t index;
    std::mutex mutex;
    uint8_t token = 0;
    pci::DmaBuffer input, output;  // the chains of mailbox blocks
  };
  // Disables bus mastering before the queue's memory is freed, since no command makes the HCA release it.
  struct BusMaster : NonMovable {
    explicit BusMaster(pci::Device& own) : device(own) { device.enable(true); }
    ~BusMaster() {
      try_quietly([this] { device.enable(false); });
    }

    pci::Device& device;
  };

  uint32_t read_geometry();
  void wait_for_firmware(std::chrono::seconds limit);
  void execute(Slot& slot, const Entry& entry, Op opcode);
  [[nodiscard]] Entry& entry_of(const Slot& slot) const;

  pci::DmaSpace& space_;
  Health& health_;
  pci::Bar& registers_;
  const uint32_t geometry_;  // log2 of the number of slots and of their stride, a nibble each
  pci::DmaBuffer queue_;
  Slot general_, pages_;
  BusMaster bus_master_;
  std::function<void()> handle_page_requests_;
};

// A pair of commands, such as INIT_HCA and TEARDOWN_HCA. The constructor runs the first, and the destructor
// the second, whose input has `kSize` bytes.
template <size_t kSize = 16>
class CommandPair : public Resource {
 public:
  // If `setup` creates an object, its number is copied to the field `number_at` of `teardown`.
  CommandPair(CommandQueue& commands, std::span<const uint8_t> setup, const Mailbox<kSize>& teardown,
              std::optional<Field> number_at = {}, AddressList list = {})
      : commands_(commands), teardown_(teardown) {
    const Mailbox output = commands.run(setup, list);
    if (number_at) teardown_.set(*number_at, number = output.get(kObjectNumber));
  }
  ~CommandPair() override { commands_.run_teardown(teardown_); }

 private:
  CommandQueue& commands_;
  Mailbox<kSize> teardown_;
};

// A firmware object, such as a PD or a CQ. The command that creates it returns its number, and the destructor
// passes that number to the command `destroy`.
struct Object : CommandPair<> {
  Object(CommandQueue& commands, std::span<const uint8_t> create, Op destroy, AddressList pages = {})
      : CommandPair(commands, create, Mailbox(destroy), kObjectNumber, pages) {}
  Object(CommandQueue& commands, Op allocate, Op destroy) : Object(commands, Mailbox(allocate), destroy) {}
};

}  // namespace rdmapmd::mlx5
