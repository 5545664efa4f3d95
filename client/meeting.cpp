#include "meeting.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/text.h"
#include "transport/discovery.h"
#include "transport/interfaces.h"

namespace mvd::client {
namespace {

using core::Json;

// ssh passes none of them on, so they reach only the ranks on the launcher's own machine.
constexpr std::array kSharedVariables = {
    "MVD_JOB",    core::kNamedRunVariable, "MVD_TLS",       "MVD_TIMEOUT",   "MVD_THREADS",
    "MVD_MEMORY", "MVD_BACKING",           "MVD_PLACEMENT", "MVD_FORCE_TCP", "MVD_INTERFACE"};

}  // namespace

std::vector<std::string> Meeting::gather(const std::function<std::string()>& make) const {
  struct Word {
    mvd_status status;
    std::array<char, 2044> text;
  };
  Word own{};
  try {
    if (make().copy(own.text.data(), own.text.size() - 1) == own.text.size() - 1)
      core::fail(MVD_LIMIT, "its MVD_ variables are too long to share");
  } catch (const std::exception& error) {
    own.status = core::status_of(error);
    std::strncpy(own.text.data(), error.what(), own.text.size() - 1);
  }
  std::vector<Word> words(ranks_);
  allgather_(&own, words.data(), sizeof own);
  std::vector<std::string> texts;
  for (Word& word : words) {
    word.text.back() = '\0';
    if (word.status != MVD_OK)
      core::fail(word.status, "rank {} cannot reach the job: {}", texts.size(), word.text.data());
    texts.emplace_back(word.text.data());
  }
  return texts;
}

// A rank keeps what it has, and takes the rest from the first that has it.
void Meeting::share_settings(Arrival& arrival) {
  core::Launch& launch = arrival.launch;
  const std::vector<std::string> told = gather([&] {
    Json own = {{"job", launch.job}};
    for (const char* const variable : kSharedVariables) {
      if (std::string value = core::environment(variable); !value.empty()) own[variable] = value;
    }
    return own.dump();
  });
  std::vector<Json> all;
  for (const std::string& text : told) {
    const Json& theirs = all.emplace_back(Json::parse(text));
    for (const char* const variable : kSharedVariables) {
      if (theirs.contains(variable) && core::environment(variable).empty())
        setenv(variable, theirs[variable].get<std::string>().c_str(), 1);
    }
  }
  if (arrival.is_job_given) return;
  // MPICH's launcher gives each machine another id.
  if (core::environment("MVD_JOB").empty() && all[0].at("job") != launch.job)
    setenv("MVD_JOB", all[0].at("job").get<std::string>().c_str(), 1);
  if (std::string named = core::environment("MVD_JOB"); !named.empty()) {
    launch.job = std::move(named);
    launch.is_job_named = true;
  }
}

// A machine is known by its daemon.
void Meeting::find_sites() {
  std::map<std::string, Site> next_sites;
  for (const std::string& daemon : gather([&] { return machine_.local->instance(); })) {
    Site& next =
        next_sites.try_emplace(daemon, Site{static_cast<int>(next_sites.size()), 0}).first->second;
    sites_.push_back(next);
    ++next.local_rank;
  }
}

Meeting::Meeting(Arrival arrival, Allgather allgather, const core::WaitLimit& limit)
    : allgather_(std::move(allgather)), ranks_(arrival.launch.ranks) {
  share_settings(arrival);
  const core::Launch& launch = arrival.launch;
  job_ = launch.job;
  // Being its client keeps the daemon, and its port, for as long as this process lives.
  address_.token = gather([&] {
    machine_.local = std::make_shared<core::LocalLink>(
        arrival.address.given ? arrival.address : daemon_of(launch),
        core::control::Hello{job_ + "/machine"}, core::WaitLimit{limit.seconds});
    return core::Token::fresh().secret();
  })[0];
  find_sites();
  const auto listen = [&]() -> std::string {
    if (sites_[launch.rank].local_rank != 0) return "";
    const core::control::Listen request{core::address_for_others(), address_.token,
                                        core::is_tls_off()};
    return machine_.ask(request, limit).body.at("address");
  };
  for (const std::string& host : gather(listen)) {
    if (host.empty()) continue;
    address_.path += (address_.hosts.empty() ? "tcp://" : ",") + host;
    address_.hosts.push_back(core::HostPort::parse(host));
  }
}

void Meeting::publish() {
  allgather_ = nullptr;
  setenv("MVD_ADDRESS", address_.path.c_str(), 1);
  setenv(core::kJobTokenVariable, address_.token.c_str(), 1);
}

core::Address daemon_of(const core::Launch& launch) {
  return core::locate_daemon(
      launch.job, launch.is_job_named ? std::nullopt : core::inherited_socket(launch.started_by));
}

}  // namespace mvd::client
