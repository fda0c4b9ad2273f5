// testrdma --selftest on the model of a card, which is at 0000:00:00.0 and has a cable that leads nowhere.
// usage: [MODEL=t6] [FAIL_AFTER=N] [HANG_AFTER=N] [FAIL_ON=COMMAND] [GARBLE=1] selftest_on_models ARGUMENT...
#include <cstdarg>
#include <thread>

#include "models/rack.h"
#include "testrdma/failure.h"
#include "testrdma/selftest/steps.h"
#include "testrdma/selftest/supervisor.h"

extern "C" int __real_rte_log(uint32_t level, uint32_t type, const char* format, ...);

namespace {

using namespace rdmapmd::model;

Rack* running_rack = nullptr;

std::optional<unsigned> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::optional(static_cast<unsigned>(std::stoul(text))) : std::nullopt;
}

void run_on_model(const testrdma::Options& options) {
  const rdmapmd::wire::Mac mac{2, 0, 0, 0, 1, 1};
  const char* model = std::getenv("MODEL");
  const bool is_t6 = model != nullptr && model == std::string_view("t6");
  Rack rack({is_t6 ? CardOptions(t6::Options{mac}) : CardOptions(connectx3::Options{mac})});
  running_rack = &rack;
  PciSlot& slot = rack.slots.front();
  slot.card.fail_after = number_in("FAIL_AFTER");
  slot.card.hang_after = number_in("HANG_AFTER");
  // This changes one byte of the selftest's longest messages, which have DMA writes of whole packets.
  if (number_in("GARBLE"))
    slot.card.garble = [](auto& bytes) {
      if (bytes.size() > 1000) bytes[500] ^= 1;
    };
  std::jthread card([&rack](const std::stop_token& stop) {
    constexpr std::chrono::microseconds kPause(20);
    for (; !stop.stop_requested(); std::this_thread::sleep_for(kPause)) rack.step(kPause);
  });
  testrdma::selftest::run_steps(options);
  card = {};
  if (!slot.complaints.empty()) throw testrdma::Failure("the model complains: {}", slot.complaints.front());
}

}  // namespace

// A driver traces a command just before it posts it, which is the moment to inject FAIL_ON's fault.
extern "C" int __wrap_rte_log(uint32_t level, uint32_t type, const char* format, ...) {
  std::array<char, 1024> line{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  const char* command = std::getenv("FAIL_ON");
  if (command != nullptr &&
      std::string_view(line.data()).starts_with(fmt::format("rdmapmd.trace: {} in_modifier", command))) {
    const std::scoped_lock lock(running_rack->mutex);
    running_rack->slots.front().card.fail_after = 0;
  }
  return __real_rte_log(level, type, "%s", line.data());
}

int main(int argc, char** argv) try {
  const auto options = testrdma::Options::parse({argv, static_cast<size_t>(argc)});
  if (options) testrdma::selftest::supervise(*options, [&] { run_on_model(*options); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "testrdma: %s\n", error.what());
  return EXIT_FAILURE;
}
