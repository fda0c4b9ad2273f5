// The tables of a running card, its events and its doorbells.
#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {
namespace {

constexpr size_t kUarBytes = size_t{1} << kLogUarBytes;
constexpr uint32_t kFirstFreeUar = 128;

// The low five bits of a base are its table's size.
Table table_at(const Block& parameters, size_t offset, std::string_view name, size_t entry_size,
               unsigned log_reserved) {
  return {name, parameters.wide({offset, 8}) & ~uint64_t{31}, entry_size,
          uint64_t{1} << parameters[{offset + 7, 1, 0, 5}], uint64_t{1} << log_reserved};
}

}  // namespace

Hca::Hca(Function& owner, const Options& kind, const PageList& context_memory, uint64_t context_bytes,
         Command& command)
    : card(owner),
      options(kind),
      memory(context_memory),
      parameters(command.read(0x200)),
      qp_table(table_at(parameters, 0x30, "QP", kQpBytes, kLogReservedQps)),
      aux_table{"auxiliary", parameters.wide({0x70, 8}), kAuxBytes, qp_table.entries, qp_table.reserved},
      alt_table{"alternate path", parameters.wide({0x60, 8}), kAltBytes, qp_table.entries, qp_table.reserved},
      fetch_table{"read", parameters.wide({0x90, 8}) & ~uint64_t{31},
                  kFetchBytes << parameters[{0x97, 1, 0, 3}], qp_table.entries, qp_table.reserved},
      srq_table(table_at(parameters, 0x48, "SRQ", kSrqBytes, kLogReservedSrqs)),
      cq_table(table_at(parameters, 0x50, "CQ", kCqBytes, kLogReservedCqs)),
      eq_table(table_at(parameters, 0x80, "EQ", kEqBytes, kLogReservedEqs)),
      mpt_table{"MPT", parameters.wide({0xf0, 8}), kMptBytes, uint64_t{1} << parameters[{0xfb, 1}],
                1U << kLogReservedMpts},
      mtt_table{"MTT", parameters.wide({0x100, 8}), kMttBytes, uint64_t{1} << 32, 1U << kLogReservedMtts},
      group_table{"multicast", parameters.wide({0xc0, 8}), uint64_t{1} << parameters[{0xd3, 1}],
                  uint64_t{1} << parameters[{0xdb, 1}], 0},
      eqe_size(parameters.has({0x58, 4, 29, 1}) ? 64 : 32),
      cqe_size(parameters.has({0x58, 4, 30, 1}) ? 64 : 32),
      log_fetches(parameters[{0x97, 1, 0, 3}]),
      windows_enabled(parameters.has({0xf8, 1, 7})),
      ports(options.ports, Port(options.pro)),
      regions(*std::pmr::new_delete_resource(), nullptr, &keys),
      scheduler(*std::pmr::new_delete_resource(), regions, stats) {
  require(parameters[{0, 1}] == 2 && !parameters.has({0x14, 4, 1, 1}),
          "the version or the byte order is wrong");
  require(parameters[{0x12a, 1}] == kLogUarBytes - 12 && !parameters.has({0x12b, 1}),
          "the UARs are not as the card has them");
  require(parameters.has({0xd8, 1, 3, 1}), "only steering by the multicast table is modelled");
  require((eq_table.entries == 1U << 31) == options.pro, "the EQs are counted in the other firmware's way");
  // Linux names all of the system's EQs, and makes room for its own share.
  if (options.pro) eq_table.entries = std::min(parameters[{0x8a, 2}], kOwnEqs);
  // Without the later way, the doorbells of the first EQs lie in the firmware's own UARs.
  if (!options.pro) eq_table.reserved = 4 * uint64_t{kReservedUars};

  std::map<uint64_t, uint64_t> extents{{parameters.wide({0x108, 8}), kCmptBytes << 26}};
  for (const Table* table : {&qp_table, &aux_table, &alt_table, &fetch_table, &srq_table, &cq_table,
                             &eq_table, &mpt_table, &mtt_table, &group_table}) {
    const uint64_t size = (table == &mtt_table ? table->reserved : table->entries) * table->entry_size;
    require(table->base % std::bit_floor(size) == 0 && extents.emplace(table->base, size).second,
            "the {} table is misplaced", table->name);
    // The firmware's own entries.
    std::ignore = memory.bus_address(table->base, table->name);
    if (table->reserved != 0)
      std::ignore = memory.bus_address(table->base + table->reserved * table->entry_size - 1, table->name);
  }
  for (unsigned type = 0; type < 4; ++type) check_control_entry(type, 0);
  uint64_t end = 0;
  for (const auto& [base, size] : extents)
    require(std::exchange(end, base + size) <= base, "tables overlap at {:#x}", base);
  require(end <= context_bytes, "the tables end past the size of context memory");
}

// Each QP, SRQ, CQ and EQ has one.
void Hca::check_control_entry(unsigned type, uint64_t index) const {
  std::ignore =
      memory.bus_address(parameters.wide({0x108, 8}) + ((uint64_t{type} << 24) + index) * kCmptBytes, "cMPT");
}

void Hca::check_empty() const {
  if (qps.size() + cqs.size() + srqs.size() + eqs.size() + keys.size() != 0)
    card.host.complain(fmt::format("CLOSE_HCA finds {} QPs, {} CQs, {} SRQs, {} EQs and {} keys", qps.size(),
                                   cqs.size(), srqs.size(), eqs.size(), keys.size()));
}

void Hca::check_pd(uint32_t pd) const {
  require(pd >= kReservedPds && pd < 1U << 17, "PD {} is not the driver's", pd);
}

void Hca::check_uar(uint32_t uar) const {
  require(uar >= (options.pro ? kReservedUars : kFirstFreeUar) && uar < kUarBytes / kPage,
          "UAR {} is not for queues", uar);
}

Translation Hca::translation_at(const Block& context, size_t offset) const {
  return {card, memory, mtt_table, context.wide({offset + 3, 5}), 12 + context[{offset, 1, 0, 6}]};
}

Port& Hca::port(unsigned number) {
  require(number >= 1 && number <= ports.size(), "there is no port {}", number);
  return ports[number - 1];
}

Qp& Hca::qp(uint32_t number) {
  const auto found = qps.find(number);
  if (found == qps.end()) throw Refusal(Status::bad_qp_state, "QP {:#x} is in the reset state", number);
  return found->second;
}

void Hca::raise(Event type, const Block& entry) {
  if (const auto found = eq_of_event.find(type); found != eq_of_event.end())
    eqs.at(found->second).push(type, entry);
}

void Hca::ring(size_t offset, unsigned size, uint64_t value) {
  if (offset >= kUarBytes && size == 8) return ring_blue_flame(offset - kUarBytes, value);
  const auto uar = static_cast<uint32_t>(offset / kPage);
  const size_t place = offset % kPage;
  const uint32_t word = be32toh(static_cast<uint32_t>(value));
  if (place == 0x14 && size == 4) return qp(word >> 8).ring(uar, nullptr);
  if (place == 0x20 && size == 8 && cqs.contains(word & 0xffffff))
    return cqs.at(word & 0xffffff).arm(uar, be64toh(value));
  const auto eq = eqs.find(4 * uar + static_cast<uint32_t>(place - 0x800) / 8);
  if (place < 0x800 || place >= 0x820 || place % 8 != 0 || size != 4 || eq == eqs.end())
    throw Violation("{:#x} is written at {:#x} of UAR {}", value, place, uar);
  eq->second.ring(word);
}

// A request arrives in ascending order, and in whole chunks of 64 bytes.
void Hca::ring_blue_flame(size_t offset, uint64_t value) {
  constexpr size_t kBuffer = (size_t{1} << kLogBlueFlameBytes) / 2;
  Block& copy = blue_flame_[offset / kBuffer];
  if (offset % kBuffer != copy.bytes.size())
    throw Violation("BlueFlame is written out of order, at {:#x}", offset);
  copy.bytes.resize(copy.bytes.size() + 8);
  copy.put(offset % kBuffer, value);
  if (copy.bytes.size() % 64 != 0 || copy.bytes.size() < 16 * size_t{copy[{7, 1, 0, 6}]}) return;
  const Block whole = std::exchange(copy, Block());
  qp(whole[{4, 3}]).ring(static_cast<uint32_t>(offset / kPage), &whole);
}

void Hca::break_srq(uint32_t number) {
  raise(Event::srq_fatal, number);
  for (auto& [unused, each] : qps)
    if (each.srq == &srqs.at(number)) each.fail(Event::qp_fatal);
}

}  // namespace rdmapmd::model::connectx3
