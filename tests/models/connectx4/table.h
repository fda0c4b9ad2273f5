// The objects of one kind, by the numbers that the card has chosen for them.
#pragma once

#include <map>
#include <random>

#include "models/connectx4/command.h"

namespace rdmapmd::model::connectx4 {

// An object that another one names. It cannot be destroyed while such a reference exists.
template <class Object>
using Ref = std::shared_ptr<Object>;

// An object that is only a number, such as a PD.
struct Handle {
  uint32_t number;
};

// The numbers from `first` to below `end`, `step` apart.
struct Numbers {
  uint32_t first = 2, end = 0xffffff, step = 1;
};

template <class Object>
class Table {
 public:
  Table(std::minstd_rand& random, std::string_view name, uint32_t log_limit, Numbers numbers = {})
      : name_(name),
        numbers_(numbers),
        choices_((numbers.end - numbers.first) / numbers.step),
        limit_(std::min(1U << log_limit, choices_)),
        random_(random) {}

  // Makes an object from a number and the arguments. The numbers are scattered over their whole range.
  template <class... Args>
  uint32_t create(Args&&... args) {
    if (objects_.size() >= limit_) throw ExpectedFailure{Status::limit_exceeded};
    uint32_t number = 0;
    do number = numbers_.first + static_cast<uint32_t>(random_() % choices_) * numbers_.step;
    while (objects_.contains(number));
    objects_.emplace(number, std::make_shared<Object>(number, std::forward<Args>(args)...));
    return number;
  }

  void destroy(uint32_t number) {
    if ((*this)[number].use_count() > 1)
      throw CommandError(Status::resource_busy, "{} {:#x} is in use", name_, number);
    objects_.erase(number);
  }

  const Ref<Object>& operator[](uint32_t number) const {
    const auto found = objects_.find(number);
    if (found == objects_.end())
      throw CommandError(Status::bad_resource, "there is no {} {:#x}", name_, number);
    return found->second;
  }
  // Looks up an optional object, and returns null for the number 0.
  [[nodiscard]] Ref<Object> unless_zero(uint32_t number) const {
    return number != 0 ? (*this)[number] : nullptr;
  }
  [[nodiscard]] Object* find(uint32_t number) const {
    const auto found = objects_.find(number);
    return found != objects_.end() ? found->second.get() : nullptr;
  }

  [[nodiscard]] auto begin() const { return objects_.begin(); }
  [[nodiscard]] auto end() const { return objects_.end(); }
  // For a complaint about objects that are left: their count and kind, or nothing.
  [[nodiscard]] std::string leftovers() const {
    return objects_.empty() ? "" : fmt::format(" {} {}", objects_.size(), name_);
  }

 private:
  std::string_view name_;
  Numbers numbers_;
  uint32_t choices_, limit_;
  std::minstd_rand& random_;
  std::map<uint32_t, Ref<Object>> objects_;
};

}  // namespace rdmapmd::model::connectx4
