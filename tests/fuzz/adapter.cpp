// Fuzzes the card drivers with corrupt CQEs, EQEs and other DMA writes, and with malformed SMPs.
#include "fuzz/scenario.h"
#include "fuzz/targets.h"
#include "support/card_fabric.h"

namespace rdmapmd::test::fuzz {
namespace {

std::unique_ptr<CardFabric> choose_cards(Input& input) {
  switch (input.below(7)) {
    case 0: return std::make_unique<CardFabric>();
    case 1: return std::make_unique<CardFabric>(false, ",cqe=32");
    case 2: return std::make_unique<CardFabric>(Infiniband::connectx3);
    case 3: return std::make_unique<CardFabric>(Infiniband::infinihost_lx);
    case 4: return std::make_unique<CardFabric>(connectx(1), connectx(2), ",qps=256", 9000);
    default: return std::make_unique<CardFabric>(kColdT6, kInitialisedT6);
  }
}

// Mutates what the card writes, or replays an older write. A replay keeps the last byte, which has the owner
// bit.
class DmaCorrupter {
 public:
  explicit DmaCorrupter(Input& input) : input_(input) {}

  void operator()(Bytes& bytes) {
    constexpr size_t kMaxHistory = 64, kHead = 160;
    if (history_.size() < kMaxHistory) history_.push_back(bytes);
    const uint32_t choice = input_.below(32);
    if (choice > 29) input_.mutate(std::span(bytes).first(std::min(bytes.size(), kHead)));
    if (choice != 29) return;
    const Bytes& older = history_[input_.below(history_.size())];
    if (older.size() == bytes.size()) std::copy(older.begin(), older.end() - 1, bytes.begin());
  }

 private:
  Input& input_;
  std::vector<Bytes> history_;
};

void send_mutated_smp(model::SubnetManager& manager, Input& input) {
  using Manager = model::SubnetManager;
  model::Block mad = manager.request(
      input.among({Manager::kNodeInfo, Manager::kPortInfo, Manager::kPkeyTable, Manager::kSlToVlTable}));
  input.mutate(mad.bytes);
  manager.send(mad);
}

}  // namespace

void adapter(Input& input) {
  const Pool pool(63, 1100);
  auto fabric = choose_cards(input);
  CardFabric& cards = *fabric;
  Testbed testbed(std::move(fabric), pool);
  Scenario scenario(testbed, input);
  for (const Side side : {Side::a, Side::b}) cards.slot(side).card.garble = DmaCorrupter(input);
  const bool infiniband = testbed.a.is_infiniband();
  scenario.run([&] {
    if (infiniband && input.one_in(2)) send_mutated_smp(cards.manager(Side::b), input);
    scenario.turn();
  });
  scenario.finish(false);
}

}  // namespace rdmapmd::test::fuzz
