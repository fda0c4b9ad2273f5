#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "cxgb4/base/commands.h"
#include "pci/device.h"
#include "support/result.h"
#include "support/rollback.h"

namespace rdmapmd::cxgb4 {

// The card's registers and its mailbox. Any thread may use it. A command that fails throws Failure.
class Chip : NonMovable {
 public:
  template <class Body>
  struct Command {
    Head head;
    Body body;
  };

  explicit Chip(std::unique_ptr<pci::Device> opened);
  ~Chip();

  template <class Body = Words>
  Command<Body> run(const Head& head, const Body& body = {}) {
    Command<Body> command{head, body};
    if (const int status = exchange(std::as_writable_bytes(std::span(&command, 1))))
      throw refusal(head.opcode, status);
    return command;
  }

  // Nothing if the firmware answers with the errno `absent`.
  template <class Body>
  std::optional<Body> try_run(int absent, const Head& head, const Body& body) {
    Command<Body> command{head, body};
    const int status = exchange(std::as_writable_bytes(std::span(&command, 1)));
    if (status != 0 && status != absent) throw refusal(head.opcode, status);
    return status == 0 ? std::optional(command.body) : std::nullopt;
  }

  [[nodiscard]] bool is_initialised();
  void check_health();
  // Ends all of the card's DMA, for good.
  void give_up(std::string_view cause) noexcept;
  [[nodiscard]] bool has_given_up() const { return given_up_.load(std::memory_order_acquire); }
  void require_life() const;

  const std::unique_ptr<pci::Device> device;
  pci::Bar& registers;

 private:
  int exchange(std::span<std::byte> command);
  static Failure refusal(Opcode opcode, int status);

  std::mutex mutex_;
  std::once_flag giving_up_;
  std::atomic<bool> given_up_ = false;
  std::array<char, 128> cause_{};
};

// Takes something back from the card at the end. A card that refuses might still use it, so it is given up.
class Undo : NonMovable {
 public:
  template <class Call>
  Undo(Chip& chip, Call undo) : chip_(chip) {
    Rollback unkept([&] { run(undo); });
    undo_ = undo;
    unkept.cancel();
  }
  ~Undo() { run(undo_); }

 private:
  void run(const auto& undo) noexcept try { undo(); } catch (const std::exception& error) {
    chip_.give_up(error.what());
  }

  Chip& chip_;
  std::function<void()> undo_;
};

}  // namespace rdmapmd::cxgb4
