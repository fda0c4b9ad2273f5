#include "transport/send_window.h"

#include <gtest/gtest.h>

namespace rdmapmd::test {
namespace {

using transport::SendWindow;
using wire::Psn;

// The PSNs wrap after the second packet.
constexpr Psn kFirstPsn(Psn::kMask - 1);

SendWindow window_after_sending(uint32_t packets) {
  SendWindow window;
  window.start(kFirstPsn);
  window.assign(2 * SendWindow::kSize);
  for (uint32_t i = 0; i < packets; ++i) window.on_sent(1, false);
  return window;
}

TEST(SendWindow, IsFullUntilAPacketIsAcknowledged) {
  EXPECT_FALSE(window_after_sending(SendWindow::kSize - 1).is_full());
  SendWindow window = window_after_sending(SendWindow::kSize);
  EXPECT_TRUE(window.is_full());
  EXPECT_FALSE(window.acknowledge(1));
  EXPECT_FALSE(window.is_full());
}

TEST(SendWindow, SentPsnsStayOutstandingAfterGoingBack) {
  SendWindow window = window_after_sending(4);
  window.go_back();
  EXPECT_EQ(window.next(), kFirstPsn);
  EXPECT_FALSE(window.is_outstanding(kFirstPsn - 1));
  EXPECT_TRUE(window.is_outstanding(kFirstPsn + 3));
  EXPECT_FALSE(window.is_outstanding(kFirstPsn + 4));
}

TEST(SendWindow, TheLastPacketOfARetransmissionNeedsAckReq) {
  SendWindow window = window_after_sending(4);
  window.go_back();
  window.on_sent(2, false);
  EXPECT_FALSE(window.needs_ack_request());
  window.on_sent(1, false);
  EXPECT_TRUE(window.is_retransmitting() && window.needs_ack_request());
  window.on_sent(1, true);
  EXPECT_FALSE(window.is_retransmitting());
  EXPECT_TRUE(window.is_response_due());
}

TEST(SendWindow, ALateAckMakesARetransmissionSkipAhead) {
  SendWindow window = window_after_sending(4);
  window.go_back();
  window.on_sent(1, false);
  EXPECT_TRUE(window.acknowledge(3));
  EXPECT_EQ(window.next(), kFirstPsn + 3);
  EXPECT_EQ(window.first_unsent(), kFirstPsn + 4);
}

TEST(SendWindow, ProgressEndsTheLimitOfOnePacket) {
  SendWindow window = window_after_sending(4);
  window.limit_to_one_packet();
  window.mark_gap_handled();
  EXPECT_TRUE(window.is_full());
  EXPECT_FALSE(window.acknowledge(1));
  window.on_progress();
  EXPECT_FALSE(window.is_full() || window.is_gap_handled());
}

}  // namespace
}  // namespace rdmapmd::test
