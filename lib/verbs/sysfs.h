// The device's files in /sys and /dev. Their paths are redirected to a tree of empty files that is installed
// beside the library, so that the kernel lists the directories and resolves the paths. An attribute gets its
// text when it is opened.
#pragma once

#include <array>
#include <climits>

namespace rdmapmd::verbs {

using PathBuffer = std::array<char, PATH_MAX>;

// Returns the path that stands in for one of the device's. It may be in `buffer`.
const char* path_in_tree(const char* path, PathBuffer& buffer);

// Returns the end of a canonical path in the tree, which is the path that it stands in for. Returns null for
// a path outside the tree.
const char* path_outside_tree(const char* path);

// A quick test of whether the path's last component is the name of any file in the tree.
bool may_be_attribute(const char* path);

// If `fd` is a file in the tree, replaces it with one that has the attribute's text. Returns 0 or an errno.
int fill_attribute(int fd);

}  // namespace rdmapmd::verbs
