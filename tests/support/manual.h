#pragma once

#include <fstream>
#include <map>
#include <optional>
#include <regex>

namespace rdmapmd::test {

// Reads the column under `heading` in the first table of a page in doc/. Returns its cells, keyed by the
// first cell of each row.
inline std::map<std::string, std::string> column_of(const std::string& page, const std::string& heading) {
  std::ifstream file(RDMAPMD_SOURCE "/doc/" + page);
  const std::regex border(" *\\| *");
  std::map<std::string, std::string> cells;
  std::optional<size_t> column;
  for (std::string line; std::getline(file, line) && (!column || line.starts_with('|'));) {
    if (!line.starts_with("| ")) continue;
    const std::vector<std::string> row(std::sregex_token_iterator(line.begin(), line.end(), border, -1), {});
    if (column)
      cells[row.at(1)] = row.at(*column);
    else
      column = std::ranges::find(row, heading) - row.begin();
  }
  return cells;
}

}  // namespace rdmapmd::test
