#include <fmt/core.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "commands/commands.h"
#include "group/launch.h"
#include "launcher/ranks.h"
#include "wire/autostart.h"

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

}  // namespace

int run(const RunOptions& options) {
  const core::Address address = core::resolve_address(options.socket);
  const std::string job = options.job.empty() ? "run-" + core::random_token() : options.job;
  core::check_name("job id", job);

  // Being a client ourselves keeps the daemon and the job's tables between the ranks' connections.
  std::optional enrolment = core::enrol_or_start(
      address, {{"job", job}, {"worker", false}, {"named", !options.job.empty()}},
      {.seconds = core::default_timeout()}, std::filesystem::read_symlink("/proc/self/exe"));
  const core::Control control(std::move(enrolment->control));

  // A daemon that is stopping answers only if its last save fails.
  const auto tell_daemon = [&](const char* operation) {
    try {
      core::ask(address.path, {{"op", operation}, {"job", job}, {"instance", enrolment->instance}},
                {.seconds = core::default_timeout()});
      return true;
    } catch (const core::Error& error) {
      Ranks::say(error.what());
      return false;
    }
  };

  Ranks ranks(options.grace_seconds);
  int exit_code = 0;
  for (int attempt = 0;; ++attempt) {
    exit_code = ranks.run(options.command, options.ranks,
                          {{"MVD_ADDRESS", address.path},
                           {"MVD_JOB", job},
                           {core::kOuterLaunchVariable, core::describe_other_launcher()},
                           {"MVD_ATTEMPT", std::to_string(attempt)}});
    if (attempt == options.restarts || !ranks.may_restart()) break;
    if (!control.daemon_lives() || !tell_daemon("restart")) {
      Ranks::say(control.daemon_lives() ? "the daemon did not agree, so there is no restart"
                                        : "the daemon is gone, so there is no restart");
      break;
    }
    Ranks::say(fmt::format("restart {} of {}", attempt + 1, options.restarts));
  }

  if (exit_code == 0 && !ranks.was_interrupted() && control.daemon_lives()) tell_daemon("finish");
  enrolment.reset();
  let_daemon_leave(control);
  return exit_code;
}

}  // namespace mvd::daemon
