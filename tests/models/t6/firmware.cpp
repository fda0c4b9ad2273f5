// The firmware commands that arrive in the mailbox.
#include "models/t6/card.h"
#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kReads{0, 4, 22, 1}, kAllocates{4, 4, 31, 1}, kFrees{4, 4, 30, 1}, kCommandViId{0, 4, 0, 12};

// The values that FW_PARAMS_CMD reads, by mnemonic (1 is DEV, 2 is PFVF) and parameter X. Y and Z are
// ignored.
std::map<uint32_t, uint32_t> known_parameters() {
  std::map<uint32_t, uint32_t> known{{0x100, 800'000},            // CCLK, in kHz
                                     {0x101, 1},                  // PORTVEC
                                     {0x102, kTids.last + 1},     // NTID
                                     {0x103, 128},                // FLOWC_BUFFIFO_SZ
                                     {0x10b, kFirmwareVersion},   // FWREV
                                     {0x10d, 0},                  // CF: where to upload a configuration file
                                     {0x111, 50},                 // DIAG: the temperature
                                     {0x113, kMaxOrdIrd},         // MAXORDIRD_QP
                                     {0x114, kMaxOrdIrd * 1024},  // MAXIRD_ADAPTER
                                     {0x11e, 1},                  // MPSBGMAP
                                     {0x121, 1},                  // RDMA_WRITE_WITH_IMM
                                     {0x123, 0},                  // PPOD_EDRAM
                                     {0x127, 1},  // OPAQUE_VIID_SMT_EXTN: FW_VI_MAC_CMD returns the SMT index
                                     {0x12e, kFilterMode << 16 | kFilterMode},  // FILTER
                                     {0x21f, kRqtMemory.first},                 // RQ_START
                                     {0x210, kRqtMemory.last}};                 // RQ_END
  // Each range is a pair of parameters, *_START and *_END.
  constexpr Range kNone{0, UINT32_MAX};
  for (const auto& [first, range] : {std::pair<uint32_t, Range>{0x203, {0, 31}},  // CLIP
                                     {0x205, {4224, 4351}},                       // FILTER
                                     {0x207, kStids},
                                     {0x209, kNone},  // TDDP
                                     {0x20d, kTptMemory},
                                     {0x211, kPblMemory},
                                     {0x213, kL2tEntries},
                                     {0x215, kRdmaQueues},  // SQRQ
                                     {0x217, kRdmaQueues},  // CQ
                                     {0x219, kSrqs},
                                     {0x226, kNone},  // OCQ
                                     {0x229, kIngressQueues},
                                     {0x22b, kEgressQueues},
                                     {0x22d, {0, 0}},  // ACTIVE_FILTER
                                     {0x232, kNone}})  // HPFILTER
    known.insert({{first, range.first}, {first + 1, range.last}});
  return known;
}

void require_own_pf(const Block& command) { require(command[{2, 2}] == kPf << 8, "it names another PF"); }

}  // namespace

std::string Card::execute(Block& command) {
  const uint32_t opcode = command[fw_cmd::kOpcode];
  require(command.has(fw_cmd::kRequest) && command.has(fw_cmd::kLen16),
          "it lacks the request bit or a length");
  if (opcode == FW_DEVLOG_CMD) return "";  // the model has no device log
  if (opcode == FW_HELLO_CMD) return hello(command), "HELLO";
  require(session_ != nullptr, "it comes before HELLO");
  switch (opcode) {
    case FW_LDST_CMD: return "";  // indirect registers all read as zero
    case FW_RESET_CMD:
      require(phase_ != Phase::initialised, "it would reset the card under its other PFs");
      phase_ = Phase::reset;
      return "RESET";
    case FW_BYE_CMD: session_.reset(); return "BYE";
    case FW_INITIALIZE_CMD:
      require(phase_ == Phase::configured, "the card is not configured");
      require((registers_.read(Registers::kHostPageSize) >> 4 * kPf & 0xf) == 2 &&
                  registers_.read(Registers::kFlBufferSize0) != 0,
              "the card has not been told the host's page size");
      phase_ = Phase::initialised;
      return "INITIALIZE";
    case FW_CAPS_CONFIG_CMD: {
      const std::string label = !command.has(kReads)                      ? "write"
                                : command.has(caps_cmd::kConfigFileValid) ? "flash"
                                                                          : "read";
      return run_caps_config(command), "CAPS_CONFIG " + label;
    }
    case FW_PARAMS_CMD: return run_params(command);
    default: require(phase_ == Phase::initialised, "the card is not initialised");
  }
  switch (opcode) {
    case FW_PFVF_CMD:
      command.set({8, 4}, 256 << 20).set({12, 4}, 1 << 20 | 512).set({16, 4}, 1 << 16 | 64).set({22, 2}, 256);
      return "PFVF";
    case FW_IQ_CMD: return run_iq_command(command);
    case FW_EQ_ETH_CMD: return run_eq_command(command, EgressQueue::Kind::ethernet);
    case FW_EQ_CTRL_CMD: return run_eq_command(command, EgressQueue::Kind::control);
    case FW_EQ_OFLD_CMD: return run_eq_command(command, EgressQueue::Kind::offload);
    case FW_CLIP_CMD:
      if (command.has(kAllocates))
        session_->offload.clip_table.insert(command.raw<wire::Address>(8));
      else
        session_->offload.clip_table.erase(command.raw<wire::Address>(8));
      return command.has(kAllocates) ? "CLIP alloc" : "CLIP free";
    case FW_PTP_CMD: return "PTP";
    case FW_PORT_CMD:
      require(command[port_cmd::kPort] == 0 && (command[port_cmd::kAction] == FW_PORT_ACTION_L1_CFG32 ||
                                                command[port_cmd::kAction] == FW_PORT_ACTION_GET_PORT_INFO32),
              "it names another port or action");
      if (command[port_cmd::kAction] == FW_PORT_ACTION_L1_CFG32) return "PORT configure";
      std::ranges::copy(session_->port.port_info().bytes, command.bytes.begin());
      return "PORT read";
    default: return run_vi_command(command);
  }
}

// FW_HELLO_CMD. A PF that is alone on the card becomes the master, and may clear the initialised state.
void Card::hello(Block& command) {
  if (!options_.initialised && command.has({8, 4, 16, 1})) phase_ = Phase::cold;
  session_ = std::make_unique<Session>(*this, registers_, options_);
  command.set({8, 4}, (phase_ == Phase::initialised ? 1 << 30 : 0) | (options_.initialised ? 0 : kPf << 24));
  command.set({12, 4}, kFirmwareVersion);
}

void Card::run_caps_config(Block& command) {
  constexpr uint64_t kNicTcpAndRdma = 0x0001'0001'0003'0000;
  if (!command.has(kReads)) {
    require(phase_ == Phase::reset && command.wide(caps_cmd::kCapabilities) == kNicTcpAndRdma,
            "it is out of order, or asks for what the card lacks");
    phase_ = Phase::configured;
  } else if (command.has(caps_cmd::kConfigFileValid)) {
    require(phase_ == Phase::reset && command[{4, 2, 0, 11}] == (4 << 8 | 31),
            "it is out of order, or names no configuration");
    if (!options_.has_configuration_in_flash) throw ExpectedFailure{ENOENT};
  }
  command.set(caps_cmd::kCapabilities, kNicTcpAndRdma);
}

std::string Card::run_params(Block& command) {
  constexpr uint32_t kControlQueueCompletionIq = 0x411;  // DMAQ_EQ_CMPLIQID_CTRL
  static const auto known = known_parameters();
  require_own_pf(command);
  for (size_t at = 8; at < command.bytes.size() && command.has({at, 4}); at += 8) {
    const uint32_t which = command[{at, 2}];
    if (command.has(kReads)) {
      if (!known.contains(which)) throw ExpectedFailure{EINVAL};
      command.set({at + 4, 4}, known.at(which));
      continue;
    }
    if (which == kControlQueueCompletionIq)
      look_up(session_->sge.egress, command[{at + 2, 2}], "egress queue").reply_queue = command[{at + 4, 4}];
    host.record(fmt::format("PARAMS {:x}", which), command.slice(at, 8));
  }
  return "";
}

std::string Card::run_iq_command(Block& command) {
  Sge& sge = session_->sge;
  require_own_pf(command);
  if (command.has(kFrees)) {
    const uint32_t number = command[iq_cmd::kIqId];
    const auto free_list = look_up(sge.ingress, number, "ingress queue").free_list;
    require(free_list.value_or(0xffff) == command[iq_cmd::kFlId], "it names another free list");
    if (free_list) sge.egress.erase(*free_list);
    if (session_->port.event_queue == number) session_->port.event_queue.reset();
    sge.ingress.erase(number);
    return "IQ free";
  }
  if (command.has(iq_cmd::kStop)) {
    look_up(sge.ingress, command[iq_cmd::kIqId], "ingress queue").armed = IngressQueue::Armed::no;
    return "IQ stop";
  }
  require(command.has(kAllocates) && command[iq_cmd::kViId] == kViId,
          "it lacks the alloc bit, or names the wrong VI");
  require(!command.has(iq_cmd::kInterruptsToIq) && command[iq_cmd::kInterruptIndex] < kVectors,
          "it names no MSI-X vector");
  const uint32_t number = free_id_in(sge.ingress, kIngressQueues);
  IngressQueue& queue = sge.make_ingress(number, command);
  command.set(iq_cmd::kPhysicalIqId, number).set(iq_cmd::kIqId, number);
  if (command.has(iq_cmd::kAsync)) session_->port.event_queue = number;
  if (!command.has(iq_cmd::kFlSize)) return command.has(iq_cmd::kAsync) ? "IQ news" : "IQ plain";
  queue.free_list = free_id_in(sge.egress, kEgressQueues);
  sge.make_egress(*queue.free_list, EgressQueue::Kind::free_list,
                  Block(32)
                      .set(queue_config::kSize, command[iq_cmd::kFlSize])
                      .set(queue_config::kAddress, command.wide(iq_cmd::kFlAddress)));
  command.set(iq_cmd::kFlId, *queue.free_list);
  return "IQ with buffers";
}

std::string Card::run_eq_command(Block& command, EgressQueue::Kind kind) {
  constexpr Field kNumber{8, 4, 0, 20};
  Sge& sge = session_->sge;
  const std::string name = std::array{"EQ_ETH", "EQ_CTRL", "EQ_OFLD"}.at(static_cast<size_t>(kind));
  require_own_pf(command);
  if (command.has(kFrees)) {
    require(look_up(sge.egress, command[kNumber], "egress queue").kind == kind,
            "the queue is of another kind");
    sge.egress.erase(command[kNumber]);
    return name + " free";
  }
  require(kind != EgressQueue::Kind::ethernet || command[eq_cmd::kViId] == kViId, "it names the wrong VI");
  look_up(sge.ingress, command[eq_cmd::kIqId], "ingress queue");
  const uint32_t number = free_id_in(sge.egress, kEgressQueues);
  sge.make_egress(number, kind, command);
  sge.egress.at(number).reply_queue = command[eq_cmd::kCompletionIqId];
  command.set(kNumber, number).set(eq_cmd::kPhysicalEqId, number);
  return name + " alloc";
}

std::string Card::run_vi_command(Block& command) {
  Port& port = session_->port;
  const uint32_t opcode = command[fw_cmd::kOpcode];
  if (opcode == FW_VI_CMD) {
    require_own_pf(command);
    require(std::exchange(port.has_vi, command.has(kAllocates)) != command.has(kAllocates),
            "it is out of order");
    command.set({8, 2}, kViId).put(10, port.own_mac).set({24, 2}, 64);
    return port.has_vi ? "VI alloc" : "VI free";
  }
  require(port.has_vi && command[kCommandViId] == kViId, "it names the wrong VI");
  const auto update_flag = [&](unsigned shift, bool& value) {
    if (command[{8, 4, shift, 2}] != 3) value = command.has({8, 4, shift, 2});
  };
  switch (opcode) {
    case FW_VI_MAC_CMD:
      if (command.has({4, 4, 23, 3})) return port.takes_multicast |= command.has({8, 8}), "VI_MAC hash";
      for (size_t at = 8; at < size_t{16} * command[fw_cmd::kLen16] && command.has({at, 2, 15, 1}); at += 8) {
        if (command[{at, 2, 0, 10}] == 0x3fd)  // FW_VI_MAC_MAC_BASED_FREE
          port.macs.erase(command.raw<wire::Mac>(at + 2));
        else
          port.macs.insert(command.raw<wire::Mac>(at + 2));
        command.set({at, 2, 0, 10}, port.macs.size());
      }
      command.set({0, 4, 12, 8}, kSmtIndex);
      return "VI_MAC exact";
    case FW_VI_RXMODE_CMD:
      if (command[{8, 2}] != 0xffff) port.mtu = command[{8, 2}];
      update_flag(12, port.takes_multicast);
      update_flag(10, port.takes_broadcast);
      return "VI_RXMODE";
    case FW_VI_ENABLE_CMD:
      port.is_enabled = command[{4, 4, 30}] == 3;
      port.send_link_event();
      return port.is_enabled ? "VI_ENABLE on" : "VI_ENABLE off";
    case FW_RSS_IND_TBL_CMD: return "RSS_IND_TBL";
    case FW_RSS_VI_CONFIG_CMD:
      if (!command.has(kReads)) port.default_queue = command[{12, 4, 16, 10}];
      return "RSS_VI_CONFIG";
    default: throw Violation("the model has no such command");
  }
}

}  // namespace rdmapmd::model::t6
