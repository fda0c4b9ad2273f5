// usage: with_models DIRECTORY MODEL[:PROFILE]... -- QEMU [ARG...]
// Runs QEMU with card models in the PCI slots from 4 on.
// A MODEL is connectx3, connectx3-pro, connectx4-lx, connectx4-lx-vf, connectx6-dx, connectx6-dx-vf, t6,
// t6-initialised or t6-memfree, which are Ethernet cards on QEMU's hub 0. Or it is connectx3-ib,
// infinihost3-lx or infinihost3-ex, which are InfiniBand cards cabled in pairs. With the suffix -sm, such a
// card's port is brought up once by an SM in its cable, as by a switch.
// A PROFILE is small, real or random:SEED. The default is that of RDMAPMD_PROFILE, or else real.
// Each card's commands and WQEs are traced to DIRECTORY/trace.SLOT. The exit status is QEMU's, or 1 if a
// model complained.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "models/mellanox/infiniband_port.h"
#include "models/qemu/slot.h"
#include "models/subnet_manager.h"

namespace rdmapmd::model {
namespace {

constexpr unsigned kFirstSlot = 4;

CardOptions model_named(const std::string& model, const wire::Mac& mac) {
  if (model == "connectx3" || model == "connectx3-pro")
    return connectx3::Options{mac, model.ends_with("-pro")};
  if (model == "connectx3-ib") return connectx3::Options{.mac = mac, .pro = false, .infiniband = true};
  if (model == "connectx4-lx" || model == "connectx4-lx-vf")
    return connectx4::Options{mac, connectx4::Generation::connectx4_lx, model.ends_with("-vf")};
  if (model == "connectx6-dx" || model == "connectx6-dx-vf")
    return connectx4::Options{mac, connectx4::Generation::connectx6_dx, model.ends_with("-vf")};
  if (model == "infinihost3-lx" || model == "infinihost3-ex")
    return infinihost3::Options{mac, model.ends_with("-ex")};
  // QEMU splits every burst, even on the write-combining mapping that Linux has.
  t6::Options t6{.mac = mac, .initialised = model == "t6-initialised", .drops_split_bursts = false};
  if (model == "t6-memfree") t6.adjust = [](t6::Capabilities& all) { all.hma_mebibytes = 1; };
  if (model == "t6" || model == "t6-initialised" || model == "t6-memfree") return t6;
  throw Failure(EINVAL, "there is no model {}", model);
}

CardOptions options_of(const std::string& argument, const wire::Mac& mac) {
  const size_t colon = argument.find(':');
  const Profile profile = colon == std::string::npos ? Profile::from_environment(Profile::Kind::real)
                                                     : Profile::parse(argument.substr(colon + 1));
  CardOptions options = model_named(argument.substr(0, colon), mac);
  std::visit([&](auto& chosen) { chosen.profile = profile; }, options);
  return options;
}

// Starts QEMU, serves its accesses to the models, and carries frames between the models and QEMU's hub.
class Lab {
 public:
  Lab(const std::string& directory, std::span<const std::string> models) {
    for (std::string model : models) {
      const auto number = static_cast<uint8_t>(kFirstSlot + slots_.size());
      const size_t suffix = model.find("-sm");
      if (suffix != std::string::npos) model.erase(suffix, 3);
      Slot& slot = slots_.emplace_back(machine_, number, options_of(model, {2, 0, 0, 0, 1, number}),
                                       fmt::format("{}/trace.{}", directory, number));
      if (suffix != std::string::npos)
        managers_.try_emplace(&slot, [&slot](const Bytes& frame) { slot.receive_frame(frame); });
    }
  }

  int run(std::vector<std::string> command) {
    const pid_t qemu = start(std::move(command));
    while (poll_once())
      for (auto next = managers_.begin(); next != managers_.end();)
        next = activates(next->second) ? managers_.erase(next) : std::next(next);
    int status = 0;
    waitpid(qemu, &status, 0);
    if (WIFSIGNALED(status))
      std::fprintf(stderr, "with_models: QEMU ended with signal %d\n", WTERMSIG(status));
    if (std::ranges::any_of(slots_, &Slot::complaints) || !WIFEXITED(status)) return 1;
    return WEXITSTATUS(status);
  }

 private:
  pid_t start(std::vector<std::string> command) {
    std::ranges::move(machine_.qemu_arguments(), std::back_inserter(command));
    command.insert(command.end(), {"-netdev", fmt::format("socket,id=models,fd={}", hub_.theirs()), "-netdev",
                                   "hubport,id=models_port,hubid=0,netdev=models"});
    for (const Slot& slot : slots_) command.insert(command.end(), {"-device", slot.qemu_device()});
    std::vector<char*> args(command.size() + 1);
    std::ranges::transform(command, args.begin(), [](std::string& word) { return word.data(); });
    const pid_t child = checked(fork(), "start QEMU");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      setenv("LD_PRELOAD", RDMAPMD_LATE_FREE, 1);
      checked(execvp(args[0], args.data()), "run QEMU");
    }
    for (const Slot& slot : slots_) close(slot.proxy.theirs());
    return child;
  }

  // Gives up after a short time, since a port answers only while a driver has it open.
  bool activates(SubnetManager& manager) try {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    manager.turn = [this, deadline] {
      if (!poll_once() || std::chrono::steady_clock::now() > deadline) throw Violation("the port is silent");
    };
    manager.activate();
    return true;
  } catch (const Violation&) {
    return false;
  }

  bool poll_once() {
    std::vector<pollfd> sources;
    for (const Slot& slot : slots_) sources.push_back({slot.proxy.ours(), POLLIN});
    sources.push_back({hub_.ours(), POLLIN});
    poll(sources.data(), sources.size(), busy_ ? 0 : 1);
    for (Bytes frame(16384); sources.back().revents != 0;) {
      const ssize_t size = recv(hub_.ours(), frame.data(), frame.size(), MSG_DONTWAIT);
      if (size <= 0) break;
      for (Slot& slot : slots_) slot.receive_frame({frame.begin(), frame.begin() + size});
    }
    bool served = false;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (sources[i].revents == 0) continue;
      if (!slots_[i].serve([this] { step(); })) return false;
      served = true;
    }
    if (!served) step();
    return true;
  }

  void step() {
    constexpr size_t kBacklog = 4096;
    busy_ = false;
    for (size_t i = 0; i < slots_.size(); ++i) {
      Slot& slot = slots_[i];
      busy_ |= slot.step();
      for (const Bytes& frame : slot.take_frames()) {
        busy_ = true;
        if (view<wire::Ethernet>(frame.data()).type == mellanox::InfinibandPort::kFrameType) {
          if (managers_.contains(&slot) && managers_.at(&slot).intercept(frame)) continue;
          if ((i ^ 1) < slots_.size()) slots_[i ^ 1].receive_frame(frame);
          continue;
        }
        for (Slot& other : slots_)
          if (&other != &slot) other.receive_frame(frame);
        if (to_hub_.size() < kBacklog) to_hub_.push_back(frame);
      }
    }
    while (!to_hub_.empty() &&
           send(hub_.ours(), to_hub_.front().data(), to_hub_.front().size(), MSG_DONTWAIT) >= 0)
      to_hub_.pop_front();
  }

  Machine machine_;
  SocketPair hub_{SOCK_DGRAM};
  std::deque<Bytes> to_hub_;
  std::deque<Slot> slots_;
  std::map<const Slot*, SubnetManager> managers_;  // of the ports that are not active yet
  bool busy_ = false;
};

}  // namespace
}  // namespace rdmapmd::model

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv, argv + argc);
  const auto dashes = std::ranges::find(args, "--");
  if (dashes - args.begin() < 3 || args.end() - dashes < 2)
    throw std::invalid_argument("usage: with_models DIRECTORY MODEL[:PROFILE]... -- QEMU [ARG...]");
  return rdmapmd::model::Lab(args[1], {args.begin() + 2, dashes}).run({dashes + 1, args.end()});
} catch (const std::exception& error) {
  std::fprintf(stderr, "with_models: %s\n", error.what());
  return EXIT_FAILURE;
}
