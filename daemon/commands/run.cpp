#include <fmt/core.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "cluster/cluster.h"
#include "commands/commands.h"
#include "group/launch.h"
#include "launcher/ranks.h"

namespace mvd::daemon {
namespace {

// Gives a daemon that was only here for this job time to leave, so that nothing outlives us.
// If other jobs use it, it stays.
void let_daemon_leave(const core::Control& control) {
  if (!control.on_demand()) return;
  for (core::Wait wait({.seconds = 0.5}); control.daemon_lives() && !wait.expired();) {
    wait.back_off();
  }
}

std::optional<Binding> binding_of(const RunOptions& options) {
  using Unit = core::Topology::Unit;
  if (options.bind == "none") return std::nullopt;
  return Binding(options.ranks, options.bind == "core" ? Unit::kCore : Unit::kNode);
}

}  // namespace

int run(const RunOptions& options) {
  const core::Address address = core::resolve_address(options.socket);
  const std::string job = options.job.empty() ? "run-" + core::random_token() : options.job;
  core::check_name("job id", job);

  // Being a client ourselves keeps the daemon and the job's tables between the ranks' connections.
  std::optional<core::Cluster> cluster(
      std::in_place, address,
      core::Cluster::Options{
          .hello = {{"job", job}, {"worker", false}, {"named", !options.job.empty()}},
          .limit = {.seconds = core::default_timeout()},
          .program = std::filesystem::read_symlink("/proc/self/exe")});
  // Whether a remote daemon lives shows only when it is asked.
  const auto control = cluster->plain() != nullptr ? cluster->plain()->share_control() : nullptr;
  const auto is_gone = [&] { return control && !control->daemon_lives(); };

  // A daemon that is stopping answers only if its last save fails.
  const auto tell_daemon = [&](const char* operation) {
    try {
      cluster->ask({{"op", operation}}, cluster->limit());
      return true;
    } catch (const core::Error& error) {
      Ranks::say(error.what());
      return false;
    }
  };

  Ranks ranks(options.grace_seconds, binding_of(options));
  int exit_code = 0;
  for (int attempt = 0;; ++attempt) {
    exit_code = ranks.run(options.command, options.ranks,
                          {{"MVD_ADDRESS", address.path},
                           {"MVD_JOB", job},
                           {core::kOuterLaunchVariable, core::describe_other_launcher()},
                           {"MVD_ATTEMPT", std::to_string(attempt)}});
    if (attempt == options.restarts || !ranks.may_restart()) break;
    if (is_gone() || !tell_daemon("restart")) {
      Ranks::say(!is_gone() ? "the daemon did not agree, so there is no restart"
                            : "the daemon is gone, so there is no restart");
      break;
    }
    Ranks::say(fmt::format("restart {} of {}", attempt + 1, options.restarts));
  }

  if (exit_code == 0 && !ranks.was_interrupted() && !is_gone()) tell_daemon("finish");
  cluster.reset();
  if (control) let_daemon_leave(*control);
  return exit_code;
}

}  // namespace mvd::daemon
