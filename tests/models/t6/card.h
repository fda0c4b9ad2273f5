// A strict model of a Terminator 6 with one port. What its firmware does is inferred from Linux's driver.
#pragma once

#include <memory>

#include "models/t6/offload.h"

namespace rdmapmd::model::t6 {

// The card as PF 4 sees it: the mailbox, the doorbells and the firmware's commands.
class Card final : public Function {
 public:
  Card(Host& machine, const Options& options);

  bool step() override;
  void receive(Bytes frame) override;
  [[nodiscard]] bool holds(uint64_t address, size_t size) const override;
  [[nodiscard]] bool is_shut_down() const override { return !session_; }
  void break_srq(uint32_t number) override { session_->resources.srqs.at(number).is_broken = true; }
  void set_link(bool up) override;
  void abort_connections() { session_->offload.abort_all(); }

 private:
  enum class Phase : uint8_t { cold, reset, configured, initialised };

  // The PF's state between FW_HELLO_CMD and FW_BYE_CMD.
  struct Session {
    Session(Function& card, Registers& registers, const Options& options)
        : sge(card, registers, options),
          resources(card, sge),
          port(card, registers, sge, options),
          offload(card, registers, port, resources) {}

    Sge sge;
    Resources resources;
    Port port;
    Offload offload;
  };

  // card.cpp
  uint32_t read_register(unsigned bar, size_t offset) override;
  void write_register(unsigned bar, size_t offset, unsigned size, uint64_t value) override;
  void reset();
  void run_command();
  bool work();
  void take(const Bytes& frame);

  // firmware.cpp
  // Executes a command and overwrites it with the reply. Returns its label for the trace, or "" for none.
  std::string execute(Block& command);
  void hello(Block& command);
  void run_caps_config(Block& command);
  std::string run_params(Block& command);
  std::string run_iq_command(Block& command);
  std::string run_eq_command(Block& command, EgressQueue::Kind kind);
  std::string run_vi_command(Block& command);

  const Options options_;
  Registers registers_;
  Phase phase_;
  std::array<uint32_t, 16> mailbox_{};
  uint32_t mailbox_control_ = 0;
  std::unique_ptr<Session> session_;
};

}  // namespace rdmapmd::model::t6
