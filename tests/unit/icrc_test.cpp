#include "wire/icrc.h"

#include <gtest/gtest.h>
#include <algorithm>

#include "sim/dice.h"
#include "support/frame.h"

namespace rdmapmd::test {
namespace {

constexpr size_t kShortest = sizeof(wire::Envelope) + sizeof(wire::Bth);

class Icrc : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const auto found =
        std::ranges::find(wire::icrc_kernels(), std::string_view(GetParam()), &wire::IcrcKernel::name);
    if (found == wire::icrc_kernels().end()) GTEST_SKIP() << "this CPU lacks the instructions";
    kernel = *found;
  }

  // Exactly as long as asked, so that a sanitizer sees any read past the end.
  Bytes random_bytes(size_t size) {
    Bytes bytes(size);
    dice.fill(bytes);
    return bytes;
  }

  wire::IcrcKernel kernel{};
  Dice dice{1};
};

TEST_P(Icrc, AgreesWithZlibAtEveryLength) {
  for (size_t size = kShortest; size < 4400; size += 4) {
    const size_t misalignment = dice.below(64);
    const Bytes bytes = random_bytes(misalignment + size);
    const auto frame = std::span(bytes).subspan(misalignment);
    ASSERT_EQ(kernel.compute(frame.data(), size), reference_icrc(frame)) << size;
  }
}

TEST_P(Icrc, CopiesExactlyThePayloadThatItSums) {
  for (size_t size = wire::IcrcKernel::kMinCopy; size <= 4096; size += 4) {
    for (const size_t headers : {kShortest, kShortest + 4, kShortest + 16, kShortest + 20}) {
      const Bytes frame = random_bytes(headers + size);
      const uint32_t misalignment = dice.below(64);
      Bytes to = random_bytes(size + 128);
      Bytes due = to;
      std::copy_n(&frame[headers], size, &due[misalignment]);
      ASSERT_EQ(kernel.copy(frame.data(), headers, &to[misalignment], &frame[headers], size),
                reference_icrc(frame))
          << headers << " + " << size;
      ASSERT_EQ(to, due) << headers << " + " << size;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Icrc, testing::Values("vpclmul512", "vpclmul256", "pclmul", "isal"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rdmapmd::test
