#include "mpi/job.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <climits>
#include <cstring>
#include <mutex>

#include "base/scope_exit.h"
#include "base/text.h"
#include "cluster/join.h"
#include "mpi/bridged.h"
#include "transport/autostart.h"

namespace mvd::client {
namespace {

using core::fail;

std::atomic<MpiJob*> the_mpi_job = nullptr;

// MPI's own plug-ins look for its symbols, hence global.
Bridge& load_bridge() {
  const std::string path = core::own_file().parent_path() / "libmvd_mpi.so";
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const open = library != nullptr ? dlsym(library, "mvd_open_bridge") : nullptr;
  if (open == nullptr) {
    fail(MVD_UNAVAILABLE,
         "the job spans machines, and the bridge to MPI cannot be loaded: {}; build mvd "
         "with MPI, or start daemons with --listen and set MVD_ADDRESS",
         dlerror());
  }
  Bridge& bridge = *reinterpret_cast<decltype(&mvd_open_bridge)>(open)();
  if (bridge.fault() != nullptr) fail(MVD_UNAVAILABLE, "cannot use MPI: {}", bridge.fault());
  return bridge;
}

std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

// Of MVD_INTERFACE, if that is set. Else the one that the machine's name stands for, or the first.
std::string address_for_others() {
  const std::string wanted = core::environment("MVD_INTERFACE");
  ifaddrs* interfaces = nullptr;
  core::checked(getifaddrs(&interfaces), "list the network interfaces");
  const core::ScopeExit free_interfaces([&] { freeifaddrs(interfaces); });
  std::vector<std::string> own;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family ||
          (each->ifa_flags & IFF_RUNNING) == 0)
        continue;
      const std::string host = numeric_host(each->ifa_addr);
      const bool is_fit =
          wanted.empty() ? (each->ifa_flags & IFF_LOOPBACK) == 0 : wanted == each->ifa_name;
      if (is_fit && host.find('%') == std::string::npos) own.push_back(host);  // else link-local
    }
  }
  if (own.empty()) {
    fail(MVD_UNAVAILABLE, "this machine has no network address{}",
         wanted.empty() ? "" : " on MVD_INTERFACE " + core::shown_text(wanted));
  }
  std::array<char, HOST_NAME_MAX + 1> name{};
  addrinfo* named = nullptr;
  if (own.size() == 1 || gethostname(name.data(), name.size() - 1) != 0 ||
      getaddrinfo(name.data(), nullptr, nullptr, &named) != 0)
    return own.front();
  const core::ScopeExit free_named([&] { freeaddrinfo(named); });
  for (const addrinfo* each = named; each != nullptr; each = each->ai_next) {
    if (std::ranges::count(own, numeric_host(each->ai_addr)) > 0)
      return numeric_host(each->ai_addr);
  }
  return own.front();
}

}  // namespace

std::byte* MpiJob::scratch(std::size_t bytes) {
  if (broken_) throw core::Error(*broken_);
  scratch_.resize(bytes);
  return scratch_.data();
}

void MpiJob::await(const core::WaitLimit& limit, const std::function<void()>& check) {
  // MPI moves bytes only while it is polled, so we sleep only once the others are clearly late.
  constexpr std::chrono::milliseconds kPatience{100};
  try {
    core::Wait wait(limit);
    const auto start = std::chrono::steady_clock::now();
    for (auto checked = start; !bridge_.has_finished();) {
      const auto now = std::chrono::steady_clock::now();
      if (now - start > std::chrono::microseconds(50)) sched_yield();
      if (now - checked > kPatience) {
        check();
        checked = now;
      }
      if (wait.expired())
        fail(MVD_TIMEOUT, "waited {} s for the other machines of job '{}'", limit.seconds, job_);
      if (now - start > 10 * kPatience) wait.back_off();
    }
    if (bridge_.fault() != nullptr) fail(MVD_UNAVAILABLE, "MPI has failed: {}", bridge_.fault());
  } catch (const core::Error& error) {
    broken_.emplace(error.status(),
                    std::string("an earlier collective ended halfway: ") + error.what());
    throw;
  }
}

// What `make` returns on each rank. If it throws on one, this does on all.
std::vector<std::string> MpiJob::gather(const std::function<std::string()>& make,
                                        const core::WaitLimit& limit) {
  struct Word {
    mvd_status status;
    std::array<char, 508> text;
  };
  auto* const words = reinterpret_cast<Word*>(scratch((place_.ranks + 1) * sizeof(Word)));
  Word& own = words[place_.ranks] = {};
  try {
    make().copy(own.text.data(), own.text.size() - 1);
  } catch (const std::exception& error) {
    own.status = core::status_of(error);
    std::strncpy(own.text.data(), error.what(), own.text.size() - 1);
  }
  bridge_.start_allgather(&own, words, sizeof own);
  await(limit, [] {});
  std::vector<std::string> texts;
  for (const Word& word : std::span(words, place_.ranks)) {
    if (word.status != MVD_OK)
      fail(word.status, "rank {} cannot reach the job: {}", texts.size(), word.text.data());
    texts.emplace_back(word.text.data());
  }
  return texts;
}

// A machine is known by its daemon. Its leader is its lowest rank, so machines come in their order.
void MpiJob::find_sites(const core::WaitLimit& limit) {
  std::map<std::string, Site> next_sites;
  for (const std::string& daemon : gather([&] { return machine_.local->instance(); }, limit)) {
    Site& next =
        next_sites.try_emplace(daemon, Site{static_cast<int>(next_sites.size()), 0}).first->second;
    sites_.push_back(next);
    most_local_ranks_ = std::max<std::size_t>(most_local_ranks_, ++next.local_rank);
  }
  gather(
      [&] {
        if (sites_[place_.rank].local_rank != place_.local_rank)
          fail(MVD_MISMATCH,
               "the ranks of a machine must share one daemon, and have it to themselves; is "
               "MVD_RUNTIME_DIR on a shared disk?");
        return "";
      },
      limit);
}

MpiJob::MpiJob(const core::Launch& launch, const core::Address& own, const core::WaitLimit& limit)
    : bridge_(load_bridge()), job_(launch.job), address_{"", true} {
  await(limit, [] {});
  place_ = bridge_.find_place();
  if (bridge_.fault() != nullptr) fail(MVD_UNAVAILABLE, "cannot use MPI: {}", bridge_.fault());
  if (place_.rank != launch.rank || place_.ranks != launch.ranks) {
    fail(MVD_MISMATCH,
         "the launcher has made this rank {} of {}, and MPI rank {} of {}; mvd may have been built "
         "with another MPI",
         launch.rank, launch.ranks, place_.rank, place_.ranks);
  }
  // Being its client keeps the daemon, and its port, for as long as this process lives.
  address_.token = gather(
      [&] {
        machine_.local = std::make_shared<core::LocalLink>(
            own, core::control::Hello{job_ + "/machine"}, core::WaitLimit{limit.seconds});
        return core::Token::fresh().secret();
      },
      limit)[0];
  find_sites(limit);
  const auto listen = [&]() -> std::string {
    if (place_.local_rank != 0) return "";
    return machine_.ask(core::control::Listen{address_for_others(), address_.token}, limit)
        .body.at("address");
  };
  for (const std::string& host : gather(listen, limit)) {
    if (host.empty()) continue;
    address_.path += (address_.hosts.empty() ? "tcp://" : ",") + host;
    address_.hosts.push_back(core::HostPort::parse(host));
  }
}

MpiJob& MpiJob::start(const core::Launch& launch, const core::Address& own,
                      const core::WaitLimit& limit) {
  static std::mutex starting;
  static std::optional<core::Error> failure;  // a second try would meet no other rank
  const std::lock_guard lock(starting);
  if (failure) throw core::Error(*failure);
  if (the_mpi_job != nullptr) return *the_mpi_job;
  try {
    the_mpi_job = new MpiJob(launch, own, limit);
  } catch (const core::Error& error) {
    failure = error;
    throw;
  }
  // The programs that this one starts are no ranks of MPI's, and must not try to be.
  setenv("MVD_ADDRESS", the_mpi_job.load()->address_.path.c_str(), 1);
  setenv(core::kJobTokenVariable, the_mpi_job.load()->address_.token.c_str(), 1);
  // Finalizing waits for the other ranks. After a failure, the launcher should end them instead.
  on_exit(
      [](int status, void* /*none*/) {
        MpiJob& job = *the_mpi_job;
        const bool is_cut_off = job.broken_ && job.broken_->status() != MVD_PEER_DIED;
        if (status != 0 || job.process_ != getpid() || is_cut_off) return;
        if (core::Participant* const joined = job.group) joined->leave(core::SeatState::kLeft);
        job.bridge_.finish();
      },
      nullptr);
  return *the_mpi_job;
}

std::unique_ptr<core::Participant> MpiJob::bridge_if_fit(std::unique_ptr<core::Participant> seat,
                                                         const std::string& address,
                                                         const core::WaitLimit& limit) {
  MpiJob* const job = the_mpi_job;
  if (job == nullptr || address != job->address_.path || job->process_ != getpid()) return seat;
  if (seat->ranks() != job->place_.ranks) return seat;
  try {
    std::int32_t is_fit =
        seat->rank() == job->place_.rank && job->group == nullptr && !job->broken_ ? 1 : 0;
    seat->allreduce(MVD_REDUCE_MIN, MVD_I32, &is_fit, 1, limit);
    if (is_fit == 0) return seat;
    auto machine =
        core::claim_seat(job->machine_, job->place_.local_rank, job->place_.local_ranks,
                         fmt::format("this machine's part of job '{}'", job->job_), limit);
    machine->await_group(limit);
    return make_bridged(*job, std::move(seat), std::move(machine));
  } catch (const core::Error&) {
    seat->leave(core::SeatState::kFailed);
    throw;
  }
}

}  // namespace mvd::client
