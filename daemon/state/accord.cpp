#include "state/accord.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/listing.h"
#include "gateway/job_gateways.h"

namespace mvd::daemon {
namespace {

using Step = control::SaveTogether::Step;

bool is_first_shard(const Object& object) {
  return object.is_one_of_shards() && object.shard()->spec().share.shard == 0;
}

}  // namespace

std::unique_ptr<Lead> Lead::muster(Service& service, std::string& last,
                                   const std::stop_token& stop) {
  std::vector<Service::Listed> led = service.objects();
  std::erase_if(led, [](const Service::Listed& each) { return !is_first_shard(*each.object); });
  if (led.empty()) return nullptr;
  std::map<std::string, std::string> jobs_by_address;
  for (const JobPtr& job : service.jobs().all()) {
    const auto is_used = [&](const auto& each) { return job->has_used(each.object->name()); };
    if (const std::string address = job->address();
        !address.empty() && std::ranges::any_of(led, is_used))
      jobs_by_address.emplace(address, job->id);
  }
  if (!last.empty()) jobs_by_address.emplace(last, "");
  std::exception_ptr fault;
  for (const auto& [text, job] : jobs_by_address) {
    try {
      const core::Address address = core::resolve_address(text);
      if (address.hosts.empty()) continue;
      const auto token = JobGateways::token_at(service.journal(), job, address.hosts.front().port);
      auto lead = std::make_unique<Lead>(address, token, stop);
      if (!token) last = text;  // a job's own ports close with it
      return lead;
    } catch (const core::Error&) {
      fault = std::current_exception();
    }
  }
  if (fault) std::rethrow_exception(fault);
  return nullptr;
}

Lead::Lead(const core::Address& address, std::optional<core::Token> token,
           const std::stop_token& stop)
    : on_stop_(stop, [this] { is_cancelled_ = true; }),
      cluster_(address, {.hello = {"mvd-saver-" + core::random_token()},
                         .limit = {core::default_timeout(), &is_cancelled_},
                         .maps_nothing = true,
                         .token = std::move(token)}) {
  // Else a checkpoint that is of no use would in time take the place of one that is.
  const core::Json report = core::report_of_all(cluster_, control::Report(), cluster_.limit());
  for (const core::Json& object : report.at("objects")) {
    if (object.contains("missing_shards"))
      core::fail(MVD_STALE, "table '{}' lacks a shard", object.at("name").get<std::string>());
  }
  for (const core::Peer& daemon : cluster_.later_peers()) {
    const core::Json state = ask(daemon, {Step::kMuster});
    has_changes_ = has_changes_ || state.at("changed");
    free_number_ = std::max(free_number_, state.at("free").get<std::uint64_t>());
  }
}

core::Json Lead::ask(const core::Peer& daemon, const control::SaveTogether& step) const {
  try {
    // A muster hashes the hogwild tables.
    const std::uint64_t bytes = step.step == Step::kMuster ? core::kBytesIfUnknown : 0;
    return daemon.ask(step, core::stretched(cluster_.limit(), bytes)).body;
  } catch (const core::Error& error) {
    // With no word of errno at its end, which would pass for a want of room on our own disk.
    core::fail(error.status(), "{} (from {})", error.what(), daemon.name);
  }
}

core::CommonSave Lead::begin(std::uint64_t number) const {
  const std::uint64_t cut = core::random_number() | 1;
  for (const core::Peer& daemon : cluster_.later_peers()) ask(daemon, {Step::kBegin, cut, number});
  const std::string id = std::to_string(cut);
  return {{id, [this, cut](std::uint64_t vote) { return agree(cut, vote); },
           [this, id](std::uint32_t lease) { return core::drain(cluster_, id, lease); }},
          cut};
}

bool Lead::agree(std::uint64_t cut, std::uint64_t vote) const {
  bool verdict = vote != 0;
  for (const core::Peer& daemon : cluster_.later_peers()) {
    core::Json tally;
    while (!tally.contains("vote")) tally = ask(daemon, {Step::kTally, cut});
    verdict = verdict && tally.at("vote") == vote;
  }
  for (const core::Peer& daemon : cluster_.later_peers())
    ask(daemon, {Step::kVerdict, cut, 0, verdict});
  return verdict;
}

core::Json Ballot::answer(const control::SaveTogether& step, const std::string& leader) {
  constexpr std::chrono::milliseconds kLongestTally{200};  // so that the daemon can stop soon
  std::unique_lock lock(mutex_);
  core::Json reply = core::Json::object();
  if (step.step == Step::kBegin) save_ = {step, leader, false};
  if (step.step == Step::kTally)
    changed_.wait_for(lock, kLongestTally, [&] { return save_.vote || !save_.failure.empty(); });
  if (save_.summons.cut != step.cut) core::fail(MVD_STALE, "it has given up the save");
  if (!save_.failure.empty()) core::fail(MVD_SYSTEM, "{}", save_.failure);
  if (step.step == Step::kTally && save_.vote) reply["vote"] = *save_.vote;
  if (step.step == Step::kVerdict && std::exchange(save_.vote, {})) save_.verdict = step.verdict;
  changed_.notify_all();
  return reply;
}

std::optional<control::SaveTogether> Ballot::take_summons() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(save_.is_taken, true)) return std::nullopt;
  return save_.summons;
}

bool Ballot::has_summons() {
  const std::lock_guard lock(mutex_);
  return !save_.is_taken;
}

bool Ballot::agree(std::uint64_t cut, std::uint64_t vote, const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kBetweenLooks{50};
  std::unique_lock lock(mutex_);
  if (save_.summons.cut == cut) save_.vote = vote;
  changed_.notify_all();
  for (; save_.summons.cut == cut; changed_.wait_for(lock, kBetweenLooks)) {
    if (const std::optional<bool> verdict = std::exchange(save_.verdict, {})) return *verdict;
    if (stop.stop_requested() || !jobs_.has_clients(save_.leader)) break;
  }
  core::fail(MVD_CANCELLED, "the first daemon has given up the save");
}

void Ballot::fail(std::uint64_t cut, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (save_.summons.cut == cut) save_.failure = cause;
  changed_.notify_all();
}

}  // namespace mvd::daemon
