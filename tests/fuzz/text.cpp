// The fuzz targets for text input: devargs, and testrdma's commands.
#include <rte_errno.h>

#include <iostream>
#include <regex>
#include <sstream>

#include "fuzz/targets.h"
#include "models/rack.h"
#include "support/card_fabric.h"
#include "support/require.h"
#include "support/ring_port.h"
#include "support/work.h"
#include "testrdma/prompt.h"

namespace rdmapmd::test::fuzz {
namespace {

using testrdma::Json;

bool is_one_line(std::string_view text) {
  return !text.empty() && std::ranges::none_of(text, [](unsigned char byte) { return byte < ' '; });
}

// A stub for one end of a testrdma session. A real adapter would make each input take seconds.
testrdma::Rpc idle_end() {
  return [workload = Json()](const Json& request) mutable {
    if (request.at("do") == "create") workload = request.at("workload").get<testrdma::Workload>();
    const Json latency{{"mean", 0}, {"p50", 0}, {"p90", 0}, {"p99", 0}, {"p999", 0}, {"max", 0}};
    return Json{{"workload", workload},
                {"sent", 0},
                {"messages", 0},
                {"received", 0},
                {"seconds", 0},
                {"latency_us", latency},
                {"errors", 0},
                {"srq_limit_events", 0},
                {"xstats", Json::object()}};
  };
}

}  // namespace

// The input can name only models as PCI devices, and only net_ring ports.
void devargs(Input& input) {
  const wire::Mac mac{2, 0, 0, 0, 1, 1};
  const model::Rack rack({model::connectx3::Options{mac, true, 2}, model::infinihost3::Options{mac, true},
                          kColdT6, connectx(1)});
  const RingPort port(Side::a);
  RingPort::id(Side::a);
  rdmapmd_device* device = rdmapmd_open(input.text().c_str());
  if (device == nullptr)
    return require(rte_errno != 0 && is_one_line(rdmapmd_error()),
                   "a failure sets rte_errno and a one-line message");
  if (rdmapmd_group* group = rdmapmd_create_group(device)) {
    rdmapmd_progress(group);
    check(rdmapmd_destroy_group(group));
  }
  check(rdmapmd_close(device));
}

void commands(Input& input) {
  static const std::regex kLongSleep(R"(sleep\s+0*[1-9][0-9])");
  std::istringstream file(input.text());
  if (file.str().find("sleep") != std::string::npos && std::regex_search(file.str(), kLongSleep)) return;
  testrdma::Session session(idle_end(), idle_end());
  session.prepare({});
  std::streambuf* const own = std::cin.rdbuf(file.rdbuf());
  try {
    testrdma::run_prompt(session, [&] { return session.summary(); });
  } catch (const testrdma::Failure& failure) {
    require(is_one_line(failure.what()) && std::string_view(failure.what()).starts_with("line "),
            "an error names its line");
  }
  std::cin.rdbuf(own);
}

}  // namespace rdmapmd::test::fuzz
