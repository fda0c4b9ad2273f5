#include "rdmadev/devargs.h"

#include <rte_kvargs.h>

#include <charconv>
#include <memory>
#include <span>

namespace rdmapmd {

Result<Devargs> Devargs::parse(std::string_view text) {
  Devargs devargs;
  const size_t comma = text.find(',');
  devargs.name_ = text.substr(0, comma);
  if (comma == std::string_view::npos) return devargs;

  const std::string pairs(text.substr(comma + 1));
  const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list(rte_kvargs_parse(pairs.c_str(), nullptr),
                                                                     rte_kvargs_free);
  if (!list) return fail(EINVAL, "cannot read the devargs {:?}: write NAME,key=value,key=value", text);
  for (const rte_kvargs_pair& pair : std::span(list->pairs, list->count)) {
    const std::string_view key = pair.key;
    if (pair.value == nullptr) return fail(EINVAL, "devarg {:?} has no value: write key=value", key);
    if (!devargs.values_.emplace(key, pair.value).second)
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
