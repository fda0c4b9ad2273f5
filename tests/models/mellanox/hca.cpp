// The tables of a running card, and its events.
#include "models/mellanox/hca.h"

namespace rdmapmd::model::mellanox {
namespace {

// The low five bits of a base are its table's size.
Table table_at(const Block& parameters, size_t offset, std::string_view name, size_t entry_size,
               unsigned log_reserved) {
  return {name, parameters.wide({offset, 8}) & ~uint64_t{31}, entry_size,
          uint64_t{1} << parameters[{offset + 7, 1, 0, 5}], uint64_t{1} << log_reserved};
}

}  // namespace

Hca::Hca(Function& owner, const PageList& context_memory, Command& command)
    : card(owner),
      memory(context_memory),
      parameters(command.read(0x200)),
      qp_table(table_at(parameters, 0x30, "QP", kQpBytes, kLogReservedQps)),
      srq_table(table_at(parameters, 0x48, "SRQ", kSrqBytes, kLogReservedSrqs)),
      cq_table(table_at(parameters, 0x50, "CQ", kCqBytes, kLogReservedCqs)),
      eq_table(table_at(parameters, 0x80, "EQ", kEqBytes, kLogReservedEqs)),
      mpt_table{"MPT", parameters.wide({0xf0, 8}), kMptBytes, uint64_t{1} << parameters[{0xfb, 1}],
                1U << kLogReservedMpts},
      mtt_table{"MTT", parameters.wide({0x100, 8}), kMttBytes, uint64_t{1} << 32, 1U << kLogReservedMtts},
      group_table{"multicast", parameters.wide({0xc0, 8}), uint64_t{1} << parameters[{0xd3, 1}],
                  uint64_t{1} << parameters[{0xdb, 1}], 0},

      scheduler(*std::pmr::new_delete_resource(), keys, stats) {
  require(!parameters.has({0x14, 4, 1, 1}), "the byte order is wrong");
  require(parameters[{0x12a, 1}] == kLogUarBytes - 12 && !parameters.has({0x12b, 1}),
          "the UARs are not as the card has them");
}

void Hca::check_tables(std::vector<const Table*> more, std::map<uint64_t, uint64_t> extents,
                       uint64_t context_bytes) const {
  more.insert(more.end(),
              {&qp_table, &srq_table, &cq_table, &eq_table, &mpt_table, &mtt_table, &group_table});
  for (const Table* table : more) {
    const uint64_t size = (table == &mtt_table ? table->reserved : table->entries) * table->entry_size;
    require(table->base % std::bit_floor(size) == 0 && extents.emplace(table->base, size).second,
            "the {} table is misplaced", table->name);
    // The firmware's own entries.
    std::ignore = memory.bus_address(table->base, table->name);
    if (table->reserved != 0)
      std::ignore = memory.bus_address(table->base + table->reserved * table->entry_size - 1, table->name);
  }
  uint64_t end = 0;
  for (const auto& [base, size] : extents)
    require(std::exchange(end, base + size) <= base, "tables overlap at {:#x}", base);
  require(end <= context_bytes, "the tables end past the size of context memory");
}

Port::Wiring Hca::wiring_of(unsigned number, unsigned count) {
  return {number, number == count, [this, number](bool up) {
            raise(Event::port_change, Block(32).set({3, 1}, up ? 4 : 1).set({0xc, 1, 4}, number));
          }};
}

std::optional<Qp::Kind> Hca::special_kind(uint32_t number) const {
  require(special_qps[0] && special_qps[1], "CONF_SPECIAL_QP has not been given");
  if (number / 2 * 2 == special_qps[0]) return Qp::Kind::qp0;
  return number / 2 * 2 == special_qps[1] ? std::optional(Qp::Kind::qp1) : std::nullopt;
}

void Hca::check_empty() const {
  if (qps.size() + cqs.size() + srqs.size() + eqs.size() + keys.size() != 0)
    card.host.complain(fmt::format("CLOSE_HCA finds {} QPs, {} CQs, {} SRQs, {} EQs and {} keys", qps.size(),
                                   cqs.size(), srqs.size(), eqs.size(), keys.size()));
}

void Hca::check_pd(uint32_t pd) const {
  require(pd >= kReservedPds && pd < 1U << log_pds, "PD {} is not the driver's", pd);
}

Port& Hca::port(unsigned number) {
  require(number >= 1 && number <= ports.size(), "there is no port {}", number);
  return *ports[number - 1];
}

Qp& Hca::qp(uint32_t number) {
  const auto found = qps.find(number);
  if (found == qps.end()) throw Refusal(Status::bad_qp_state, "QP {:#x} is in the reset state", number);
  return *found->second;
}

void Hca::raise(Event type, const Block& entry) {
  if (const auto found = eq_of_event.find(type); found != eq_of_event.end())
    eqs.at(found->second).push(type, entry);
}

void Hca::break_srq(uint32_t number) {
  raise(Event::srq_fatal, number);
  for (auto& [unused, each] : qps)
    if (each->srq == &srqs.at(number)) each->fail(Event::qp_fatal);
}

}  // namespace rdmapmd::model::mellanox
