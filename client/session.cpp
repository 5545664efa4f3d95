#include "session.h"

#include <omp.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "base/resources.h"
#include "base/text.h"
#include "mpi/job.h"

namespace mvd::client {
namespace {

using core::fail;

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

double timeout_from(const mvd_connect_options& options) {
  if (std::isnan(options.timeout)) fail(MVD_INVALID, "the timeout is not a number");
  return options.timeout != 0 ? std::max(options.timeout, 0.0) : core::default_timeout();
}

unsigned checked_threads(unsigned threads) {
  if (threads > core::kMaxThreads) {
    fail(MVD_LIMIT, "{} threads are past the limit of {}", threads, core::kMaxThreads);
  }
  return threads;
}

unsigned threads_from(const mvd_connect_options& options) {
  return options.threads > 0 ? checked_threads(options.threads) : core::fixed_threads().value_or(0);
}

unsigned share_of(unsigned cpus, unsigned workers) {
  return std::clamp(cpus / workers, 1U, static_cast<unsigned>(omp_get_max_threads()));
}

core::Launch launch_from(const mvd_connect_options& options) {
  core::Launch launch = core::read_launch();
  if (std::string job = text_or_empty(options.job); !job.empty()) launch.job = std::move(job);
  core::check_name("job id", launch.job);
  return launch;
}

}  // namespace

Session::Session(const mvd_connect_options& options)
    : timeout_(timeout_from(options)),
      fixed_threads_(threads_from(options)),
      cpus_(core::usable_cpus(core::affinity_cpus())),
      launch_(launch_from(options)),
      address_(address_from(options)),
      cluster_(address_, {.hello = {{"job", launch_.job}, {"worker", true}},
                          .limit = limit(),
                          .threads = threads_beside(0),
                          .maps_nothing = core::is_tcp_forced()}) {}

core::Address Session::address_from(const mvd_connect_options& options) const {
  const core::Address address = core::resolve_address(text_or_empty(options.address));
  return launch_.spans_machines && !address.given
             ? MpiJob::start(launch_, address, limit()).address()
             : address;
}

// The launcher's count covers ranks that have yet to connect; the daemon's covers other jobs.
unsigned Session::threads_beside(unsigned workers) const {
  if (fixed_threads_ > 0) return fixed_threads_;
  return share_of(cpus_, std::max(workers, static_cast<unsigned>(launch_.local_ranks)));
}

unsigned Session::thread_budget() const {
  const core::LocalLink* const plain = cluster_.plain();
  return threads_beside(plain != nullptr ? plain->control().workers() : 0);
}

unsigned threads_for(unsigned wanted, const Session* session) {
  if (wanted > 0) return checked_threads(wanted);
  if (session != nullptr) return session->thread_budget();
  // Found once, since it reads files. Racing threads find the same.
  static std::atomic<unsigned> usual = 0;
  if (usual.load(std::memory_order_relaxed) == 0) {
    const auto ranks = static_cast<unsigned>(core::read_launch().local_ranks);
    usual =
        core::fixed_threads().value_or(share_of(core::usable_cpus(core::affinity_cpus()), ranks));
  }
  return usual.load(std::memory_order_relaxed);
}

}  // namespace mvd::client
