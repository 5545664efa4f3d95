#include <fcntl.h>
#include <sched.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "commands/commands.h"
#include "service/metrics.h"
#include "service/server.h"
#include "service/state_folder.h"
#include "wire/address.h"

namespace mvd::daemon {
namespace {

using core::checked;

// Leaves the session, folder and CPUs of the worker that started us. False in the parent.
bool detach() {
  if (checked(fork(), "fork") != 0) return false;
  setsid();
  checked(chdir("/"), "change to /");
  std::array<cpu_set_t, 8> every_cpu{};
  std::memset(every_cpu.data(), 0xff, sizeof every_cpu);
  sched_setaffinity(0, sizeof every_cpu, every_cpu.data());
  return true;
}

// Whoever started us reads standard error to its end, to learn that we listen or why not.
void report_ready() {
  const core::Descriptor nowhere(
      checked(open("/dev/null", O_WRONLY | O_CLOEXEC), "open /dev/null"));
  dup2(nowhere.get(), STDERR_FILENO);
}

// Must come before any thread starts, since threads inherit the mask.
core::Descriptor catch_stop_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // a table past `ulimit -f` is then an error, and not our end
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);  // unless under nohup
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  return core::Descriptor(
      checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "create a signalfd"));
}

// Every client and every table costs a descriptor.
void raise_file_limit() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

void run_daemon(const std::string& path, const ServeOptions& options, int stop_signal) {
  const PathClaim claim(path);
  const core::Backing backing =
      options.backing == "memfd" ? core::Backing::kMemfd : core::Backing::kShm;
  const Settings settings{path,
                          backing,
                          options.memory,
                          options.on_demand,
                          !options.state_folder.empty(),
                          core::parse_placement(options.placement)};
  // Before a long restore, so that a slip shows at once.
  std::optional<std::pair<core::HostPort, core::Token>> port;
  if (!options.listen.empty()) {
    const core::HostPort where =
        core::HostPort::parse(options.listen.substr(options.listen.starts_with("tcp://") ? 6 : 0));
    port.emplace(where, core::Token::for_daemon());
  }
  Service service(settings);
  std::optional<Metrics> metrics;
  if (options.metrics) metrics.emplace(service, core::HostPort::parse(*options.metrics));
  std::optional<StateFolder> state;
  if (settings.saves_on_stopping) {
    const std::optional<std::chrono::duration<double>> period(options.checkpoint_seconds);
    state.emplace(service,
                  StateFolder::Policy{options.state_folder, period, options.kept_checkpoints});
  }
  JobGateways job_gateways(service);
  std::optional<Gateway> gateway;
  if (port) {
    gateway.emplace(service, port->first, port->second);
    spdlog::info("listening at tcp://{}, for clients that have {}", gateway->address().text(),
                 port->second.source());
  }
  // Requests that come during the last save wait in the socket, in case it fails.
  std::optional<Listener> listener(path);
  for (Stoppers stoppers;;) {
    {
      Server server(service, settings, *listener, stoppers, job_gateways);
      if (options.on_demand) report_ready();
      spdlog::info("serving {}", path);
      server.run(stop_signal);
      if (!state) listener.reset();  // before we wait for the handlers
    }
    try {
      if (state) state->save_finally();
      listener.reset();
      return stoppers.tell(core::Json::object());
    } catch (const std::exception& error) {
      const std::string message = fmt::format(
          "the daemon goes on, because its last checkpoint failed: {}. Mend that and stop it "
          "again, or save elsewhere with mvd checkpoint and then kill -9 {}",
          error.what(), getpid());
      spdlog::error("{}", message);
      for (signalfd_siginfo taken{}; read(stop_signal, &taken, sizeof taken) > 0;) {
      }
      stoppers.dismiss({{"status", MVD_SYSTEM}, {"error", message}});
    }
  }
}

}  // namespace

int serve(const ServeOptions& options) {
  const core::Address address = core::resolve_address(options.socket);
  if (!address.hosts.empty() && !options.socket.empty())
    core::fail(MVD_INVALID, "a daemon's --socket is a path; for TCP, use --listen HOST:PORT");
  // An MVD_ADDRESS of hosts is meant for the clients.
  const std::string path =
      address.hosts.empty() ? address.path : core::private_folder() + "/socket";
  if (options.on_demand && !detach()) return 0;
  const core::Descriptor stop_signal = catch_stop_signals();
  raise_file_limit();
  spdlog::set_default_logger(spdlog::stderr_logger_mt("mvd"));
  spdlog::set_pattern("%Y-%m-%d %T mvd: %v");

  try {
    run_daemon(path, options, stop_signal.get());
  } catch (const core::Error& error) {
    if (!options.on_demand || error.status() != MVD_CONFLICT) throw;
    // That daemon will do, or is leaving. Without this pause, a client would start daemon after
    // daemon beside one whose socket was deleted.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return 0;
  }
  spdlog::info("stopped");
  return 0;
}

}  // namespace mvd::daemon
