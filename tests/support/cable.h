#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "support/frame.h"
#include "support/non_movable.h"

namespace rdmapmd::test {

enum class Side : uint8_t { a, b };

// One end of a cable: the wire side of an adapter's port.
class Plug : NonMovable {
 public:
  // Returns the next frame that the adapter transmitted, if there is one.
  virtual std::optional<Bytes> take() = 0;
  // Delivers a frame to the adapter. Returns false if its RX queue has no room now.
  virtual bool give(const Bytes& frame) = 0;

 protected:
  ~Plug() = default;
};

// A simulated link between two ports, on which a test can capture, lose, delay, modify and inject frames.
//
// The cable sorts frames into two classes. The main class is untagged IPv4, RoCE v1 and InfiniBand, and goes
// through the filter. The other class is all the rest: ARP, IPv6 and frames with a VLAN tag.
class Cable : NonMovable {
 public:
  // `hold` delays a frame until release().
  enum class Verdict : uint8_t { pass, lose, hold };
  using Filter = std::function<Verdict(Frame& frame)>;

  Cable(Plug& a, Plug& b) : plugs_{&a, &b} {}

  // Carries what each side has transmitted to the other.
  void pump();

  // The filter decides on each frame of the main class that `side` sends, and may modify it. A null filter
  // passes all.
  void set_filter(Side side, Filter filter) { from(side).filter = std::move(filter); }
  // Sets a filter that gives the next frames from `side` these verdicts in order, and all later ones `rest`.
  void script(Side side, std::vector<Verdict> verdicts, Verdict rest = Verdict::pass);
  // Delivers the frames that are held, and removes the filter.
  void release(Side side);
  // Delivers a frame as if `side` had sent it. It is neither filtered nor captured.
  void inject(Side side, Frame frame) { from(side).passed.push_back(std::move(frame)); }
  // Returns the frames of the main class that `side` sent since the last call, at most the latest 1,000.
  std::deque<Frame> take_captured(Side side) { return std::exchange(from(side).captured, {}); }
  // The same for the frames of the other class.
  std::deque<Frame> take_captured_other(Side side) { return std::exchange(from(side).captured_other, {}); }

  // While this is false, every frame of the other class is lost, so no neighbour can be resolved.
  bool carries_arp = true;

 private:
  struct Direction {
    Filter filter;
    std::deque<Frame> passed, held, captured, captured_other;
  };

  Direction& from(Side side) { return directions_.at(static_cast<size_t>(side)); }
  void carry(Direction& direction, Frame frame) const;

  std::array<Plug*, 2> plugs_;
  std::array<Direction, 2> directions_;
};

}  // namespace rdmapmd::test
