// The factory for all card models. The type of the options selects the card.
#pragma once

#include <memory>
#include <variant>

#include "models/connectx3/options.h"
#include "models/connectx4/options.h"
#include "models/infinihost3/options.h"
#include "models/t6/options.h"

namespace rdmapmd::model {

using CardOptions = std::variant<connectx3::Options, connectx4::Options, infinihost3::Options, t6::Options>;

std::unique_ptr<Function> make_card(Host& machine, const CardOptions& options);

}  // namespace rdmapmd::model
