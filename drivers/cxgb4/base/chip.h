#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "cxgb4/base/commands.h"
#include "pci/device.h"
#include "support/result.h"
#include "support/rollback.h"

namespace rdmapmd::cxgb4 {

// The card's BAR 0 registers and its firmware mailbox. Any thread may use it. A command that fails throws
// Failure.
class Chip : NonMovable {
 public:
  template <class Body>
  struct Command {
    CmdHeader header;
    Body body;
  };

  explicit Chip(std::unique_ptr<pci::Device> opened);
  ~Chip();

  // Runs a command, and returns the firmware's reply.
  template <class Body = Words>
  Command<Body> run(const CmdHeader& header, const Body& body = {}) {
    Command<Body> command{header, body};
    if (const int status = execute(std::as_writable_bytes(std::span(&command, 1))))
      throw command_error(header.opcode, status);
    return command;
  }

  // Like run(), but returns nothing if the firmware answers with the errno `absent`.
  template <class Body>
  std::optional<Body> try_run(int absent, const CmdHeader& header, const Body& body) {
    Command<Body> command{header, body};
    const int status = execute(std::as_writable_bytes(std::span(&command, 1)));
    if (status != 0 && status != absent) throw command_error(header.opcode, status);
    return status == 0 ? std::optional(command.body) : std::nullopt;
  }

  // Whether the master PF has finished FW_INITIALIZE_CMD.
  [[nodiscard]] bool is_initialised();
  // Reads PCIE_FW, and marks the card as failed if its firmware reports an error (Linux: t4_report_fw_error).
  void check_health();
  // Clears Bus Master Enable.
  void stop_dma() noexcept;
  // Stops the card's DMA. The failure lasts until the device is closed.
  void mark_failed(std::string_view cause) noexcept;
  [[nodiscard]] bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  void throw_if_failed() const;

  const std::unique_ptr<pci::Device> device;
  pci::Bar& registers;

 private:
  int execute(std::span<std::byte> command);
  bool poll_reply();
  static Failure command_error(CmdOpcode opcode, int status);

  std::mutex mutex_;
  std::once_flag failing_;
  std::atomic<bool> failed_ = false;
  std::array<char, 128> cause_{};
};

// A scope guard whose destructor runs the command that frees a resource of the card. If the command fails,
// the card might still use the resource's memory, so the card is marked as failed.
class Undo : NonMovable {
 public:
  template <class Call>
  Undo(Chip& chip, Call undo) : chip_(chip) {
    Rollback on_throw([&] { run(undo); });
    undo_ = undo;
    on_throw.cancel();
  }
  ~Undo() { run(undo_); }

 private:
  void run(const auto& undo) noexcept try { undo(); } catch (const std::exception& error) {
    chip_.mark_failed(error.what());
  }

  Chip& chip_;
  std::function<void()> undo_;
};

}  // namespace rdmapmd::cxgb4
