// The engine that reads the host's egress queues and fills its ingress queues.
#pragma once

#include <deque>

#include "models/t6/registers.h"

namespace rdmapmd::model::t6 {

inline constexpr size_t kSlot = 64;

struct Egress {
  enum class Kind : uint8_t { ethernet, control, offload, free_list, send, receive, shared_receive };

  Kind kind;
  uint64_t address;
  uint32_t slots;
  uint32_t ingress = 0;       // which hears that it has drained
  uint32_t replies = 0;       // which takes the answers of a control queue
  uint32_t report_every = 0;  // slots, or 0 for never
  uint32_t next = 0, credits = 0, unreported = 0, combined_bytes = 0;
};

// What an ingress queue is told.
struct Message {
  Block header;  // what goes in the entry, after the 8 bytes that repeat the opcode
  Bytes payload{};
  std::optional<uint32_t> notified{};  // in place of both: a CQ

  static Message of(uint8_t opcode, uint32_t id, size_t size = 8);
};

struct Ingress {
  enum class Armed : uint8_t { no, any, solicited };

  uint64_t address;
  uint32_t entries, entry_size;
  uint32_t target;  // a vector, or for a CQ an ingress queue
  bool is_cq = false;
  std::optional<uint32_t> free_list{};
  uint32_t next = 0, unreleased = 0;
  bool generation = true;
  Armed armed = Armed::no;
  std::deque<Message> backlog{};
  std::deque<uint64_t> buffers{};
};

class Queues {
 public:
  Queues(Function& card, const Registers& registers, const Options& options)
      : card_(card), registers_(registers), log_per_page_(options.log_queues_per_page) {}

  // From the part that the command and the work request have in common, which is at the same offsets.
  void make_egress(uint32_t number, Egress::Kind kind, const Block& given, size_t at = 0);
  Ingress& make_ingress(uint32_t number, const Block& given, size_t at = 0);

  void write_doorbell_page(size_t offset, unsigned size, uint64_t value);
  void ring(uint32_t number, uint32_t slots);
  void release(uint32_t number, uint32_t value);

  // The next work request, if all of it has been rung.
  std::optional<Block> fetch(uint32_t number);
  // It waits for room and buffers.
  void deliver(uint32_t number, Message message);
  // A CQ that is full is overwritten.
  void complete(uint32_t cq, const Block& entry, bool solicited);
  void step();
  [[nodiscard]] bool holds(uint64_t address, size_t size) const;

  std::map<uint32_t, Egress> egress;
  std::map<uint32_t, Ingress> ingress;
  // Those whose requests the card takes at once, in the order of their doorbells.
  std::deque<uint32_t> rung;

 private:
  Block take_slot(Egress& queue);
  void drain(Ingress& queue);
  bool place(Ingress& queue, const Bytes& payload);
  void write_entry(Ingress& queue, Block entry, uint8_t type);
  void interrupt(uint32_t number, Ingress& queue);

  Function& card_;
  const Registers& registers_;
  unsigned log_per_page_;
};

}  // namespace rdmapmd::model::t6
