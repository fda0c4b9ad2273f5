#include "rdmadev/devargs.h"

#include <charconv>
#include <ranges>

namespace rdmapmd {

Result<Devargs> Devargs::parse(std::string_view text) {
  Devargs devargs;
  const size_t comma = text.find(',');
  devargs.name_ = text.substr(0, comma);
  if (comma == std::string_view::npos) return devargs;

  // The facade's module for shared memory has no DPDK, so this does not use rte_kvargs.
  for (const auto part : std::views::split(text.substr(comma + 1), ',')) {
    const std::string_view pair(part.begin(), part.end());
    if (pair.empty()) continue;
    const std::string_view key = pair.substr(0, pair.find('='));
    if (key == pair) return fail(EINVAL, "devarg {:?} has no value: write key=value", key);
    if (!devargs.values_.emplace(key, pair.substr(key.size() + 1)).second)
      return fail(EINVAL, "devarg {:?} is given twice", key);
  }
  return devargs;
}

std::optional<std::string> Devargs::take(const std::string& key) {
  known_keys_ += (known_keys_.empty() ? "" : ", ") + key;
  auto node = values_.extract(key);
  return node.empty() ? std::nullopt : std::optional(std::move(node.mapped()));
}

Result<> Devargs::take_number(const std::string& key, uint32_t least, uint32_t most, uint32_t& value) {
  const auto text = take(key);
  if (!text) return {};
  const auto number = parse_number(*text);
  if (!number || *number < least || *number > most)
    return fail(EINVAL, "devarg {} is {:?}: give a number from {} to {}", key, *text, least, most);
  value = *number;
  return {};
}

Result<> Devargs::refuse_unknown() const {
  if (values_.empty()) return {};
  return fail(EINVAL, "unknown devarg {:?}: {} takes {}", values_.begin()->first, name_, known_keys_);
}

std::optional<uint32_t> parse_number(std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace rdmapmd
