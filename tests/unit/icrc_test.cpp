#include "wire/icrc.h"

#include <gtest/gtest.h>
#include <algorithm>

#include "support/frame.h"
#include "support/rng.h"

namespace rdmapmd::test {
namespace {

struct Version {
  uint8_t number;
  size_t shortest;
};
constexpr std::array kVersions{Version{4, sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth)},
                               Version{6, sizeof(wire::Ipv6UdpHeaders) + sizeof(wire::Bth)}};

constexpr size_t kIpAt = sizeof(wire::Ethernet);

void set_ip_version(std::span<uint8_t> frame, const Version& version) {
  uint8_t& first = frame[kIpAt];
  first = static_cast<uint8_t>(version.number << 4 | (first & 0xf));
}

class Icrc : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const auto found =
        std::ranges::find(wire::icrc_kernels(), std::string_view(GetParam()), &wire::IcrcKernel::name);
    if (found == wire::icrc_kernels().end()) GTEST_SKIP() << "this CPU lacks the instructions";
    kernel = *found;
  }

  // The buffer is exactly as long as asked, so that a sanitizer sees any read past its end.
  Bytes random_bytes(size_t size) {
    Bytes bytes(size);
    rng.fill(bytes);
    return bytes;
  }

  wire::IcrcKernel kernel{};
  Rng rng{1};
};

TEST_P(Icrc, AgreesWithZlibAtEveryLength) {
  for (const Version& version : kVersions) {
    for (size_t size = version.shortest; size < 4400; size += 4) {
      const size_t misalignment = rng.below(64);
      Bytes bytes = random_bytes(misalignment + size);
      const auto frame = std::span(bytes).subspan(misalignment);
      set_ip_version(frame, version);
      ASSERT_EQ(kernel.compute(&frame[kIpAt], size - kIpAt), reference_icrc(frame)) << size;
    }
  }
}

TEST_P(Icrc, WritesAndChecksSeveralPacketsOfOneSize) {
  for (size_t size = kVersions[0].shortest + 4; size < 400; size += 4) {
    std::array<Bytes, 11> frames;  // two full vectors of the widest kernel, and a remainder
    std::array<uint8_t*, frames.size()> starts{};
    std::array<const wire::Bth*, frames.size()> headers{};
    for (size_t i = 0; i < frames.size(); ++i) {
      frames[i] = random_bytes(size + wire::kIcrcSize);
      set_ip_version(frames[i], kVersions[0]);
      starts[i] = frames[i].data();
      headers[i] = &view<wire::Bth>(starts[i] + sizeof(wire::Ipv4UdpHeaders));
    }
    kernel.append_all(starts.data(), frames.size(), size - kIpAt);
    for (const Bytes& frame : frames) {
      const uint32_t expected = reference_icrc(std::span(frame).first(size));
      ASSERT_EQ(std::memcmp(&frame[size], &expected, sizeof expected), 0) << size;
    }
    ASSERT_EQ(kernel.count_valid(headers.data(), frames.size(), size - kIpAt), frames.size());
    const size_t damaged = rng.below(frames.size());
    frames[damaged][size - 1] ^= 1;
    ASSERT_EQ(kernel.count_valid(headers.data(), frames.size(), size - kIpAt), damaged) << size;
  }
}

TEST_P(Icrc, CopiesExactlyThePayloadThatItSums) {
  for (const Version& version : kVersions) {
    for (size_t size = wire::IcrcKernel::kMinCopy; size <= 4096; size += 4) {
      for (const size_t extension : {0U, 4U, 8U, 12U, 16U, 20U}) {
        const size_t headers = version.shortest + extension;
        Bytes frame = random_bytes(headers + size);
        set_ip_version(frame, version);
        const uint32_t misalignment = rng.below(64);
        Bytes to = random_bytes(size + 128);
        Bytes expected = to;
        std::copy_n(&frame[headers], size, &expected[misalignment]);
        ASSERT_EQ(kernel.copy(&frame[kIpAt], headers - kIpAt, &to[misalignment], &frame[headers], size,
                              {frame.data(), to.data()}),
                  reference_icrc(frame))
            << headers << " + " << size;
        ASSERT_EQ(to, expected) << headers << " + " << size;
        ASSERT_EQ(kernel.compute_split(&frame[kIpAt], headers - kIpAt, &to[misalignment], size, to.data()),
                  reference_icrc(frame))
            << headers << " + " << size;
      }
    }
  }
}

TEST_P(Icrc, RevealsTheIpIdAndStillShowsAFlippedBit) {
  for (size_t size = kVersions[0].shortest; size <= 4200; size += 4) {
    Bytes frame = random_bytes(size);
    set_ip_version(frame, kVersions[0]);
    const uint32_t icrc = reference_icrc(frame);
    Be16& id = view<wire::Ipv4UdpHeaders>(frame.data()).ip.id;
    const uint16_t true_id = std::exchange(id, uint16_t{0});
    const auto solve = [&] {
      return wire::solve_ip_id(icrc ^ kernel.compute(&frame[kIpAt], size - kIpAt), size - kIpAt);
    };
    ASSERT_EQ(solve(), true_id) << size;
    frame.back() ^= 1;
    ASSERT_NE(solve(), true_id) << size;
  }
}

INSTANTIATE_TEST_SUITE_P(, Icrc,
                         testing::Values("vpclmul512", "vpclmul256", "pclmul_avx", "pclmul", "pmull", "isal"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace rdmapmd::test
