#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "support/result.h"

namespace rdmapmd {

// Parsed devargs, of the form "NAME,key=value,...". A driver takes the keys that it knows, and then calls
// refuse_unknown().
class Devargs {
 public:
  static Result<Devargs> parse(std::string_view text);

  [[nodiscard]] const std::string& name() const { return name_; }

  std::optional<std::string> take(const std::string& key);
  // Leaves `value` as it is if the key is absent.
  Result<> take_number(const std::string& key, uint32_t least, uint32_t most, uint32_t& value);
  [[nodiscard]] Result<> refuse_unknown() const;

 private:
  std::string name_;
  std::map<std::string, std::string> values_;
  std::string known_keys_;
};

// Parses text that is exactly one unsigned decimal number.
std::optional<uint32_t> parse_number(std::string_view text);

}  // namespace rdmapmd
