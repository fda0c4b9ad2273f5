// Completion channels that the application signals itself, which behave alike on every adapter.
#include <thread>

#include "conformance/conformance.h"

namespace rdmapmd::test {
namespace {

class CompChannels : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(CompChannels);

TEST_P(CompChannels, BlockAThreadUnlessTheirDescriptorIsNonBlocking) {
  rdmapmd_comp_channel* channel = a.make_comp_channel();
  std::thread waiter([channel] { EXPECT_EQ(rdmapmd_wait_comp_channel(channel, 1), 0); });
  rdmapmd_signal_comp_channel(channel);
  waiter.join();
  rdmapmd_reset_comp_channel(channel);
  ASSERT_EQ(fcntl(rdmapmd_comp_channel_fd(channel), F_SETFL, O_NONBLOCK), 0);
  EXPECT_EQ(rdmapmd_wait_comp_channel(channel, 1), -EAGAIN);
}

TEST_P(CompChannels, ServeOnlyTheCqsOfTheirDevice) {
  rdmapmd_cq_init init{.size = sizeof init, .entries = 1, .channel = b.make_comp_channel()};
  EXPECT_EQ(errno_of(rdmapmd_create_cq(a.group, &init)), EINVAL);
}

}  // namespace
}  // namespace rdmapmd::test
