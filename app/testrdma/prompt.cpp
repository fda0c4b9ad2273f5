#include "prompt.h"

#include <editline/readline.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <rte_errno.h>
#include <unistd.h>

#include <iterator>
#include <set>
#include <sstream>

#include "interrupt.h"
#include "report.h"

namespace testrdma {
namespace {

using Words = std::vector<std::string>;

// The state of the interactive prompt.
struct Shell {
  Session& session;
  const std::function<Json()>& summary;
  bool clean = true;
  bool done = false;

  void show(const std::string& request, const char* part = "") const;
  void change(const std::function<void(Workload&)>& edit);
  void set_mode(const char* mode) {
    change([mode](Workload& next) { next.mode = mode; });
  }
  void start();
  void stop();
};

struct Command {
  const char* form;  // N stands for a number
  const char* help;
  void (*run)(Shell& shell, uint32_t number);
};

void print_help(Shell& shell, uint32_t number);

void print_fields(const Json& shown) {
  for (const auto& [key, value] : shown.items())
    fmt::print("  {:{}}{}\n", shown.is_array() ? "" : key, shown.is_array() ? 0 : 26,
               value.is_string() ? value.get<std::string>() : value.dump());
}

constexpr std::array<Command, 24> kCommands{{
    {"show config", "the workload",
     [](Shell& shell, uint32_t) {
       print_fields(shell.session.ask_all("counters").at("server").at("workload"));
     }},
    {"show device", "each end's adapter", [](Shell& shell, uint32_t) { shell.show("device"); }},
    {"show qp", "the connections", [](Shell& shell, uint32_t) { shell.show("qp"); }},
    {"show srq", "the shared receive queues", [](Shell& shell, uint32_t) { shell.show("srq"); }},
    {"show stats", "rates, latency and drops of this run",
     [](Shell& shell, uint32_t) { print_summary(shell.summary()); }},
    {"show xstats", "all of the adapters' counters",
     [](Shell& shell, uint32_t) { shell.show("counters", "/xstats"); }},
    {"clear stats", "measure from now on", [](Shell& shell, uint32_t) { shell.session.clear_stats(); }},
    {"set mode stream", "the client sends as fast as it can",
     [](Shell& shell, uint32_t) { shell.set_mode("stream"); }},
    {"set mode pingpong", "one message goes to and fro",
     [](Shell& shell, uint32_t) { shell.set_mode("pingpong"); }},
    {"set mode write", "RDMA writes", [](Shell& shell, uint32_t) { shell.set_mode("write"); }},
    {"set mode read", "RDMA reads", [](Shell& shell, uint32_t) { shell.set_mode("read"); }},
    {"set mode atomic", "fetch-and-adds", [](Shell& shell, uint32_t) { shell.set_mode("atomic"); }},
    {"set size N", "bytes in a message, such as 4K",
     [](Shell& shell, uint32_t n) { shell.change([n](Workload& next) { next.size = n; }); }},
    {"set burst N", "messages posted at a time",
     [](Shell& shell, uint32_t n) { shell.change([n](Workload& next) { next.burst = n; }); }},
    {"set qps N", "connections",
     [](Shell& shell, uint32_t n) {
       shell.change([n](Workload& next) { next.qps = n, next.qps_given = true; });
     }},
    {"set depth N", "outstanding WRs of a QP, or 0 for the default",
     [](Shell& shell, uint32_t n) { shell.change([n](Workload& next) { next.depth = n; }); }},
    {"set iterations N", "messages for each QP, or 0 for no limit",
     [](Shell& shell, uint32_t n) { shell.change([n](Workload& next) { next.iterations = n; }); }},
    {"set srq limit N", "arm the limit event of the server's SRQ",
     [](Shell& shell, uint32_t n) { shell.session.set_srq_limit(n); }},
    {"start", "start a run", [](Shell& shell, uint32_t) { shell.start(); }},
    {"sleep N", "wait N milliseconds",
     [](Shell&, uint32_t n) { sleep_unless_interrupted(std::chrono::milliseconds(n)); }},
    {"stop", "end the run, and print its summary", [](Shell& shell, uint32_t) { shell.stop(); }},
    {"help", "this list", print_help},
    {"quit", "leave", [](Shell& shell, uint32_t) { shell.done = true; }},
    {"exit", "leave", [](Shell& shell, uint32_t) { shell.done = true; }},
}};

void print_help(Shell& /*shell*/, uint32_t /*number*/) {
  for (const Command& command : kCommands) fmt::print("  {:20}{}\n", command.form, command.help);
}

void Shell::show(const std::string& request, const char* part) const {
  const Json answers = session.ask_all(request);
  for (const auto& [end, answer] : answers.items()) {
    fmt::print("{}\n", end);
    print_fields(answer.at(Json::json_pointer(part)));
  }
}

void Shell::change(const std::function<void(Workload&)>& edit) {
  if (session.running()) throw Failure("a run is going on: stop it first");
  Workload next = session.workload();
  edit(next);
  session.prepare(next);
}

void Shell::start() {
  if (session.running()) throw Failure("a run is going on already");
  session.start();
}

void Shell::stop() {
  if (!session.running()) throw Failure("this end has started no run");
  session.stop();
  const Json result = summary();
  print_summary(result);
  if (result.contains("error")) {
    clean = false;
    throw Failure("{}", result.at("error").get<std::string>());
  }
}

Words split(const std::string& line) {
  std::istringstream stream(line.substr(0, line.find('#')));
  return {std::istream_iterator<std::string>(stream), {}};
}

void execute(Shell& shell, const Words& words) {
  for (const Command& command : kCommands) {
    const Words form = split(command.form);
    if (std::ranges::equal(form, words, [](const auto& expected, const auto& word) {
          return expected == "N" || expected == word;
        }))
      return command.run(shell, form.back() == "N" ? parse_size(words.back()) : 0);
  }
  throw Failure("unknown command {:?}: help lists them", fmt::format("{}", fmt::join(words, " ")));
}

// readline asks for the candidates one by one, counting in `index`.
char* next_candidate(const char* prefix, int index) {
  Words typed = split(std::string(rl_line_buffer, static_cast<size_t>(rl_point)));
  if (*prefix != '\0' && !typed.empty()) typed.pop_back();
  std::set<std::string> candidates;
  for (const Command& command : kCommands) {
    const Words form = split(command.form);
    if (form.size() > typed.size() && std::equal(typed.begin(), typed.end(), form.begin()) &&
        form[typed.size()] != "N" && form[typed.size()].starts_with(prefix))
      candidates.insert(form[typed.size()]);
  }
  return index < std::ssize(candidates) ? strdup(std::next(candidates.begin(), index)->c_str()) : nullptr;
}

int read_error = 0;  // libedit cannot pass an exception on

// Reads one byte of standard input. After a signal it returns EOF.
int next_byte(FILE* /*stream*/ = nullptr) {
  for (pollfd input{.fd = STDIN_FILENO, .events = POLLIN}; !interrupted();) {
    if (poll(&input, 1, kWaitStep.count()) != 1) continue;
    uint8_t byte = 0;
    const ssize_t size = read(STDIN_FILENO, &byte, 1);
    if (size >= 0) return size == 0 ? EOF : byte;
    if (errno != EAGAIN && errno != EINTR) return read_error = errno, EOF;
  }
  return EOF;
}

// Reads line `number` of a script. Throws Failure if the input is not a text file at all.
std::optional<std::string> read_from_file(unsigned number) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr size_t kLongestLine = 4096;
  std::string line;
  int byte = 0;
  while ((byte = next_byte()) != EOF && byte != '\n') {
    if (line.size() == kLongestLine)
      throw Failure("line {}: it is longer than {} bytes", number, kLongestLine);
    line += static_cast<char>(byte);
  }
  if (read_error != 0) throw Failure("line {}: cannot read it: {}", number, rte_strerror(read_error));
  if (byte == EOF && line.empty()) return std::nullopt;
  if (line.find('\0') != line.npos)
    throw Failure("line {}: it has a NUL byte: save the file as UTF-8", number);
  if (const size_t end = line.find('\r'); end != line.npos && line.find_first_not_of('\r', end) != line.npos)
    throw Failure("line {}: it has a carriage return in it: end each line with LF or CRLF", number);
  return line.substr(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::optional<std::string> read_from_terminal() {
  const Owned<char, free> line(readline("testrdma> "));
  if (!line) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

}  // namespace

bool run_prompt(Session& session, const std::function<Json()>& summary) {
  Shell shell{session, summary};
  const bool terminal = isatty(STDIN_FILENO) != 0;
  rl_completion_entry_function = next_candidate;
  // Debian 13's libedit adds the space after a completed word only if the word comes from this function.
  rl_attempted_completion_function = [](const char* prefix, int /*start*/, int /*end*/) {
    return rl_completion_matches(prefix, next_candidate);
  };
  rl_getc_function = next_byte;
  if (terminal) fmt::print("Type help for the commands. Tab completes them.\n");
  for (unsigned number = 1; !shell.done && !interrupted(); ++number) {
    std::fflush(stdout);
    const Words words = split((terminal ? read_from_terminal() : read_from_file(number)).value_or("quit"));
    try {
      if (!words.empty() && !interrupted()) execute(shell, words);
    } catch (const Failure& failure) {
      std::fflush(stdout);
      fmt::print(stderr, "{}{}\n", terminal ? "" : fmt::format("testrdma: line {}: ", number),
                 failure.what());
      shell.clean &= terminal;
    }
  }
  if (session.running()) shell.stop();
  return shell.clean;
}

}  // namespace testrdma
