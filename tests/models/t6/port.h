#pragma once

#include <set>

#include "models/t6/queues.h"

namespace rdmapmd::model::t6 {

// The card's one port, with the function's virtual interface on it. It has no checksum offload.
class Port {
 public:
  Port(Function& card, Registers& registers, Queues& queues, const Options& options)
      : own_mac(options.mac), card_(card), registers_(registers), queues_(queues) {}

  [[nodiscard]] bool is_up() const { return has_link && is_enabled; }
  [[nodiscard]] bool accepts(const Bytes& frame) const;
  // As an answer to a command, or as news.
  [[nodiscard]] Block describe() const;
  void announce();

  void run(const Block& request);
  void transmit(Bytes frame);
  void count_arrival(const Bytes& frame);
  void give_to_host(const Bytes& frame);

  const wire::Mac own_mac;
  bool has_link = true, has_interface = false, is_enabled = false;
  bool takes_broadcast = false, takes_multicast = false;
  uint32_t mtu = 1500;
  std::set<wire::Mac> macs;
  std::optional<uint32_t> default_queue, news_queue;
  // What it has sent to itself.
  std::vector<Bytes> looped;

 private:
  Function& card_;
  Registers& registers_;
  Queues& queues_;
};

}  // namespace rdmapmd::model::t6
