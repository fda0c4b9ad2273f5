// The firmware commands that arrive in the mailbox.
#include <algorithm>
#include <set>

#include "models/t6/card.h"
#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

namespace {

constexpr Field kReads{0, 4, 22, 1}, kAllocates{4, 4, 31, 1}, kFrees{4, 4, 30, 1}, kCommandViId{0, 4, 0, 12};

// The values that FW_PARAMS_CMD reads, by mnemonic (1 is DEV, 2 is PFVF) and parameter X. Y and Z are
// ignored.
std::map<uint32_t, uint32_t> parameters_of(const Capabilities& all) {
  std::map<uint32_t, uint32_t> known{{0x100, 800'000},               // CCLK, in kHz
                                     {0x101, 1 << all.port},         // PORTVEC
                                     {0x102, all.tids.size()},       // NTID
                                     {0x103, 128},                   // FLOWC_BUFFIFO_SZ
                                     {0x10b, all.firmware_version},  // FWREV
                                     {0x10d, 0},                  // CF: where to upload a configuration file
                                     {0x111, 50},                 // DIAG: the temperature
                                     {0x11e, 1},                  // MPSBGMAP
                                     {0x120, all.hma_mebibytes},  // HMA_SIZE
                                     {0x121, 1},                  // RDMA_WRITE_WITH_IMM
                                     {0x123, 0},                  // PPOD_EDRAM
                                     {0x21f, all.rqt.first},      // RQ_START
                                     {0x210, all.rqt.last}};      // RQ_END
  // MAXORDIRD_QP and MAXIRD_ADAPTER, then OPAQUE_VIID_SMT_EXTN, and FILTER.
  if (all.reports_ordird) known.insert({{0x113, all.max_ordird}, {0x114, all.max_ird}});
  if (all.has_smt_extension) known[0x127] = 1;
  if (all.reports_filter_mode) known[0x12e] = all.filter_mode << 16 | (all.filter_mode & 0x20);
  // Each range is a pair of parameters, *_START and *_END.
  constexpr Range kNone{0, UINT32_MAX};
  for (const auto& [first, range] : {std::pair<uint32_t, Range>{0x203, {0, 31}},   // CLIP
                                     {0x205, Range::of(all.stids.last + 1, 128)},  // FILTER
                                     {0x207, all.stids},
                                     {0x209, kNone},  // TDDP
                                     {0x20d, all.tpt},
                                     {0x211, all.pbl},
                                     {0x213, all.l2t_entries},
                                     {0x215, all.rdma_queues},  // SQRQ
                                     {0x217, all.rdma_queues},  // CQ
                                     {0x219, all.srqs},
                                     {0x226, kNone},  // OCQ
                                     {0x229, all.ingress_queues},
                                     {0x22b, all.egress_queues},
                                     {0x22d, {0, 0}},  // ACTIVE_FILTER
                                     {0x232, kNone}})  // HPFILTER
    known.insert({{first, range.first}, {first + 1, range.last}});
  return known;
}

// A command has the size, and one of the pairs of access bits and action bits, that Linux gives it.
void check_header(const Block& command) {
  constexpr uint32_t kRead = 4, kWrite = 2, kExec = 1, kAlloc = 16, kFree = 8, kStart = 2, kStop = 1;
  using Forms = std::set<std::pair<uint32_t, uint32_t>>;
  static const Forms kWritten{{kWrite, 0}}, kReadOrWritten{{kRead, 0}, {kWrite, 0}},
      kOfQueue{{kWrite | kExec, kAlloc | kStart}, {kExec, kFree}, {kExec, kStop}};
  static const std::map<uint32_t, std::pair<uint32_t, Forms>> kFormats{
      {FW_RESET_CMD, {16, kWritten}},
      {FW_HELLO_CMD, {16, kWritten}},
      {FW_BYE_CMD, {16, kWritten}},
      {FW_INITIALIZE_CMD, {16, kWritten}},
      {FW_CAPS_CONFIG_CMD, {48, {{kRead, 0}, {kRead, 1}, {kWrite, 0}}}},
      {FW_PARAMS_CMD, {64, kReadOrWritten}},
      {FW_HMA_CMD, {64, kWritten}},
      {FW_IQ_CMD, {64, kOfQueue}},
      {FW_EQ_ETH_CMD, {48, kOfQueue}},
      {FW_EQ_CTRL_CMD, {32, kOfQueue}},
      {FW_EQ_OFLD_CMD, {32, kOfQueue}},
      {FW_VI_CMD, {64, {{kWrite | kExec, kAlloc}, {kExec, kFree}}}},
      {FW_VI_RXMODE_CMD, {16, kWritten}},
      {FW_VI_ENABLE_CMD, {16, {{kExec, 0}, {kExec, 2}, {kExec, 24}, {kExec, 26}}}},  // 2 asks for DCB events
      {FW_PORT_CMD, {32, {{kRead, 0}, {kExec, 0}}}},
      {FW_RSS_VI_CONFIG_CMD, {32, kReadOrWritten}},
      {FW_CLIP_CMD, {32, {{kWrite, kAlloc}, {kRead, kFree}}}}};
  require(command.has(fw_cmd::kRequest) && command.has(fw_cmd::kLen16),
          "it lacks the request bit or a length");
  const auto found = kFormats.find(command[fw_cmd::kOpcode]);
  if (found == kFormats.end()) return;
  const auto& [size, forms] = found->second;
  require(16 * command[fw_cmd::kLen16] == size &&
              forms.contains({command[fw_cmd::kAccess], command[fw_cmd::kAction]}),
          "it cannot have the header {:#x}", command.wide({0, 8}));
}

void require_own_pf(const Block& command) { require(command[{2, 2}] == kPf << 8, "it names another PF"); }

}  // namespace

std::string Card::execute(Block& command) {
  const uint32_t opcode = command[fw_cmd::kOpcode];
  check_header(command);
  if (opcode == FW_DEVLOG_CMD) return "";  // the model has no device log
  if (opcode == FW_HELLO_CMD) return hello(command), "HELLO";
  require(session_ != nullptr, "it comes before HELLO");
  switch (opcode) {
    case FW_LDST_CMD: return run_ldst(command), "";
    case FW_HMA_CMD: return hma_->run(command), "";
    case FW_RESET_CMD:
      require(phase_ != Phase::initialised, "it would reset the card under its other PFs");
      require(command[{8, 4}] == kPioReset, "it has the wrong mode");
      phase_ = Phase::reset;
      allows_hash_filters_ = false;
      hma_.emplace(*this, capabilities.hma_mebibytes);
      return "RESET";
    case FW_BYE_CMD: return bye(), "BYE";
    case FW_INITIALIZE_CMD:
      require(phase_ == Phase::configured, "the card is not configured");
      require(registers_.log_page_size() == 12 && registers_.read(Registers::kFlBufferSize0) != 0,
              "the card has not been told the host's page size");
      hma_->require_lent();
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
  hma_->require_lent();
  switch (opcode) {
    case FW_PFVF_CMD:
      command.set({8, 4}, capabilities.ingress_queues.size() << 20)
          .set({12, 4}, 1U << capabilities.port << 20 | capabilities.egress_queues.size())
          .set({16, 4}, 1 << 16 | 64)
          .set({22, 2}, capabilities.egress_queues.size() / 2);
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
    case FW_PORT_CMD: return run_port_command(command);
    default: return run_vi_command(command);
  }
}

// FW_HELLO_CMD. A PF that is alone on the card becomes the master, and may clear the initialised state.
void Card::hello(Block& command) {
  require(command[{8, 4, 20, 3}] == kPf, "it asks for notifications in another PF's mailbox");
  require(!command.has({8, 4, 28, 1}), "it forces the master PF out");
  if (!options_.initialised && command.has({8, 4, 16, 1})) phase_ = Phase::cold;
  session_ = std::make_unique<Session>(*this);
  has_32_bit_port_capabilities_ = false;
  command.set({8, 4}, (phase_ == Phase::initialised ? 1 << 30 : 0) | (options_.initialised ? 0 : kPf << 24));
  command.set({12, 4}, capabilities.firmware_version);
}

// The firmware frees nothing at FW_BYE_CMD, so whatever is left would be lost to the next driver.
void Card::bye() {
  const auto session = std::move(session_);
  const auto is_of_mailbox = [this](const auto& each) { return !capabilities.rdma_queues.has(each.first); };
  require(!session->port.has_vi && session->sge.ingress.empty() && session->resources.srqs.empty() &&
              std::ranges::none_of(session->sge.egress, is_of_mailbox),
          "a VI or a queue is left");
}

// All indirect registers read as zero, except for TP_VLAN_PRI_MAP and TP_INGRESS_CONFIG.
void Card::run_ldst(Block& command) const {
  constexpr uint32_t kTpPio = 0x10, kVlanPriMap = 0x140, kIngressConfig = 0x141, kVnic = 1 << 11;
  if (command[{3, 1}] != kTpPio || !command.has(kReads)) return;
  const uint32_t address = command[{8, 4}];
  command.set({12, 4}, address == kVlanPriMap                                   ? capabilities.filter_mode
                       : address == kIngressConfig && capabilities.has_vnic_ids ? kVnic
                                                                                : 0);
}

void Card::run_caps_config(Block& command) {
  constexpr uint64_t kNic = 0x0001'0000'0000'0000, kHashFilters = 0x0020'0000'0000'0000,
                     kTcpAndRdma = 0x0001'0003'0000;
  const bool offloads = !capabilities.has_hash_filters || allows_hash_filters_ || options_.initialised;
  const uint64_t offered =
      kNic | (capabilities.has_hash_filters ? kHashFilters : 0) | (offloads ? kTcpAndRdma : 0);
  if (!command.has(kReads)) {
    require(phase_ == Phase::reset && command.wide(caps_cmd::kCapabilities) == offered,
            "it is out of order, or asks for what the card lacks");
    phase_ = Phase::configured;
  } else if (command.has(caps_cmd::kConfigFileValid)) {
    require(phase_ == Phase::reset && command[{4, 2, 0, 11}] == (4 << 8 | 31),
            "it is out of order, or names no configuration");
    if (!options_.has_configuration_in_flash) throw ExpectedFailure{ENOENT};
  }
  command.set(caps_cmd::kCapabilities, offered);
}

std::string Card::run_port_command(Block& command) {
  const bool configures = command[port_cmd::kAction] == FW_PORT_ACTION_L1_CFG32;
  require(command[port_cmd::kPort] == capabilities.port && configures != command.has(kReads) &&
              (configures || command[port_cmd::kAction] == FW_PORT_ACTION_GET_PORT_INFO32),
          "it names another port or action");
  require(has_32_bit_port_capabilities_, "the driver has not asked for 32-bit port capabilities");
  if (configures) return session_->port.configure(command[port_cmd::kRequested]), "PORT configure";
  std::ranges::copy(session_->port.port_info().bytes, command.bytes.begin());
  return "PORT read";
}

std::string Card::run_params(Block& command) {
  constexpr uint32_t kControlQueueCompletionIq = 0x411;  // DMAQ_EQ_CMPLIQID_CTRL
  constexpr uint32_t kHashFilterWithOffload = 0x128, kPortCaps32 = 0x23a;
  constexpr uint32_t kMaxTemperature = 0x11102;  // DIAG with Y = 2, at which Linux powers the host off
  const auto known = parameters_of(capabilities);
  require_own_pf(command);
  for (size_t at = 8; at < command.bytes.size() && command.has({at, 4}); at += 8) {
    const uint32_t which = command[{at, 2}];
    if (command.has(kReads)) {
      if (!known.contains(which)) throw ExpectedFailure{EINVAL};
      command.set({at + 4, 4}, command[{at, 4, 8}] == kMaxTemperature ? 105 : known.at(which));
      continue;
    }
    if (which == kControlQueueCompletionIq)
      look_up(session_->sge.egress, command[{at + 2, 2}], "egress queue").reply_queue = command[{at + 4, 4}];
    if (which == kHashFilterWithOffload && phase_ == Phase::reset) allows_hash_filters_ = true;
    if (which == kPortCaps32) has_32_bit_port_capabilities_ = command.has({at + 4, 4});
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
    if (free_list) sge.free_egress(*free_list);
    if (session_->port.event_queue == number) session_->port.event_queue.reset();
    sge.ingress.erase(number);
    return "IQ free";
  }
  if (command.has(iq_cmd::kStop)) {
    look_up(sge.ingress, command[iq_cmd::kIqId], "ingress queue").armed = IngressQueue::Armed::no;
    return "IQ stop";
  }
  require(command.has(kAllocates) && command[iq_cmd::kViId] == capabilities.viid,
          "it lacks the alloc bit, or names the wrong VI");
  require(!command.has(iq_cmd::kInterruptsToIq) && command[iq_cmd::kInterruptIndex] < capabilities.vectors,
          "it names no MSI-X vector");
  require(command.has(queue_config::kIqGtsMode) && command[queue_config::kIqChannel] == capabilities.port,
          "it lacks GTS mode, or has another port's PCIe channel");
  const uint32_t number = free_id_in(sge.ingress, capabilities.ingress_queues);
  IngressQueue& queue = sge.make_ingress(number, command);
  command.set(iq_cmd::kPhysicalIqId, number + capabilities.absolute_iq_offset).set(iq_cmd::kIqId, number);
  if (command.has(iq_cmd::kAsync)) session_->port.event_queue = number;
  if (!command.has(iq_cmd::kFlSize)) return command.has(iq_cmd::kAsync) ? "IQ events" : "IQ plain";
  // Both limits are those of Linux's t4_sge_alloc_rxq.
  require(
      8 * (command[iq_cmd::kFlSize] - registers_.status_slots()) >= 2 * capabilities.free_list_threshold + 16,
      "its free list is smaller than the congestion threshold");
  require(command[queue_config::kEqMaxBurst.after(16)] <= 2, "a T6 fetches at most 256 bytes of a free list");
  queue.free_list = free_id_in(sge.egress, capabilities.egress_queues);
  queue.packs = command.has(iq_cmd::kFlPacks);
  sge.make_egress(*queue.free_list, EgressQueue::Kind::free_list,
                  Block(32)
                      .set(queue_config::kEqBursts, command[iq_cmd::kFlBursts])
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
    sge.free_egress(command[kNumber]);
    return name + " free";
  }
  require(kind != EgressQueue::Kind::ethernet || command[eq_cmd::kViId] == capabilities.viid,
          "it names the wrong VI");
  require(command[queue_config::kEqChannel] == capabilities.port, "it has another port's PCIe channel");
  look_up(sge.ingress, command[eq_cmd::kIqId], "ingress queue");
  const uint32_t number = free_id_in(sge.egress, capabilities.egress_queues);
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
    require(
        port.has_vi ? command[{16, 1, 4}] == capabilities.port : command[{8, 2, 0, 12}] == capabilities.viid,
        "it names the wrong port or VI");
    command.set({8, 2}, capabilities.viid).put(10, port.own_mac).set({24, 2}, 64);
    if (capabilities.has_smt_extension) command.set({4, 4, 16, 9}, 0x100 | capabilities.vi_number());
    return port.has_vi ? "VI alloc" : "VI free";
  }
  require(port.has_vi && command[kCommandViId] == capabilities.viid, "it names the wrong VI");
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
        port.has_smt_entry |= command[{at, 2, 10, 2}] >= 2;  // FW_VI_MAC_SMT_ONLY or SMT_AND_MPSTCAM
        command.set({at, 2, 0, 10}, port.macs.size());
      }
      if (capabilities.has_smt_extension) command.set({0, 4, 12, 8}, capabilities.smt_index);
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
      if (!command.has(kReads)) port.default_queue = session_->sge.relative(command[{12, 4, 16, 10}]);
      return "RSS_VI_CONFIG";
    default: throw Violation("the model has no such command");
  }
}

}  // namespace rdmapmd::model::t6
