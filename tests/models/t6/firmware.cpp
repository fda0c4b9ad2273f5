// The commands of the mailbox.
#include "models/t6/card.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kReads{0, 4, 22, 1}, kAllocates{4, 4, 31, 1}, kFrees{4, 4, 30, 1},
    kInterfaceNumber{0, 4, 0, 12};

// By kind and number, without the two bytes that qualify a parameter.
std::map<uint32_t, uint32_t> known_parameters() {
  std::map<uint32_t, uint32_t> known{{0x100, 800'000},  // the clock, in kHz
                                     {0x101, 1},        // the ports
                                     {0x102, kConnections.last + 1},
                                     {0x103, 128},  // credits of a flow
                                     {0x10b, kFirmwareVersion},
                                     {0x10d, 0},   // where a configuration may be put
                                     {0x111, 50},  // the temperature
                                     {0x113, kMostReads},
                                     {0x114, kMostReads * 1024},
                                     {0x11e, 1},  // the port's group of buffers
                                     {0x121, 1},  // writes can have immediate data
                                     {0x123, 0},  // iSCSI has no memory on the chip
                                     {0x127, 1},  // VI_MAC names the source address's entry
                                     {0x12e, kFilterMode << 16 | kFilterMode},
                                     {0x21f, kReceiveTable.first},
                                     {0x210, kReceiveTable.last}};
  constexpr Range kNone{0, UINT32_MAX};
  for (const auto& [first, range] : {std::pair<uint32_t, Range>{0x203, {0, 31}},  // local IPv6 addresses
                                     {0x205, {4224, 4351}},                       // filters
                                     {0x207, kServers},
                                     {0x209, kNone},
                                     {0x20d, kKeyTable},
                                     {0x211, kPageLists},
                                     {0x213, kRoutes},
                                     {0x215, kRdmaQueues},
                                     {0x217, kRdmaQueues},
                                     {0x219, kSrqs},
                                     {0x226, kNone},
                                     {0x229, kIngressQueues},
                                     {0x22b, kEgressQueues},
                                     {0x22d, {0, 0}},
                                     {0x232, kNone}})
    known.insert({{first, range.first}, {first + 1, range.last}});
  return known;
}

void require_own_function(const Block& command) {
  require(command[{2, 2}] == kFunction << 8, "it names another function");
}

}  // namespace

std::string Card::execute(Block& command) {
  const uint32_t opcode = command[{0, 1}];
  require(command.has({0, 4, 23, 1}) && command.has({7, 1}), "it is no request");
  if (opcode == 0x25) return "";  // there is no log
  if (opcode == 0x04) return greet(command), "HELLO";
  require(session_ != nullptr, "it comes before HELLO");
  switch (opcode) {
    case 0x01: return "";  // the registers behind the firmware are all zero
    case 0x03:
      require(phase_ != Phase::initialised, "it would reset the card under its other functions");
      phase_ = Phase::reset;
      return "RESET";
    case 0x05: session_.reset(); return "BYE";
    case 0x06:
      require(phase_ == Phase::configured, "the card is not configured");
      require((registers_.read(Registers::kPageSize) >> 4 * kFunction & 0xf) == 2 &&
                  registers_.read(Registers::kBufferSizes) != 0,
              "the card has not been told the host's page size");
      phase_ = Phase::initialised;
      return "INITIALIZE";
    case 0x07: {
      const std::string label = !command.has(kReads)         ? "write"
                                : command.has({4, 4, 27, 1}) ? "flash"
                                                             : "read";
      return configure(command), "CAPS_CONFIG " + label;
    }
    case 0x08: return exchange_parameters(command);
    default: require(phase_ == Phase::initialised, "the card is not initialised");
  }
  switch (opcode) {
    case 0x09:
      command.set({8, 4}, 256 << 20).set({12, 4}, 1 << 20 | 512).set({16, 4}, 1 << 16 | 64).set({22, 2}, 256);
      return "PFVF";
    case 0x10: return change_ingress_queue(command);
    case 0x12: return change_egress_queue(command, Egress::Kind::ethernet);
    case 0x13: return change_egress_queue(command, Egress::Kind::control);
    case 0x21: return change_egress_queue(command, Egress::Kind::offload);
    case 0x28:
      if (command.has(kAllocates))
        session_->offload.local_ipv6.insert(command.raw<wire::Address>(8));
      else
        session_->offload.local_ipv6.erase(command.raw<wire::Address>(8));
      return command.has(kAllocates) ? "CLIP alloc" : "CLIP free";
    case 0x3e: return "PTP";
    case 0x1b:
      require(command[{3, 1}] == 0 && (command[{4, 2}] == 0x09 || command[{4, 2}] == 0x0a),
              "it names another port or action");
      if (command[{4, 2}] == 0x09) return "PORT configure";
      std::ranges::copy(session_->port.describe().bytes, command.bytes.begin());
      return "PORT read";
    default: return change_interface(command);
  }
}

// A function that is alone on the card starts it anew.
void Card::greet(Block& command) {
  if (!options_.initialised && command.has({8, 4, 16, 1})) phase_ = Phase::cold;
  session_ = std::make_unique<Session>(*this, registers_, options_);
  command.set({8, 4},
              (phase_ == Phase::initialised ? 1 << 30 : 0) | (options_.initialised ? 0 : kFunction << 24));
  command.set({12, 4}, kFirmwareVersion);
}

void Card::configure(Block& command) {
  constexpr uint64_t kNicTcpAndRdma = 0x0001'0001'0003'0000;
  if (!command.has(kReads)) {
    require(phase_ == Phase::reset && command.wide({24, 8}) == kNicTcpAndRdma,
            "it is out of its turn, or asks for what the card lacks");
    phase_ = Phase::configured;
  } else if (command.has({4, 4, 27, 1})) {
    require(phase_ == Phase::reset && command[{4, 2, 0, 11}] == (4 << 8 | 31),
            "it is out of its turn, or names no configuration");
    if (!options_.has_configuration_in_flash) throw Setback{ENOENT};
  }
  command.set({24, 8}, kNicTcpAndRdma);
}

std::string Card::exchange_parameters(Block& command) {
  static const auto known = known_parameters();
  require_own_function(command);
  for (size_t at = 8; at < command.bytes.size() && command.has({at, 4}); at += 8) {
    const uint32_t which = command[{at, 2}];
    if (command.has(kReads)) {
      if (!known.contains(which)) throw Setback{EINVAL};
      command.set({at + 4, 4}, known.at(which));
      continue;
    }
    if (which == 0x411)
      look_up(session_->queues.egress, command[{at + 2, 2}], "egress queue").replies = command[{at + 4, 4}];
    host.record(fmt::format("PARAMS {:x}", which), command.part(at, 8));
  }
  return "";
}

std::string Card::change_ingress_queue(Block& command) {
  Queues& queues = session_->queues;
  require_own_function(command);
  if (command.has(kFrees)) {
    const uint32_t number = command[{10, 2}];
    const auto free_list = look_up(queues.ingress, number, "ingress queue").free_list;
    require(free_list.value_or(0xffff) == command[{12, 2}], "it names another free list");
    if (free_list) queues.egress.erase(*free_list);
    if (session_->port.news_queue == number) session_->port.news_queue.reset();
    queues.ingress.erase(number);
    return "IQ free";
  }
  if (command.has({4, 4, 27, 1})) {
    look_up(queues.ingress, command[{10, 2}], "ingress queue").armed = Ingress::Armed::no;
    return "IQ stop";
  }
  require(command.has(kAllocates) && command[{16, 4, 16, 12}] == kInterface,
          "it allocates nothing, or for no interface");
  require(!command.has({16, 4, 15, 1}) && command[{16, 4, 0, 12}] < kVectors, "it names no vector");
  const uint32_t number = vacancy_in(queues.ingress, kIngressQueues);
  Ingress& queue = queues.make_ingress(number, command);
  command.set({8, 2}, number).set({10, 2}, number);
  if (command.has({16, 4, 28, 1})) session_->port.news_queue = number;
  if (!command.has({38, 2})) return command.has({16, 4, 28, 1}) ? "IQ news" : "IQ plain";
  queue.free_list = vacancy_in(queues.egress, kEgressQueues);
  queues.make_egress(*queue.free_list, Egress::Kind::free_list,
                     Block(32).set({22, 2}, command[{38, 2}]).set({24, 8}, command.wide({40, 8})));
  command.set({12, 2}, *queue.free_list);
  return "IQ with buffers";
}

std::string Card::change_egress_queue(Block& command, Egress::Kind kind) {
  constexpr Field kNumber{8, 4, 0, 20};
  Queues& queues = session_->queues;
  const std::string name = std::array{"EQ_ETH", "EQ_CTRL", "EQ_OFLD"}.at(static_cast<size_t>(kind));
  require_own_function(command);
  if (command.has(kFrees)) {
    require(look_up(queues.egress, command[kNumber], "egress queue").kind == kind,
            "the queue is of another kind");
    queues.egress.erase(command[kNumber]);
    return name + " free";
  }
  require(kind != Egress::Kind::ethernet || command[{32, 4, 16, 12}] == kInterface, "it names no interface");
  look_up(queues.ingress, command[{18, 2}], "ingress queue");
  const uint32_t number = vacancy_in(queues.egress, kEgressQueues);
  queues.make_egress(number, kind, command);
  queues.egress.at(number).replies = command[{8, 4, 20}];
  command.set(kNumber, number).set({12, 4}, number);
  return name + " alloc";
}

std::string Card::change_interface(Block& command) {
  Port& port = session_->port;
  const uint32_t opcode = command[{0, 1}];
  if (opcode == 0x14) {
    require_own_function(command);
    require(std::exchange(port.has_interface, command.has(kAllocates)) != command.has(kAllocates),
            "it is out of its turn");
    command.set({8, 2}, kInterface).put(10, port.own_mac).set({24, 2}, 64);
    return port.has_interface ? "VI alloc" : "VI free";
  }
  require(port.has_interface && command[kInterfaceNumber] == kInterface, "it names no interface");
  const auto take_switch = [&](unsigned shift, bool& value) {
    if (command[{8, 4, shift, 2}] != 3) value = command.has({8, 4, shift, 2});
  };
  switch (opcode) {
    case 0x15:
      if (command.has({4, 4, 23, 3})) return port.takes_multicast |= command.has({8, 8}), "VI_MAC hash";
      for (size_t at = 8; at < size_t{16} * command[{7, 1}] && command.has({at, 2, 15, 1}); at += 8) {
        if (command[{at, 2, 0, 10}] == 0x3fd)
          port.macs.erase(command.raw<wire::Mac>(at + 2));
        else
          port.macs.insert(command.raw<wire::Mac>(at + 2));
        command.set({at, 2, 0, 10}, port.macs.size());
      }
      command.set({0, 4, 12, 8}, kSourceMacIndex);
      return "VI_MAC exact";
    case 0x16:
      if (command[{8, 2}] != 0xffff) port.mtu = command[{8, 2}];
      take_switch(12, port.takes_multicast);
      take_switch(10, port.takes_broadcast);
      return "VI_RXMODE";
    case 0x17:
      port.is_enabled = command[{4, 4, 30}] == 3;
      port.announce();
      return port.is_enabled ? "VI_ENABLE on" : "VI_ENABLE off";
    case 0x20: return "RSS_IND_TBL";
    case 0x23:
      if (!command.has(kReads)) port.default_queue = command[{12, 4, 16, 10}];
      return "RSS_VI_CONFIG";
    default: throw Violation("the model has no such command");
  }
}

}  // namespace rdmapmd::model::t6
