#pragma once

#include "common/clock.h"

namespace rdmapmd {

// When to ask for a neighbour's MAC address: quickly at first, then slowly, and now and then once it has
// answered.
class Search {
 public:
  [[nodiscard]] Time next_question() const { return next_question_; }
  // Traffic waits through the quick questions. After them it is dropped, so that it can time out.
  [[nodiscard]] bool is_hopeless() const { return unanswered_ > kQuickQuestions; }

  // True when that makes it hopeless.
  bool on_question(Time now, bool sent = true) {
    unanswered_ += sent ? 1 : 0;
    next_question_ = now + std::chrono::milliseconds(is_hopeless() ? 1000 : 100);
    return sent && unanswered_ == kQuickQuestions + 1;
  }

  void on_answer(Time now) {
    unanswered_ = 0;
    next_question_ = now + std::chrono::seconds(30);
  }

 private:
  static constexpr uint32_t kQuickQuestions = 20;

  uint32_t unanswered_ = 0;
  Time next_question_{};
};

}  // namespace rdmapmd
