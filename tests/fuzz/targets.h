// Each fuzz target runs one input, and throws or crashes if an invariant is broken.
#pragma once

#include "fuzz/input.h"

namespace rdmapmd::test::fuzz {

void frames(Input& input);
void cm(Input& input);
void discovery(Input& input);
void rings(Input& input);
void adapter(Input& input);
void devargs(Input& input);
void commands(Input& input);

}  // namespace rdmapmd::test::fuzz
