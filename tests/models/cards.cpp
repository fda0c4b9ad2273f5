#include "models/cards.h"

#include "models/connectx3/card.h"
#include "models/connectx4/card.h"
#include "models/infinihost3/card.h"
#include "models/t6/card.h"

namespace rdmapmd::model {

std::unique_ptr<Function> make_card(Host& machine, const CardOptions& options) {
  if (const auto* chosen = std::get_if<t6::Options>(&options))
    return std::make_unique<t6::Card>(machine, *chosen);
  if (const auto* chosen = std::get_if<infinihost3::Options>(&options))
    return std::make_unique<infinihost3::Card>(machine, *chosen);
  if (const auto* chosen = std::get_if<connectx4::Options>(&options))
    return std::make_unique<connectx4::Card>(machine, *chosen);
  return std::make_unique<connectx3::Card>(machine, std::get<connectx3::Options>(options));
}

}  // namespace rdmapmd::model
