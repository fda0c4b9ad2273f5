// A strict model of a Terminator 6 with one port. What its firmware does is inferred from Linux's driver.
#pragma once

#include <memory>

#include "models/t6/offload.h"

namespace rdmapmd::model::t6 {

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

  // All that the function has between HELLO and BYE.
  struct Session {
    Session(Function& card, Registers& registers, const Options& options)
        : queues(card, registers, options),
          resources(card, queues),
          port(card, registers, queues, options),
          offload(card, registers, port, resources) {}

    Queues queues;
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
  // Turns the command into its answer, and returns what to call it.
  std::string execute(Block& command);
  void greet(Block& command);
  void configure(Block& command);
  std::string exchange_parameters(Block& command);
  std::string change_ingress_queue(Block& command);
  std::string change_egress_queue(Block& command, Egress::Kind kind);
  std::string change_interface(Block& command);

  const Options options_;
  Registers registers_;
  Phase phase_;
  std::array<uint32_t, 16> mailbox_{};
  uint32_t mailbox_control_ = 0;
  std::unique_ptr<Session> session_;
};

}  // namespace rdmapmd::model::t6
