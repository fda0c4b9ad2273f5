#include "mlx4/base/hca.h"

#include "mlx4/base/port.h"
#include "mlx4/base/send_wqe.h"

namespace rdmapmd::mlx4 {
namespace {

// The UARs before kFirstUar hold the EQ doorbells, four in each (mlx4_get_eq_uar).
constexpr uint32_t kFirstUar = 128, kEqsPerUar = 4;
// A CQ context has only 8 bits for its EQN.
constexpr uint32_t kMaxCompEqs = 256;

// The mailbox of INIT_HCA. Most of it gives the places of the ICM tables.
struct InitHcaInput {
  static constexpr uint8_t kVersion = 2, kCacheLine64 = 0x50, kSteerUnicast = 8, kWindows = 0x80,
                           kSystemEqs = 0x1f;
  static constexpr uint32_t kCheckUdAvPort = 1, kCounters = 1 << 4, kCqe64 = 1 << 30, kCableEvents = 1U << 31;

  uint8_t version;
  Reserved<13> reserved0;
  uint8_t cache_line;
  Reserved<5> reserved1;
  Be32 flags, event_flags;
  Reserved<20> reserved2;
  Be64 qps;  // see IcmTable::base_and_size()
  Reserved<16> reserved3;
  Be64 srqs, cqs;
  Be32 entry_sizes;
  Reserved<4> reserved4;
  Be64 altc;
  Reserved<8> reserved5;
  Be64 auxc;
  Reserved<8> reserved6;
  Be64 eqs;
  Be32 system_eqs;
  Reserved<4> reserved7;
  Be64 rdmarc;
  Reserved<40> reserved8;
  Be64 mcg;
  Reserved<8> reserved9;
  Be32 log_mgm_entry_size, log_mgm_hash_size;
  uint8_t uc_steering;
  Reserved<2> reserved10;
  uint8_t log_mcg_entries;
  Reserved<20> reserved11;
  Be64 mpts;
  uint8_t windows;
  Reserved<2> reserved12;
  uint8_t log_mpts;
  Reserved<4> reserved13;
  Be64 mtts, cmpt;
  Reserved<26> reserved14;
  uint8_t log_uars;
};
static_assert(offsetof(InitHcaInput, eqs) == 0x80 && offsetof(InitHcaInput, mpts) == 0xf0 &&
              offsetof(InitHcaInput, log_uars) == 0x12a);

// Bit numbers in QUERY_DEV_CAP's flags for the base memory management extensions (BMME).
constexpr unsigned kBmmeWindowType2b = 1, kBmmeType2Window = 9, kBmmeRoceV1V2 = 19;

bool has_bmme_flag(const DevCap& dev_cap, unsigned bit) {
  return (view<Be32>(&dev_cap.bytes[0x94]) >> bit & 1) != 0;
}

Hca::Features parse_features(const DevCap& dev_cap) {
  return {.system_eqs = dev_cap.be16_at(0x26) & 0xfff,
          .blue_flame_size = dev_cap.bytes[0x4c] >= 0x80 ? dev_cap.pow2_at(0x4d, 0x1f) / 2 : 0,
          .counters = dev_cap.has(DevCap::kCounters),
          .roce_v2 = has_bmme_flag(dev_cap, kBmmeRoceV1V2),
          .cable_events = (dev_cap.bytes[0x9f] & 0x80) != 0,
          .mad_demux = (dev_cap.bytes[0xb3] & 1) != 0};
}

Capabilities parse_caps(const DevCap& dev_cap, bool wants_cqe64) {
  constexpr uint32_t kMaxEqs = 512;
  dev_cap.require(DevCap::kUcSteering, "unicast steering");
  dev_cap.require(DevCap::kMcSteering, "multicast steering");
  Capabilities caps = dev_cap.common();
  const uint32_t system_eqs = parse_features(dev_cap).system_eqs;
  caps.eqs.max = system_eqs != 0 ? std::bit_ceil(system_eqs) : std::min(caps.eqs.max, kMaxEqs);
  caps.uars.reserved = std::max(caps.uars.reserved, kFirstUar);
  caps.xrc = dev_cap.has(DevCap::kXrc);
  if (caps.xrc)
    caps.xrc_domains = {dev_cap.high_nibble_at(0x66), std::min(dev_cap.pow2_at(0x67, 0x1f), 1U << 16)};
  caps.auxc_entry_size = dev_cap.be16_at(0x84);
  caps.altc_entry_size = dev_cap.be16_at(0x86);
  caps.rdmarc_entry_size = dev_cap.be16_at(0x80);
  caps.cmpt_entry_size = dev_cap.be16_at(0x8e);
  caps.mgm_entry_size = 1024;
  if (wants_cqe64 && dev_cap.has(DevCap::kCqe64)) caps.cqe_size = 64;
  caps.sq_prefetch = 2048;
  caps.inline_boundary = kPrefetchChunk;
  caps.min_rq_stride = sizeof(DataSegment);
  caps.log_max_msg = dev_cap.bytes[0x38] & 0x1f;
  // See get_async_ev_mask.
  caps.card_events = bit_of(EqeType::op_required) | bit_of(EqeType::fatal_warning) |
                     (dev_cap.has(DevCap::kPortManagementEvents) ? bit_of(EqeType::port_management) : 0) |
                     (parse_features(dev_cap).cable_events ? bit_of(EqeType::recoverable_error) : 0);
  caps.windows = dev_cap.has(DevCap::kMemWindow);
  caps.windows_2b = has_bmme_flag(dev_cap, kBmmeWindowType2b) && has_bmme_flag(dev_cap, kBmmeType2Window);
  return caps;
}

// A ConnectX doorbell record can be anywhere in DMA memory. Each gets its own cache line.
struct DmaDoorbellRecord final : DoorbellRecord {
  explicit DmaDoorbellRecord(pci::DmaSpace& space) : memory(space, kCacheLine, kCacheLine) {
    words = &view<Be32>(memory.data());
    address_or_index = memory.address();
  }

  pci::DmaBuffer memory;
};

}  // namespace

Hca::Hca(std::unique_ptr<pci::Device> device, uint32_t queues, bool wants_cqe64)
    : mellanox::Hca(std::move(device), Family::connectx, queues,
                    [=](const DevCap& dev_cap) { return parse_caps(dev_cap, wants_cqe64); }),
      features(parse_features(firmware.dev_cap)),
      init_hca_(init_hca()) {
  const auto [first, end] = query_eq_range();
  add_eqs(first, std::min(end, kMaxCompEqs));
  if (features.mad_demux) hcr.run_optional([this] { configure_mad_demux(); });
  hcr.run({Opcode::CONF_SPECIAL_QP, special_qp(0, 1)});
}

ScopedCommand Hca::init_hca() {
  const InitHcaInput input{
      .version = InitHcaInput::kVersion,
      .cache_line = InitHcaInput::kCacheLine64,
      .flags = InitHcaInput::kCheckUdAvPort | (features.counters ? InitHcaInput::kCounters : 0),
      .event_flags = features.cable_events ? InitHcaInput::kCableEvents : 0,
      .qps = profile.qps.base_and_size(),
      .srqs = profile.srqs.base_and_size(),
      .cqs = profile.cqs.base_and_size(),
      .entry_sizes = caps.cqe_size == 64 ? InitHcaInput::kCqe64 : 0,
      .altc = profile.altc.base,
      .auxc = profile.auxc.base,
      .eqs = profile.eqs.base_and_size() | (features.system_eqs != 0 ? InitHcaInput::kSystemEqs : 0),
      .system_eqs = features.system_eqs,
      .rdmarc = profile.rdmarc.base | IcmProfile::kLogRdmarcPerQp,
      .mcg = profile.mcg.base,
      .log_mgm_entry_size = log2_of(profile.mcg.entry_size),
      .log_mgm_hash_size = log2_of(profile.mcg.entries / 2),
      .uc_steering = InitHcaInput::kSteerUnicast,
      .log_mcg_entries = log2_of(profile.mcg.entries),
      .mpts = profile.mpts.base,
      .windows = caps.windows ? InitHcaInput::kWindows : uint8_t{0},
      .log_mpts = log2_of(profile.mpts.entries),
      .mtts = profile.mtts.base,
      .cmpt = profile.cmpt.base,
      .log_uars = log2_of(caps.uars.max)};
  return {hcr, {Opcode::INIT_HCA}, bytes_of(input), {Opcode::CLOSE_HCA}};
}

// Returns the first EQN that the driver may use, and the end of the range.
std::pair<uint32_t, uint32_t> Hca::query_eq_range() {
  if (features.system_eqs == 0)
    return {std::max(kEqsPerUar * firmware.dev_cap.high_nibble_at(0x48), caps.eqs.reserved),
            profile.eqs.entries};
  const auto words = hcr.query<std::array<Be16, 4>>({Opcode::QUERY_FUNC});
  return {words[2], words[3]};
}

// On a secure host, the driver is not allowed to pass certain SMPs to the firmware. MAD_DEMUX makes the
// firmware answer those by itself (mlx4_config_mad_demux).
void Hca::configure_mad_demux() {
  constexpr uint8_t kSubnetClass = 1, kConfigure = 0, kQueryRestrictions = 2;
  const auto restrictions =
      hcr.query<std::array<uint8_t, 256>>({Opcode::MAD_DEMUX, kSubnetClass, kQueryRestrictions});
  hcr.run({Opcode::MAD_DEMUX, kSubnetClass, kConfigure}, bytes_of(restrictions));
}

// A CQ has no separate record for arming: it uses the second word of its consumer index's record.
std::unique_ptr<DoorbellRecord> Hca::alloc_db_record(DoorbellRecord::Kind kind, uint32_t /*uar*/,
                                                     uint32_t /*queue*/) {
  return kind == DoorbellRecord::Kind::cq_arm ? nullptr : std::make_unique<DmaDoorbellRecord>(dma);
}

ScopedCommand Hca::sw2hw(const EqAttr& eq) {
  const EqContext context{.flags = EqContext::kArmed,
                          .log_eq_size = log2_of(eq.entries),
                          .vector = static_cast<uint8_t>(eq.vector),
                          .mtt = MttAddress::of(eq.buffer)};
  return {hcr, {Opcode::SW2HW_EQ, eq.number}, bytes_of(context), hw2sw_command(Opcode::HW2SW_EQ, eq.number)};
}

ScopedCommand Hca::sw2hw(const CqAttr& cq) {
  const CqContext context{.logsize_usrpage = uint32_t{log2_of(cq.entries)} << 24 | cq.uar,
                          .comp_eqn = static_cast<uint8_t>(cq.eq),
                          .mtt = MttAddress::of(cq.buffer),
                          .db_rec_addr = cq.set_ci_db.address_or_index};
  return {hcr, {Opcode::SW2HW_CQ, cq.number}, bytes_of(context), hw2sw_command(Opcode::HW2SW_CQ, cq.number)};
}

ScopedCommand Hca::sw2hw(const SrqAttr& srq) {
  const SrqContext context{.state_logsize_srqn = uint32_t{log2_of(srq.entries)} << 24 | srq.number,
                           .log_stride = log2_of(srq.stride / 16),
                           .xrcd = static_cast<uint16_t>(srq.xrc_domain),
                           .cq = srq.xrc_cq,
                           .mtt = MttAddress::of(srq.buffer),
                           .pd = srq.pd,
                           .db_rec_addr = srq.db.address_or_index};
  return {
      hcr, {Opcode::SW2HW_SRQ, srq.number}, bytes_of(context), hw2sw_command(Opcode::HW2SW_SRQ, srq.number)};
}

void Hca::resize_cq(uint32_t number, uint32_t entries, const QueueBuffer& buffer) {
  hcr.run({Opcode::MODIFY_CQ, number}, bytes_of(CqContext{.logsize_usrpage = uint32_t{log2_of(entries)} << 24,
                                                          .mtt = MttAddress::of(buffer)}));
}

void Hca::set_eq_ci(uint32_t number, uint32_t consumer_index, bool arm) {
  doorbells.write(pci::Register32{number / kEqsPerUar * kUarSize + 0x800 + number % kEqsPerUar * size_t{8}},
                  (arm ? 1U << 31 : 0) | (consumer_index & 0xffffff));
}

DecodedCqe Hca::decode_cqe(const uint8_t* raw_cqe, bool infiniband) const {
  const auto& cqe = view<Cqe>(raw_cqe);
  DecodedCqe completion{{.qp_num = cqe.qpn()}, cqe.is_send(), cqe.wqe_index};
  if (completion.is_send) return decode_send(cqe, completion.wc, [] {}), completion;
  decode_receive(cqe, completion.wc, [] {});
  decode_ud_source(cqe, infiniband, completion.wc);
  if (cqe.is_xrc_target()) completion.srqn = cqe.srqn();
  return completion;
}

// SET_PORT with opcode modifier 0 makes the port an InfiniBand port. The port's buffers may be too small for
// 8 VLs at the largest MTU, so the number of VLs is halved until it fits (mlx4_SET_PORT).
void Hca::configure_ib_port(uint8_t port, uint32_t cap_mask) {
  constexpr uint32_t kChangeMtuAndVlCap = 3 << 21;
  const uint32_t mtu = PortCaps::query(*this, port).ib_mtu & 0xfU;
  for (uint32_t vl_cap = 8;; vl_cap /= 2) try {
      hcr.run({Opcode::SET_PORT, port},
              bytes_of(std::array<Be32, 2>{kChangeMtuAndVlCap | mtu << 12 | vl_cap << 4, cap_mask}));
      return;
    } catch (const Failure& failure) {
      if (failure.code != ENOMEM || vl_cap == 1) throw;
    }
}

std::unique_ptr<ScopedCommand> Hca::init_ib_port(uint8_t port, uint32_t /*cap_mask*/) {
  return std::make_unique<ScopedCommand>(hcr, Command{Opcode::INIT_PORT, port}, InMailbox{},
                                         Command{Opcode::CLOSE_PORT, port});
}

}  // namespace rdmapmd::mlx4
