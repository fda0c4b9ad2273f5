#pragma once

#include "common/mellanox/hcr/adapter.h"

namespace rdmapmd::mlx4 {

// Handles the events that are about the card itself, as mlx4_eq_int does. One thread at a time calls
// handle().
class CardEvents : NonMovable {
 public:
  explicit CardEvents(mellanox::HcrAdapter& adapter);
  ~CardEvents() { adapter_.async_eq.on_card_event = nullptr; }

  std::atomic<uint64_t> temperature_warnings = 0, cable_warnings = 0;

 private:
  struct Request;

  void handle(const mellanox::Eqe& eqe);
  void serve_request();
  void change_mcg(const Request& request);

  mellanox::HcrAdapter& adapter_;
  // The firmware's own QPs that it has asked to attach, by MGID and QPN.
  std::map<std::pair<wire::Address, uint32_t>, mellanox::McgTable::Member> members_;
};

}  // namespace rdmapmd::mlx4
