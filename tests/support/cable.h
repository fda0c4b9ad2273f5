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

// Where a cable meets an adapter.
class Plug : NonMovable {
 public:
  virtual std::optional<Bytes> take() = 0;
  // False if there is no room for it now.
  virtual bool give(const Bytes& frame) = 0;

 protected:
  ~Plug() = default;
};

// A wire on which a test can watch, lose, delay, change and forge frames.
class Cable : NonMovable {
 public:
  enum class Fate : uint8_t { pass, lose, hold };
  using Judge = std::function<Fate(Frame& frame)>;

  Cable(Plug& a, Plug& b) : plugs_{&a, &b} {}

  void pump();

  // The judge sees the IPv4, RoCE v1 and InfiniBand frames that `side` sends, and may change them. Null
  // passes all.
  void judge(Side side, Judge judge) { from(side).judge = std::move(judge); }
  // The next such frames that `side` sends meet these fates in turn, and all after them meet `rest`.
  void script(Side side, std::vector<Fate> fates, Fate rest = Fate::pass);
  // Sends on what is held, and passes all from now on.
  void release(Side side);
  // As if `side` had sent it.
  void forge(Side side, Frame frame) { from(side).passed.push_back(std::move(frame)); }
  // The frames for a judge that `side` sent since the last call, the latest 1,000 at most.
  std::deque<Frame> take_log(Side side) { return std::exchange(from(side).log, {}); }
  // The same for all others, which are lost where `carries_arp` is false.
  std::deque<Frame> take_arp(Side side) { return std::exchange(from(side).arp, {}); }

  bool carries_arp = true;

 private:
  struct Direction {
    Judge judge;
    std::deque<Frame> passed, held, log, arp;
  };

  Direction& from(Side side) { return directions_.at(static_cast<size_t>(side)); }
  void carry(Direction& direction, Frame frame) const;

  std::array<Plug*, 2> plugs_;
  std::array<Direction, 2> directions_;
};

}  // namespace rdmapmd::test
