#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <bit>

namespace rdmapmd::verbs {

// The number of lanes for each bit of a port's active_width.
inline constexpr std::array kLanesOfWidth{1U, 4U, 8U, 12U, 2U};

// A port's speed in units of 100 Mb/s, as Linux's rate_show computes it. Each of the two fields has one bit
// set.
inline unsigned speed_of(const ibv_port_attr& port) {
  constexpr std::array kLaneSpeeds{25U, 50U, 100U, 100U, 140U, 250U, 500U, 1000U};  // SDR to NDR
  const auto width = static_cast<size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<size_t>(std::countr_zero(port.active_speed));
  return width < kLanesOfWidth.size() && speed < kLaneSpeeds.size()
             ? kLanesOfWidth[width] * kLaneSpeeds[speed]
             : 0;
}

}  // namespace rdmapmd::verbs
