#pragma once

#include "cxgb4/base/queues.h"

namespace rdmapmd::cxgb4 {

// How every work request of a control or an offload queue begins.
struct RequestHead {
  enum Kind : uint8_t {
    memory = 0x04,
    tcp = 0x05,
    frame = 0x08,
    flow = 0x0a,
    data = 0x0b,
    resources = 0x0c,
    mode = 0x0d
  };
  static constexpr uint8_t kWantsReply = 0x20;

  static RequestHead of(Kind kind, size_t size, size_t count, uint32_t flow_number = 0, uint8_t flags = 0) {
    return {kind, flags, static_cast<uint16_t>(count), flow_number << 8 | sixteenths_of(size)};
  }

  Kind kind;
  uint8_t flags;
  Be16 count;  // of bytes, or of parts
  Be32 flow_and_size;
};

// A queue of RDMA, as the card is told of it.
struct Resource {
  enum Kind : uint8_t { send_queue, receive_queue, cq, srq };

  Kind kind;
  bool ends;
  Be16 unused;
  Be32 number;
  Be64 more_unused;
  Placement ring;
  Be32 srq_number, pd, receives, first_receive_byte;
};
static_assert(sizeof(Resource) == 48);

// The way for requests that no QP carries. Any thread may use it.
class Control : NonMovable {
 public:
  Control(Hca& hca, const Port& port);

  // These wait for the card, and throw Failure.
  void change(const Resource& resource);
  void write_memory(uint32_t address, std::span<const std::byte> bytes);
  void run(std::span<const std::byte> request);
  [[nodiscard]] uint16_t reply_queue() const { return replies_.absolute_number(); }

  // These do not. Those about a connection's data must keep their order, so they have a queue of their own.
  void post(std::span<const std::byte> request);
  void post_in_stream(std::span<const std::byte> request);

  // For the lead group. True if the port may have changed.
  bool take_port_news() {
    return (replies_.has_news() || port_changed_.load(std::memory_order_relaxed)) && read_port_news();
  }
  void arm();

 private:
  bool read_port_news();
  std::optional<int> take_reply();

  Chip& chip_;
  std::mutex mutex_;
  IngressQueue replies_;
  EgressQueue control_, offload_;
  std::atomic<bool> port_changed_ = false;
};

}  // namespace rdmapmd::cxgb4
