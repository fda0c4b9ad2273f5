#include "models/connectx3/hca.h"

#include "models/connectx3/layout.h"
#include "models/connectx3/qp.h"
#include "models/mellanox/infiniband_port.h"
#include "models/mellanox/layout.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr uint32_t kFirstFreeUar = 128;

// Linux issues MAD_IFC even on an Ethernet port, to read the P_Key table and the node GUID.
Block ethernet_mad_response(Block mad, const Options& options) {
  constexpr uint32_t kPkeyTable = 0x16;
  mad.set({3, 1}, 0x81);
  if (mad[{16, 2}] != kPkeyTable) return mad.put(64 + 14, options.mac);
  return mad.set({64, 2}, mad.has({20, 4}) ? 0 : wire::kDefaultPkey);
}

}  // namespace

Hca::Hca(Function& owner, const Options& kind, const Capabilities& chosen, const IcmMap& icm_map,
         uint64_t icm_bytes, Command& command)
    : mellanox::Hca(owner, chosen, icm_map, command),
      log_rdmarc_per_qp(init_params[hca_param::kLogRdmarcPerQp]),
      options_(kind),
      auxc_table_{"AUXC", init_params.wide(hca_param::kAuxcBase), caps.auxc_bytes, qp_table.entries,
                  qp_table.reserved},
      altc_table_{"ALTC", init_params.wide(hca_param::kAltcBase), kAltcBytes, qp_table.entries,
                  qp_table.reserved},
      rdmarc_table_{"RDMARC", init_params.wide(hca_param::kRdmarcBase) & ~uint64_t{31},
                    kRdmarcBytes << init_params[hca_param::kLogRdmarcPerQp], qp_table.entries,
                    qp_table.reserved},
      eqe_size_(init_params.has(hca_param::kEqe64) ? 64 : 32),
      cqe_size_(init_params.has(hca_param::kCqe64) ? 64 : 32) {
  check_init_params();
  // With num_sys_eqs, Linux gives the number of EQs in the whole system, but maps ICM only for its own.
  if (caps.system_eqs != 0) eq_table.entries = caps.own_eqs;
  // On older firmware, the doorbells of the first EQs lie in the reserved UARs, four to a UAR.
  if (caps.system_eqs == 0) eq_table.reserved = std::max(eq_table.reserved, 4 * uint64_t{caps.reserved_uars});
  check_tables({&auxc_table_, &altc_table_, &rdmarc_table_},
               {{init_params.wide(hca_param::kCmptBase), kCmptBytes << 26}}, icm_bytes);
  for (unsigned type = 0; type < 4; ++type) check_cmpt(type, 0);
  mgm_buckets = 1U << init_params[hca_param::kLogMgmHashSize];
  require(mgm_buckets < mgm_table.entries, "the MGM table has no room for chains");
  windows_enabled = init_params.has(hca_param::kEnableWindows);
  for (unsigned number = 1; number <= kind.ports; ++number)
    if (kind.infiniband)
      ports.push_back(std::make_unique<InfinibandPort>(
          wiring_of(number, kind.ports),
          SubnetAgent::Node{kind.mac, owner.identity.device, kind.ports, IBV_MTU_4096, caps}));
    else
      ports.push_back(std::make_unique<EthernetPort>(wiring_of(number, kind.ports), kind.pro, v2_udp_port_));
  if (kind.infiniband && kind.vpi_cable_is_ethernet) ports.back()->wiring.has_link = false;
}

void Hca::check_init_params() const {
  using namespace hca_param;
  constexpr uint32_t kCacheLineOf64Bytes = 5;
  require(init_params[kVersion] == 2, "the version is wrong");
  require(init_params[kCacheLine] == kCacheLineOf64Bytes, "the cache line is not the host's");
  require(init_params.has(kUnicastSteering), "only B0 steering, by the MGM table, is modelled");
  require(caps.system_eqs != 0 ? eq_table.entries == 1U << 31 && init_params[kNumSysEqs] == caps.system_eqs
                               : eq_table.entries <= 1U << caps.log_eqs,
          "the EQ count does not follow this firmware's");
  for (const auto& [field, has] : {std::pair{kCqe64, caps.has_cqe64},
                                   {kEqe64, caps.has_cqe64},
                                   {kCounters, caps.counters != 0},
                                   {kCableEvents, caps.has_cable_events}})
    require(has || !init_params.has(field), "byte {:#x} enables what the firmware lacks", field.offset);
}

// Every QP, SRQ, CQ and EQ has a cMPT entry, whose ICM must be mapped.
void Hca::check_cmpt(unsigned type, uint64_t index) const {
  std::ignore = icm.bus_address(
      init_params.wide(hca_param::kCmptBase) + ((uint64_t{type} << 24) + index) * kCmptBytes, "cMPT");
}

void Hca::check_uar(uint32_t uar) const {
  require(uar >= (caps.system_eqs != 0 ? caps.reserved_uars : kFirstFreeUar) &&
              uar < (size_t{1} << caps.log_uar_bytes) / kPage,
          "UAR {} is not for queues", uar);
}

MttRange Hca::mtt_range_at(const Block& context, size_t offset) const {
  return {card, icm, mtt_table, context.wide({offset + 3, 5}), 12 + context[{offset, 1, 0, 6}]};
}

MttRange Hca::mtt_range_of_mr(const Block& context) const {
  return {card, icm, mtt_table, context.wide(dmpt::kMttAddress), context[dmpt::kEntitySize]};
}

EthernetPort& Hca::ethernet_port(unsigned number) {
  require(!port(number).is_infiniband(), "port {} runs InfiniBand", number);
  return static_cast<EthernetPort&>(port(number));
}

EntryRing Hca::ring_of(const Block& context, size_t stride) const {
  return {mtt_range_at(context, 0x18), context[cqc::kLogSize], stride, true};
}

DoorbellRecord Hca::doorbell_record_at(uint64_t address) const {
  require(address % 4 == 0, "the doorbell record at {:#x} is not aligned", address);
  return {address, [this, address] { return card.dma_read(address, 4); }};
}

Eq Hca::make_eq(Command& command) {
  check_cmpt(CMPT_EQ, command.in_modifier);
  eq_table.check(icm, command.in_modifier);
  const Block& context = command.read_inbox(64);
  require_only(context, "the EQ context",
               {eqc::kState, cqc::kLogSize, eqc::kVector, cqc::kPageSize, cqc::kMtt});
  return {card, ring_of(context, eqe_size_), context[eqc::kVector], context[eqc::kState] == 9};
}

Cq Hca::make_cq(Command& command) {
  check_cmpt(CMPT_CQ, command.in_modifier);
  cq_table.check(icm, command.in_modifier);
  const Block& context = command.read_inbox(64);
  const uint64_t record = context.wide(cqc::kDoorbellRecord);
  require(record % 8 == 0, "the doorbell records are not aligned");
  require_only(context, "the CQ context",
               {cqc::kLogSize, cqc::kUar, cqc::kEqn, cqc::kPageSize, cqc::kMtt, cqc::kDoorbellRecord});
  return {*this,
          ring_of(context, cqe_size_),
          {command.in_modifier, context[cqc::kEqn], context[cqc::kUar], doorbell_record_at(record),
           [arm_record = doorbell_record_at(record + 4)](uint32_t command_byte, uint32_t index) {
             return arm_record.counter() == (command_byte << 24 | index);
           }}};
}

// Linux gives a basic SRQ the XRC domain 0, and allocates domains from 1, whatever the firmware reserves.
Srq Hca::make_srq(Command& command) {
  check_cmpt(CMPT_SRQ, command.in_modifier);
  srq_table.check(icm, command.in_modifier);
  const Block& context = command.read_inbox(48);
  require_only(context, "the SRQ context",
               {srqc::kLogSize, srqc::kSrqn, srq_context::kLogStride, srq_context::kXrcd, srq_context::kCqn,
                srq_context::kPageSize, srq_context::kMtt, srq_context::kPd, srq_context::kDoorbellRecord});
  const uint32_t domain = context[srq_context::kXrcd], cq = context[srq_context::kCqn];
  require(domain == 0 || cqs.contains(cq), "there is no CQ {}", cq);
  if (domain != 0) command.subject = "xrc";
  return {*this,
          command,
          {context[srq_context::kPd], mtt_range_at(context, 0x10), context[srq_context::kLogStride],
           doorbell_record_at(context.wide(srq_context::kDoorbellRecord)),
           [](const Block& entry) { return entry[{2, 2}]; }, domain, cq}};
}

std::unique_ptr<mellanox::Qp> Hca::make_qp(Command& command) {
  const uint64_t index = command.in_modifier % qp_table.entries;
  for (const IcmTable* table : {&auxc_table_, &altc_table_, &rdmarc_table_}) table->check(icm, index);
  check_cmpt(CMPT_QP, index);
  const Block context = read_qpc(command);
  return std::make_unique<Qp>(*this, command, context, kind_of(context));
}

Qp::Kind Hca::kind_of(const Block& context) const {
  using namespace qpc;
  using Kind = Qp::Kind;
  constexpr uint32_t kNoMtu = 7;
  const uint32_t service = context[kServiceType];
  if (const auto special = special_kind(context[kLocalQpn]))
    return require(service == ST_MLX, "a special QP has service {}", service), *special;
  require(context[kLocalQpn] / 8 * 8 != special_qps[0],
          "the four QPNs after the special QPs are the firmware's");
  if (service == ST_MLX) return context[kMtu] == kNoMtu ? Kind::ethernet : Kind::qp1_v2;
  const bool has_xrc_bit = context[kLocalQpn] >> 23 != 0;
  if (service == ST_XRC) {
    require(has_xrc_bit == context.has(kXrcd),
            "an XRC QP must have a domain if and only if bit 23 of its QPN is set");
    return has_xrc_bit ? Kind::xrc_target : Kind::xrc_initiator;
  }
  require(service == ST_RC || service == ST_UC || service == ST_UD, "there is no service {}", service);
  require(!has_xrc_bit, "bit 23 of a QPN is reserved for XRC");
  return service == ST_RC ? Kind::rc : service == ST_UC ? Kind::uc : Kind::ud;
}

std::vector<uint32_t> Hca::qpns_of(const Block& mgm_entry) const {
  require(mgm_entry[{5, 3}] <= mgm_table.entry_size / 4 - 8, "the MGM entry has too many QPs");
  std::vector<uint32_t> members(mgm_entry[{5, 3}]);
  for (size_t i = 0; i < members.size(); ++i) members[i] = mgm_entry[{33 + 4 * i, 3}];
  return members;
}

void Hca::on_raw_frame(unsigned at, const RxFrame& rx) {
  constexpr uint32_t kEthernetProtocol = 1;
  const wire::Mac& to = view<wire::Ethernet>(rx.frame.data()).destination;
  const auto key =
      Block(16).set({5, 1}, at).set({7, 1}, is_multicast(to) ? 0 : 2).put(10, to).raw<wire::Address>(0);
  for (const uint32_t number : members_of(key, kEthernetProtocol))
    if (qps.contains(number)) static_cast<Qp&>(qp(number)).on_frame(rx);
}

void Hca::execute(Command& command) {
  using enum Opcode;
  using transport::Stat;
  const unsigned number = command.in_modifier & 0xff;
  switch (command.opcode) {
    case QUERY_FUNC:
      return command.write_outbox(Block(256)
                                      .set(query_func::kRsvdEqs, eq_table.reserved)
                                      .set(query_func::kMaxEqs, caps.own_eqs)
                                      .set(query_func::kRsvdUars, caps.reserved_uars));
    case MAD_IFC:
      if (port(number).is_infiniband()) break;
      return command.write_outbox(ethernet_mad_response(card.dma_read(command.in_param, 256), options_));
    case SET_NODE: return;
    case CONF_SPECIAL_QP:
      require(command.in_modifier % 8 == 0 &&
                  (command.in_modifier == 0 || command.in_modifier >= qp_table.reserved),
              "the special QPs are not aligned, or are the firmware's");
      special_qps = {command.in_modifier, command.in_modifier + 2};
      return;
    case CONFIG_DEV:
      require(options_.pro, "only the Pro has it");
      if (command.op_modifier == 1)
        return command.write_outbox(Block(132).set(config_dev::kRoceV2UdpPort, v2_udp_port_));
      if (command.read_inbox(132).has(config_dev::kSetsRoceV2Port))
        v2_udp_port_ = static_cast<uint16_t>(command.inbox[config_dev::kRoceV2UdpPort]);
      return;
    case QUERY_IF_STAT: {
      require(init_params.has(hca_param::kCounters), "INIT_HCA did not enable the counters");
      Block counter(256);
      for (size_t i = 0; i < ports.back()->traffic.size(); ++i)
        counter.set({16 + 8 * i, 8}, ports.back()->traffic[i]);
      return command.write_outbox(counter);
    }
    case DIAG_RPRT:
      return command.write_outbox(Block(0x200)
                                      .set({0x68, 4}, stats[Stat::tx_rnr_naks])
                                      .set({0x6c, 4}, stats[Stat::rx_rnr_naks])
                                      .set({0x100, 4}, stats[Stat::tx_sequence_naks])
                                      .set({0x104, 4}, stats[Stat::rx_sequence_naks]));
    case SET_PORT: return set_port(command);
    case INIT_PORT: return init_port(command);
    case MAD_DEMUX: return mad_demux(command);
    case GET_OP_REQ: return get_op_req(command);
    case SET_MCAST_FLTR: ethernet_port(number).filters_multicast = false; return;
    case SET_VLAN_FLTR: ethernet_port(number).vlan_filter = command.read_inbox(512); return;
    case DUMP_ETH_STATS: return command.write_outbox(Block(kPage));
    case MODIFY_CQ:
      require(cqs.contains(command.in_modifier), "there is no CQ {}", command.in_modifier);
      if (command.op_modifier != 0) return;
      command.subject = "resize";
      return cqs.at(command.in_modifier).resize(ring_of(command.read_inbox(64), cqe_size_));
    case TO_RST_QP: require(command.op_modifier == 2, "a reset with a mailbox is not modelled"); break;
    default: break;
  }
  mellanox::Hca::execute(command);
}

void Hca::set_port(Command& command) {
  constexpr Field kSetsMtuOrVls{0, 4, 21, 2};
  const unsigned number = command.in_modifier & 0xff;
  // On a VPI port, the opcode modifier selects the link layer.
  if (const Port& own = port(number); command.op_modifier == 1 && own.is_infiniband() && !own.running) {
    ports[number - 1] = std::make_unique<EthernetPort>(own.wiring, options_.pro, v2_udp_port_);
    port(number).wiring.has_link = number == ports.size() && options_.vpi_cable_is_ethernet;
  }
  port(number).configure(command);
  // These divide the port's buffers anew. Linux sets them in mlx4_setup_hca, before it makes any QP.
  require(!port(number).is_infiniband() || !command.inbox.has(kSetsMtuOrVls) || qps.empty(),
          "the MTU or the VLs are set while a QP exists");
}

void Hca::init_port(Command& command) {
  Port& own = port(command.in_modifier);
  require(!own.is_infiniband() || own.configured, "the port has had no SET_PORT");
  if (!own.is_infiniband() && caps.link_time != Time{} && std::exchange(own.wiring.has_link, false))
    link_comes_up_at_ = card.now() + caps.link_time;
  mellanox::Hca::execute(command);
}

bool Hca::step() {
  if (link_comes_up_at_ && card.now() >= *link_comes_up_at_) {
    link_comes_up_at_.reset();
    ports.back()->set_link(true);
  }
  return mellanox::Hca::step();
}

// The query gives a mask of attributes for each method, which the driver hands back (mlx4_config_mad_demux).
void Hca::mad_demux(Command& command) {
  constexpr uint32_t kConfigure = 0, kQueryRestrictions = 2, kSubnetClass = 1;
  require(caps.has_mad_demux && command.in_modifier == kSubnetClass,
          "the firmware has no such class to demux");
  Block restrictions(256);
  for (const size_t at : {0x10U, 0x20U, 0x40U, 0x70U})
    restrictions.set({at, 4}, caps.is_secure_host ? UINT32_MAX : 0);
  if (command.op_modifier == kQueryRestrictions) return command.write_outbox(restrictions);
  require(command.op_modifier == kConfigure && command.read_inbox(256).bytes == restrictions.bytes,
          "the configuration is not that of the restrictions");
  for (const auto& each : ports)
    if (each->is_infiniband()) static_cast<InfinibandPort&>(*each).agent.takes_sets = caps.is_secure_host;
}

void Hca::request_operation(uint16_t type, const Block& mgm_entry) {
  Block& request = operation_requests_.emplace_back(kPage);
  request.set(op_request::kToken, operation_results.size() + operation_requests_.size())
      .set(op_request::kType, type);
  std::ranges::copy(mgm_entry.bytes, &request.bytes[op_request::kDataOffset]);
  raise(Event::operation_required, Block(32));
}

// On a little-endian host Linux acknowledges with the token 0, so the model accepts that token too.
void Hca::get_op_req(Command& command) {
  require(!operation_requests_.empty(), "no operation is required");
  const Block& request = operation_requests_.front();
  if (command.op_modifier == 0) return command.write_outbox(request);
  const uint32_t token = command.in_modifier >> 16;
  require(token == 0 || token == request[op_request::kToken], "the token is {}", token);
  operation_results.push_back(command.in_modifier & 0xffff);
  operation_requests_.pop_front();
}

// A UAR page has the send doorbell at 0x14, the CQ doorbell at 0x20, and four EQ doorbells from 0x800. The
// BlueFlame pages follow the UARs.
void Hca::ring(size_t offset, unsigned size, uint64_t value) {
  const size_t uar_bytes = size_t{1} << caps.log_uar_bytes;
  if (offset >= uar_bytes && size == 8) return ring_blue_flame(offset - uar_bytes, value);
  const auto uar = static_cast<uint32_t>(offset / kPage);
  const size_t in_page = offset % kPage;
  const uint32_t word = be32toh(static_cast<uint32_t>(value));
  if (in_page == 0x14 && size == 4) return static_cast<Qp&>(qp(word >> 8)).ring(uar, nullptr);
  if (in_page == 0x20 && size == 8 && cqs.contains(word & 0xffffff))
    return cqs.at(word & 0xffffff).arm(uar, be64toh(value));
  const auto eq = eqs.find(4 * uar + static_cast<uint32_t>(in_page - 0x800) / 8);
  if (in_page < 0x800 || in_page >= 0x820 || in_page % 8 != 0 || size != 4 || eq == eqs.end())
    throw Violation("{:#x} is written at {:#x} of UAR {}", value, in_page, uar);
  eq->second.consume(word);
  if (word >> 31 != 0) eq->second.arm();
}

// BlueFlame writes a WQE in ascending order, in whole chunks of 64 bytes. A register has two buffers,
// which must be used in turn, so that the CPU cannot combine two WQEs.
void Hca::ring_blue_flame(size_t offset, uint64_t value) {
  if (caps.log_blue_flame_bytes == 0) throw Violation("the card has no BlueFlame");
  const size_t buffer_size = (size_t{1} << caps.log_blue_flame_bytes) / 2, buffer = offset / buffer_size;
  Block& partial = blue_flame_[buffer];
  if (offset % buffer_size != partial.bytes.size())
    throw Violation("BlueFlame is written out of order, at {:#x}", offset);
  partial.bytes.resize(partial.bytes.size() + 8);
  partial.put(offset % buffer_size, value);
  if (partial.bytes.size() % 64 != 0 || partial.bytes.size() < 16 * size_t{partial[{7, 1, 0, 6}]}) return;
  const Block wqe = std::exchange(partial, Block());
  const auto [last_buffer, last_qp] = std::exchange(last_bursts_[buffer / 2], {buffer, wqe[{4, 3}]});
  if (last_buffer == buffer && qps.contains(last_qp))
    throw Violation("a BlueFlame buffer is used twice in a row");
  static_cast<Qp&>(qp(wqe[{4, 3}])).ring(static_cast<uint32_t>(offset / kPage), &wqe);
}

}  // namespace rdmapmd::model::connectx3
