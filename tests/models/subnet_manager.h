#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "models/block.h"

namespace rdmapmd::model {

// A minimal subnet manager (SM) for the one port at the other end of a cable.
class SubnetManager {
 public:
  static constexpr uint16_t kOwnLid = 1;
  // SMP attribute ids: NodeInfo, PortInfo, P_KeyTable and SLtoVLMappingTable.
  static constexpr uint32_t kNodeInfo = 0x11, kPortInfo = 0x15, kPkeyTable = 0x16, kSlToVlTable = 0x17;

  // `transmit` puts a frame on the cable.
  explicit SubnetManager(std::function<void(const Bytes&)> transmit) : transmit_(std::move(transmit)) {}

  // If a frame from the port is a MAD for the SM, adds it to `received` and returns true.
  bool intercept(const Bytes& frame);

  // Builds a directed-route SMP: a SubnSet of `data`, or without data a SubnGet.
  [[nodiscard]] Block request(uint32_t attribute, const std::optional<Block>& data = {}) const;
  // Sends an SMP to QP0, and a MAD of any other class to QP1.
  void send(const Block& mad, uint16_t lid = 0xffff);
  // Sends a SubnGet or SubnSet, and calls `turn` until the response arrives. Returns the attribute, and
  // throws if the port reports an error or does not respond.
  Block get_or_set(uint32_t attribute, const std::optional<Block>& data = {});
  // Assigns the port the low 16 bits of its GUID as its LID, and moves it through ARMED to ACTIVE.
  void activate();

  std::function<void()> turn;  // runs the card and its driver once
  uint64_t mkey = 0;
  std::deque<Block> received;  // MADs from the port

 private:
  std::function<void(const Bytes&)> transmit_;
};

}  // namespace rdmapmd::model
