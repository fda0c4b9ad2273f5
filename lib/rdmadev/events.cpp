#include "rdmadev/events.h"

#include <algorithm>

namespace rdmapmd {

size_t EventQueue::poll(std::span<rdmapmd_event> events) {
  size_t count = 0;
  while (count < events.size() && !sources_.empty()) {
    EventSource& source = sources_.front();
    events[count] = source.subject_;
    events[count++].type = static_cast<ibv_event_type>(source.types_.front());
    std::shift_left(source.types_.begin(), source.types_.end(), 1);
    if (--source.count_ == 0) source.unlink();
  }
  return count;
}

void EventSource::raise(ibv_event_type type) {
  const auto code = static_cast<uint8_t>(type);
  const auto waiting = std::span(types_).first(count_);
  if (const auto repeat = std::ranges::find(waiting, code);
      count_ >= kRepeatLimit && repeat != waiting.end()) {
    std::shift_left(repeat, waiting.end(), 1);
    --count_;
  }
  types_[count_++] = code;
  queue_.sources_.push_back(*this);
}

}  // namespace rdmapmd
