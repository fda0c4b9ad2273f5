#pragma once

#include "cxgb4/base/queues.h"

namespace rdmapmd::cxgb4 {

// The header of a WR in a control, offload or Ethernet egress queue.
struct WrHeader {
  static constexpr uint8_t kCompl = 0x20;  // asks the firmware for a reply

  // `flow_id` is the TID of the connection that the WR is about, if there is one.
  static WrHeader of(WrOpcode opcode, size_t size, size_t count, uint32_t flow_id = 0, uint8_t flags = 0) {
    return {opcode, flags, static_cast<uint16_t>(count), flow_id << 8 | len16_of(size)};
  }

  WrOpcode opcode;
  uint8_t flags;
  Be16 count;  // of immediate bytes, resources or parameters, depending on the opcode
  Be32 flowid_and_len16;
};

// The body of FW_RI_RES_WR, which creates or destroys an SQ, RQ, CQ or SRQ (Linux: struct fw_ri_res).
struct RiResource {
  enum Type : uint8_t { sq, rq, cq, srq };

  Type type;
  bool reset;  // destroys the queue
  Be16 unused;
  Be32 qid;
  Be64 more_unused;
  RingConfig ring;
  Be32 srqid, pd, rqt_size, rqt_address;  // only for an SRQ
};
static_assert(sizeof(RiResource) == 48);

// The queues for WRs that belong to no QP: a control queue, an offload queue, and the firmware event queue
// that takes the replies. Any thread may use it.
class Control : NonMovable {
 public:
  Control(Hca& hca, const Port& port);

  // These three post to the control queue, wait for the reply, and throw Failure.
  void write_resource(const RiResource& resource);
  void write_memory(uint32_t address, std::span<const std::byte> bytes);
  void run(std::span<const std::byte> wr);
  [[nodiscard]] uint16_t event_queue_id() const { return event_queue_.abs_id(); }

  // These two do not wait. WRs that must stay in order with a connection's data go to the offload queue.
  void post(std::span<const std::byte> wr);
  void post_offload(std::span<const std::byte> wr);

  // For the lead group. Returns true if the link's state may have changed.
  bool take_port_event() {
    return (event_queue_.has_entries() || port_changed_.load(std::memory_order_relaxed)) && read_port_event();
  }
  // Asks for an interrupt at the next firmware event.
  void arm();

 private:
  bool read_port_event();
  std::optional<int> take_reply();

  Chip& chip_;
  std::mutex mutex_;
  IngressQueue event_queue_;
  EgressQueue control_, offload_;
  std::atomic<bool> port_changed_ = false;
};

}  // namespace rdmapmd::cxgb4
