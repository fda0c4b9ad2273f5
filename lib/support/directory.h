#pragma once

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>
#include <string>
#include <vector>

namespace rdmapmd {

// Lists a directory, but not its hidden entries. One that cannot be opened is empty. This avoids
// std::filesystem::directory_iterator, which in libstdc++ ends the process if an allocation fails.
inline std::vector<std::string> names_in(const std::string& path) {
  const std::unique_ptr<DIR, decltype([](DIR* open) { closedir(open); })> directory(opendir(path.c_str()));
  if (!directory && errno == ENOMEM) throw std::bad_alloc();
  std::vector<std::string> names;
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr)
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  std::ranges::sort(names);
  return names;
}

}  // namespace rdmapmd
