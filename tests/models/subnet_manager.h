#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "models/block.h"

namespace rdmapmd::model {

// Enough of a subnet manager for the one port at the other end of a cable.
class SubnetManager {
 public:
  static constexpr uint16_t kOwnLid = 1;
  static constexpr uint32_t kNodeInfo = 0x11, kPortInfo = 0x15, kPkeys = 0x16, kLanes = 0x17;

  // `give` puts a frame on the cable.
  explicit SubnetManager(std::function<void(const Bytes&)> give) : give_(std::move(give)) {}

  // Keeps a frame from the port if it is for the manager, and says so.
  bool takes(const Bytes& frame);

  // A request by directed route, to set `data` or else to get.
  [[nodiscard]] Block request(uint32_t attribute, const std::optional<Block>& data = {}) const;
  // To QP 0, or for a class that is not the subnet's to QP 1.
  void send(const Block& mad, uint16_t lid = 0xffff);
  // These two call `turn` until they have their answers. The first returns the attribute, and throws if it is
  // refused.
  Block ask(uint32_t attribute, const std::optional<Block>& data = {});
  // Gives the port the low 16 bits of its GUID as its LID.
  void activate();

  std::function<void()> turn;
  uint64_t mkey = 0;
  std::deque<Block> received;  // management datagrams

 private:
  std::function<void(const Bytes&)> give_;
};

}  // namespace rdmapmd::model
