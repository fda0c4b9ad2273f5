// A card that lies in its completions, its events and its messages, and a subnet manager that talks nonsense.
#include "fuzz/scene.h"
#include "fuzz/targets.h"
#include "support/card_fabric.h"

namespace rdmapmd::test::fuzz {
namespace {

std::unique_ptr<CardFabric> choose_cards(Input& input) {
  switch (input.below(6)) {
    case 0: return std::make_unique<CardFabric>();
    case 1: return std::make_unique<CardFabric>(false, ",cqe=32");
    case 2: return std::make_unique<CardFabric>(Infiniband::connectx3);
    case 3: return std::make_unique<CardFabric>(Infiniband::infinihost_lx);
    default: return std::make_unique<CardFabric>(kColdT6, kInitialisedT6);
  }
}

// Changes what the card writes, or repeats something older. The last byte says whose an entry is.
class Liar {
 public:
  explicit Liar(Input& input) : input_(input) {}

  void operator()(Bytes& bytes) {
    constexpr size_t kMostTold = 64, kHead = 160;
    if (told_.size() < kMostTold) told_.push_back(bytes);
    const uint32_t choice = input_.below(32);
    if (choice > 29) input_.spoil(std::span(bytes).first(std::min(bytes.size(), kHead)));
    if (choice != 29) return;
    const Bytes& older = told_[input_.below(told_.size())];
    if (older.size() == bytes.size()) std::copy(older.begin(), older.end() - 1, bytes.begin());
  }

 private:
  Input& input_;
  std::vector<Bytes> told_;
};

void manage_subnet(model::SubnetManager& manager, Input& input) {
  using Manager = model::SubnetManager;
  model::Block mad = manager.request(
      input.among({Manager::kNodeInfo, Manager::kPortInfo, Manager::kPkeys, Manager::kLanes}));
  input.spoil(mad.bytes);
  manager.send(mad);
}

}  // namespace

void adapter(Input& input) {
  const Pool pool(63, 1100);
  auto fabric = choose_cards(input);
  CardFabric& cards = *fabric;
  Stage stage(std::move(fabric), pool);
  Scene scene(stage, input);
  for (const Side side : {Side::a, Side::b}) cards.socket(side).card.garble = Liar(input);
  const bool infiniband = stage.a.is_infiniband();
  scene.play([&] {
    if (infiniband && input.one_in(2)) manage_subnet(cards.manager(Side::b), input);
    scene.turn();
  });
  scene.conclude(false);
}

}  // namespace rdmapmd::test::fuzz
