// The firmware between two resets: the order of bring-up, and the execution of the command queue.
#pragma once

#include "models/connectx4/command_queue.h"
#include "models/connectx4/hca.h"
#include "models/connectx4/pages.h"

namespace rdmapmd::model::connectx4 {

class Firmware : NonMovable {
 public:
  Firmware(Function& card, const Options& options, const Capabilities& caps, const bool& has_cable)
      : card_(card),
        options_(options),
        caps_(caps),
        has_cable_(has_cable),
        hca_cap_(options, caps),
        pages_(card, caps) {}

  void set_queue(uint64_t address);
  void ring(uint32_t slots);
  // Runs the commands that are due. Returns true if any has completed.
  bool step();

  [[nodiscard]] bool is_enabled() const { return phase_ != Phase::disabled; }
  [[nodiscard]] bool holds(Extent extent) const;

  // The HCA exists from INIT_HCA to TEARDOWN_HCA.
  std::unique_ptr<Hca> hca;

 private:
  // The phases follow ENABLE_HCA, SET_ISSI, QUERY_PAGES for booting, QUERY_PAGES for initialising, INIT_HCA
  // and TEARDOWN_HCA.
  enum class Phase : uint8_t { disabled, enabled, issi_set, booted, sized, running, torn_down };

  bool is_ready(CommandQueue::Posted& posted);
  void run(CommandQueue::Posted& posted);
  void execute(Command& command);
  void query_pages(Command& command);
  void set_host_endianness(Command& command);
  void request_pages(int32_t count);
  void require_phase(Phase least, Phase most) const;

  Function& card_;
  const Options& options_;
  const Capabilities& caps_;
  const bool& has_cable_;
  Phase phase_ = Phase::disabled;
  HcaCap hca_cap_;
  FirmwarePages pages_;
  std::optional<CommandQueue> queue_;
  unsigned commands_ = 0;
  bool knows_endianness_ = false;
};

}  // namespace rdmapmd::model::connectx4
