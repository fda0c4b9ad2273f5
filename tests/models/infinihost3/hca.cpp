#include "models/infinihost3/hca.h"

#include "models/infinihost3/qp.h"
#include "models/mellanox/infiniband_port.h"

namespace rdmapmd::model::infinihost3 {
namespace {

constexpr uint64_t kUars = (uint64_t{1} << kLogUarBytes) / kPage;
constexpr Field kTranslated{0, 4, 18, 1}, kRingPd{0x18, 4};

}  // namespace

Hca::Hca(Function& owner, const Options& options, const PageList& context_memory, uint64_t context_bytes,
         Command& command)
    : mellanox::Hca(owner, context_memory, command),
      aux_table_{"auxiliary", parameters.wide({0x60, 8}), kAuxBytes, qp_table.entries, qp_table.reserved},
      uar_contexts_(parameters.wide({0x138, 8})),
      uar_context_bytes_(kPage << parameters[{0x129, 1}]) {
  check_tables({&aux_table_},
               {{uar_contexts_, kUars * uar_context_bytes_},
                {parameters.wide({0x130, 8}), kUars * kScratchBytes},
                {parameters.wide({0x90, 8}), qp_table.entries * kFetchBytes}},
               context_bytes);
  require(!options.ex || !parameters.has({0xc, 4}), "only the Lx has the faster keys");
  log_pds = kLogPds;
  buckets = parameters[{0xd6, 2}];
  require(std::has_single_bit(buckets) && buckets <= group_table.entries,
          "the multicast table has {} buckets", buckets);
  const SubnetAgent::Node node{options.mac, owner.identity.device, ports_of(options), IBV_MTU_2048};
  for (unsigned number = 1; number <= node.ports; ++number)
    ports.push_back(std::make_unique<InfinibandPort>(wiring_of(number, node.ports), node));
}

void Hca::check_uar(uint32_t uar) const {
  require(uar > kReservedUars && uar < kUars, "UAR {} is not for queues", uar);
}

Translation Hca::pages_of_region(const Block& context) const {
  return {card, memory, mtt_table, context.wide({0x2c, 8}) - mtt_table.base, 12 + context[{4, 4}]};
}

// Those that come with a doorbell lie before all others.
std::function<Block()> Hca::record(uint32_t uar, uint32_t index, Purpose purpose, uint32_t queue) const {
  check_uar(uar);
  const uint64_t offset = uint64_t{8} * index;
  require(offset < uar_context_bytes_ &&
              (offset < uar_context_bytes_ / 2) == (purpose == Purpose::alarm || purpose == Purpose::sends),
          "record {} is misplaced", index);
  return [=, this, address = memory.bus_address(uar_contexts_ + uar * uar_context_bytes_ + offset, "UAR")] {
    Block words = card.dma_read(address, 8);
    if (words[{4, 3}] != queue || words[{7, 1, 5}] != static_cast<uint32_t>(purpose))
      throw Violation("record {} is not of kind {} for queue {:#x}", index, static_cast<int>(purpose), queue);
    return words;
  };
}

OwnedRing Hca::ring_in(const Block& context, uint32_t pd) {
  const uint32_t log_entries = context[{0xc, 1, 0, 5}];
  return {keys.ring(pd, context[{0x1c, 4}], uint64_t{32} << log_entries, true), log_entries, 32, false};
}

Eq Hca::make_eq(Command& command) {
  constexpr uint32_t kFirstVector = 128, kArmed = 9;
  eq_table.check(memory, command.modifier);
  const Block& context = command.read(64);
  require(context.has(kTranslated) && context.has({0, 4, 24, 1}),
          "the EQ is not the card's, or not in a region");
  return {card, ring_in(context, context[kRingPd]), context[{0x17, 1}] - kFirstVector,
          context[{2, 1, 0, 4}] == kArmed};
}

// The bits of a number above its table's size are the driver's to choose.
Cq Hca::make_cq(Command& command) {
  const uint32_t number = command.modifier;
  cq_table.check(memory, number % cq_table.entries);
  const Block& context = command.read(64);
  const uint32_t uar = context[{0xd, 3}];
  require(context.has(kTranslated) && context[{0x30, 4}] == number,
          "the context is of another CQ, or not in a region");
  require(eqs.contains(context[{0x10, 4}]), "there is no EQ {} for errors", context[{0x10, 4}]);
  const auto consumer = record(uar, context[{0x34, 4}], Purpose::consumer, number);
  const auto is_recorded = [alarm = record(uar, context[{0x38, 4}], Purpose::alarm, number)](uint32_t request,
                                                                                             uint32_t index) {
    const Block words = alarm();
    return words[{0, 4}] == index && words[{7, 1, 3, 2}] == request >> 4 &&
           words[{7, 1, 0, 3}] == request % 16;
  };
  pds_of_cqs_[number] = context[kRingPd];
  return {*this,
          ring_in(context, context[kRingPd]),
          {number, context[{0x14, 4}], uar, [consumer] { return consumer()[{0, 4}]; }, is_recorded}};
}

Srq Hca::make_srq(Command& command) {
  srq_table.check(memory, command.modifier % srq_table.entries);
  const Block& context = command.read(48);
  const uint32_t pd = context[{0x19, 3}], log_stride = context[{0xc, 1, 5}], stride = 16U << log_stride;
  require(stride >= 64, "its entries have {} bytes", stride);
  const auto posted = record(context[{0xd, 3}], context[{8, 4}], Purpose::shared_receives, command.modifier);
  const auto next_in = [stride](const Block& entry) {
    if (entry[{0, 4}] % stride != 1) throw Violation("an SRQ has the link {:#x}", entry[{0, 4}]);
    return entry[{0, 4}] / stride;
  };
  return {*this,
          command,
          {pd, keys.ring(pd, context[{4, 4}], uint64_t{stride} << context[{0, 1, 0, 4}], false), log_stride,
           [posted] { return posted()[{0, 4}]; }, next_in}};
}

std::unique_ptr<mellanox::Qp> Hca::make_qp(Command& command) {
  using Kind = Qp::Kind;
  aux_table_.check(memory, command.modifier % qp_table.entries);
  const Block context = context_in(command);
  const uint32_t service = context[qpc::kService];
  const auto special = special_kind(command.modifier);
  require(special ? service == 7 : service == 0 || service == 1 || service == 3,
          "this QP cannot have service {}", service);
  return std::make_unique<Qp>(*this, command, context,
                              special.value_or(service == 0   ? Kind::rc
                                               : service == 1 ? Kind::uc
                                                              : Kind::ud));
}

std::vector<uint32_t> Hca::members_in(const Block& group) const {
  require(!group.has({4, 4}), "a reserved word of the group is set");
  std::vector<uint32_t> members;
  for (size_t at = 32; at < group.bytes.size() && group.has({at, 1, 7}); at += 4)
    members.push_back(group[{at + 1, 3}]);
  return members;
}

// The variants that Linux never uses are refused, since nothing shows that the card has them.
void Hca::execute(Command& command) {
  using enum Opcode;
  const uint32_t number = command.modifier;
  switch (command.opcode) {
    case CONF_SPECIAL_QP:
      require(command.variant < 2 && number % 2 == 0, "there are no such special QPs");
      special_qps.at(command.variant) = number != 0 ? std::optional(number) : std::nullopt;
      return;
    case INIT_PORT: {
      const Block& limits = command.read(56);
      require(limits[{0, 4, 12, 4}] == IBV_MTU_2048 && limits[{6, 2}] == 1U << kLogGids &&
                  limits[{0xa, 2}] == 1U << kLogPkeys,
              "a port with less than the card's limits is not modelled");
      break;
    }
    case MODIFY_CQ:
      require(command.variant == 1 && cqs.contains(number), "only a CQ that exists is resized, and in place");
      command.subject = "resize";
      return cqs.at(number).resize(ring_in(command.read(64), pds_of_cqs_.at(number)));
    case HW2SW_EQ:
    case HW2SW_CQ:
    case HW2SW_SRQ: require(command.variant == 0, "it needs a mailbox"); break;
    case TO_RST_QP:
      require(command.variant == 2 || command.variant == 3, "only a reset from any state is modelled");
      if (command.variant == 2) command.answer(Block(256));
      break;
    default: break;
  }
  mellanox::Hca::execute(command);
}

void Hca::ring(size_t offset, unsigned size, uint64_t value) {
  const auto uar = static_cast<uint32_t>(offset / kPage);
  const Block doorbell = Block(8).put(0, value);
  if (size == 8 && offset % kPage == 0x10) return static_cast<Qp&>(qp(doorbell[{4, 3}])).ring(uar, doorbell);
  if (size != 8 || offset % kPage != 0x20 || !cqs.contains(doorbell[{1, 3}]))
    throw Violation("{:#x} is written at {:#x} of UAR {}", value, offset % kPage, uar);
  cqs.at(doorbell[{1, 3}]).arm(uar, doorbell.wide({0, 8}));
}

}  // namespace rdmapmd::model::infinihost3
