#include "load.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <string>

namespace mvd::bench {
namespace {

double seconds_used(int who) {
  rusage used{};
  getrusage(who, &used);
  return static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
         static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1e-6;
}

}  // namespace

OthersLoad::Seconds OthersLoad::so_far() const {
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  Seconds seconds{0, -seconds_used(RUSAGE_SELF) - seconds_used(RUSAGE_CHILDREN)};
  std::ifstream stat("/proc/stat");
  for (std::string label; stat >> label; stat.ignore(1 << 20, '\n')) {
    unsigned cpu = 0;
    if (std::sscanf(label.c_str(), "cpu%u", &cpu) != 1 || std::ranges::count(cpus_, cpu) == 0)
      continue;
    std::array<double, 8> ticks{};  // user, nice, system, idle, iowait, irq, softirq, steal
    for (double& count : ticks) stat >> count;
    const double all = std::accumulate(ticks.begin(), ticks.end(), 0.0);
    seconds.all += all / ticks_per_second;
    seconds.others += (all - ticks[3] - ticks[4]) / ticks_per_second;
  }
  return seconds;
}

void OthersLoad::start() { at_start_ = so_far(); }

void OthersLoad::stop() {
  const Seconds now = so_far();
  total_.all += now.all - at_start_.all;
  total_.others += now.others - at_start_.others;
}

std::optional<double> OthersLoad::share() const {
  constexpr double kFewestSeconds = 0.5;
  if (total_.all < kFewestSeconds * static_cast<double>(cpus_.size())) return std::nullopt;
  return std::clamp(total_.others / total_.all, 0.0, 1.0);
}

}  // namespace mvd::bench
