#include "roce/udp/steering.h"

#include <linux/filter.h>

#include <thread>

#include "common/addressing.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// The program must fit the socket's option memory, which is 20 KiB on older kernels. Packets for further
// blocks of QP numbers are forwarded.
constexpr uint32_t kMaxSteeredBlocks = 256, kMaxLeads = 16;

struct Probe {
  static constexpr uint8_t kOpcode = 0xff;

  Be32 mark = uint32_t{kOpcode} << 24;
  Be32 index;
  Be32 round;
};

constexpr sock_filter statement(int code, uint32_t value) {
  return {static_cast<uint16_t>(code), 0, 0, value};
}
constexpr sock_filter jump(int test, uint32_t value, uint8_t if_true, uint8_t if_false) {
  return {static_cast<uint16_t>(BPF_JMP | test | BPF_K), if_true, if_false, value};
}
constexpr sock_filter load_opcode() { return statement(BPF_LD | BPF_B | BPF_ABS, 0); }
constexpr sock_filter load_word(uint32_t offset) { return statement(BPF_LD | BPF_W | BPF_ABS, offset); }
constexpr sock_filter compute(int operation, uint32_t value) {
  return statement(BPF_ALU | operation | BPF_K, value);
}
constexpr uint32_t xrc(wire::Opcode opcode) {
  return static_cast<uint32_t>(in_service(wire::Service::xrc, opcode));
}

// This leaves the block of QP numbers in the accumulator. It is that of the SRQ for an XRC request, and that
// of the recipient's communication ID for a MAD. The program sees the datagram from the BTH on.
constexpr uint32_t kRecipientIdAt = sizeof(wire::Bth) + sizeof(wire::Deth) + 24 + sizeof(uint32_t);
constexpr std::array kFindBlock{
    load_opcode(),
    jump(BPF_JEQ, Probe::kOpcode, 0, 2),
    load_word(offsetof(Probe, index)),
    statement(BPF_RET | BPF_A, 0),
    jump(BPF_JGE, xrc(wire::Opcode::send_first), 0, 5),
    jump(BPF_JGT, xrc(wire::Opcode::atomic_write), 4, 0),
    jump(BPF_JGE, xrc(wire::Opcode::read_response_first), 0, 1),
    jump(BPF_JGT, xrc(wire::Opcode::atomic_acknowledge), 0, 2),
    load_word(sizeof(wire::Bth)),
    statement(BPF_JMP | BPF_JA, 5),
    load_word(offsetof(wire::Bth, congestion_and_qp)),
    compute(BPF_AND, wire::kQpNumberMask),
    jump(BPF_JEQ, wire::kGsiQp, 0, 2),
    load_word(kRecipientIdAt),
    compute(BPF_RSH, 32 - 24),
    compute(BPF_AND, wire::kQpNumberMask),
    compute(BPF_RSH, config::kQpBlockBits),
};

}  // namespace

Steering::Steering(const Member& self, const wire::Address& own, uint32_t interface,
                   const FileDescriptor& prober, Time now)
    : socket(own),
      self_(self),
      address_{own, wire::kRocePort, interface},
      prober_(prober),
      segment_(self.directory.open_segment(own.is_ipv4() ? "sockets4" : "sockets6", sizeof(Shared))),
      shared_(segment_->as<Shared>()) {
  bind_port();
  if (count_groups(false) > 1) send_probes(now);
}

uint32_t Steering::count_groups(bool only_living) const {
  uint32_t count = 0;
  for (uint32_t slot = 0; slot < config::kQpBlocks; ++slot)
    if (const GroupId id = self_.table.owner_of(slot).id; id != 0 && slot_of(id) == slot)
      count += !only_living || self_.wake_socket().exists(id) ? 1 : 0;
  return count;
}

// SO_REUSEPORT would also join any other socket of this user. So the first group checks that the port is
// free, by binding a socket without that option. A bind can collide with another group's check, or with a
// socket of a process that is exiting, so it is retried.
void Steering::bind_port() {
  constexpr int kTries = 20;
  int error = 0;
  for (int tries = 0; tries < kTries; ++tries, std::this_thread::sleep_for(1ms)) {
    const bool is_ours = bind_to(make_udp_socket(address_.ip), address_) || count_groups(true) > 1;
    if (is_ours && bind_to(socket.descriptor, address_)) return;
    error = is_ours ? errno : EADDRINUSE;
    if (error != EADDRINUSE) break;
  }
  if (error != EADDRINUSE)
    throw Failure(error, "cannot bind UDP port 4791 of {}: {}", to_text(address_.ip), std::strerror(error));
  throw Failure(
      error,
      "UDP port 4791 of {} is held by another user, by Soft-RoCE, by a card's driver, or by a device "
      "with other addresses: end that, or give this device another address with ip=",
      to_text(address_.ip));
}

// The kernel gives a probe for an unused index to an arbitrary socket. So a group believes only the first
// probe that it gets in each round.
void Steering::send_probes(Time now) {
  const uint32_t groups = std::min(count_groups(false), kMaxSteeredBlocks);
  shared_.next_round_ns = (now + 5ms + groups * 200us).count();
  attach_program();
  const sockaddr_storage to = address_.to_storage();
  Probe probe{.round = ++shared_.rounds};
  for (uint32_t index = 0; index < groups; ++index) {
    probe.index = index;
    sendto(prober_.get(), &probe, sizeof probe, 0, reinterpret_cast<const sockaddr*>(&to), size_of(to));
  }
}

bool Steering::take_probe(const UdpReceiver::Datagram& datagram) {
  if (datagram.bytes.size() != sizeof(Probe) || datagram.source != address_.ip) return false;
  const auto& probe = view<Probe>(datagram.bytes.data());
  if (probe.mark != Probe{}.mark) return false;
  if (std::exchange(round_, probe.round) == probe.round) return true;
  const SocketIndex before = shared_.socket_indexes[slot_of(self_.id())].exchange({self_.id(), probe.index});
  if (before.group == self_.id() && before.index == probe.index) return true;
  ++shared_.changes;
  attach_program();
  return true;
}

// A packet that names no group, such as a REQ, goes to the first group of a process. The choice is random, so
// that a retransmission can avoid a process that is stopped.
void Steering::attach_program() const {
  constexpr int kTries = 4;
  std::array<sock_filter, kFindBlock.size() + 2 * (kMaxSteeredBlocks + kMaxLeads) + 3> code;
  for (int tries = 0; tries < kTries; ++tries) {
    const uint32_t changes = shared_.changes;
    sock_filter* end = std::ranges::copy(kFindBlock, code.begin()).out;
    const auto add_case = [&end](uint32_t value, uint32_t index) {
      *end++ = jump(BPF_JEQ, value, 0, 1);
      *end++ = statement(BPF_RET | BPF_K, index);
    };
    std::array<uint32_t, kMaxLeads> leads;
    uint32_t lead_count = 0;
    for (uint32_t block = 0, steered = 0; block < config::kQpBlocks && steered < kMaxSteeredBlocks; ++block) {
      const GroupId owner = self_.table.owner_of(block).id;
      const SocketIndex entry = shared_.socket_indexes[slot_of(owner)];
      if (owner == 0 || entry.group != owner) continue;
      ++steered;
      add_case(block, entry.index);
      if (block < config::kMaxProcesses && lead_count < kMaxLeads) leads[lead_count++] = entry.index;
    }
    *end++ = load_word(static_cast<uint32_t>(SKF_AD_OFF + SKF_AD_RANDOM));
    *end++ = compute(BPF_MOD, std::max(lead_count, 1U));
    for (uint32_t lead = 0; lead < lead_count; ++lead) add_case(lead, leads[lead]);
    *end++ = statement(BPF_RET | BPF_K, 0);
    const sock_fprog program{static_cast<uint16_t>(end - code.data()), code.data()};
    // Without a program, the kernel chooses by a hash, and more is forwarded.
    setsockopt(socket.descriptor.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program);
    if (changes == shared_.changes) return;
  }
}

}  // namespace rdmapmd::roce
