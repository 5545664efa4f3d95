// What was measured, and its forms as text and JSON.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/columns.h"
#include "plan.h"

namespace mvd::bench {

// Of all workers together, but the times are of one call.
struct Speed {
  double gb_per_s = 0;
  double rows_per_s = 0;
  double median_seconds = 0;
  double p99_seconds = 0;
};

struct Figures {
  [[nodiscard]] double share() const { return mvd.gb_per_s / limit.gb_per_s; }

  Speed mvd;
  Speed limit;
};

struct Outcome {
  Case trial;
  Figures get;
  Figures add;
};

struct NamedVerb {
  const char* name;
  Figures Outcome::*figures;
};
inline constexpr std::array<NamedVerb, 2> kNamedVerbs = {
    {{"Get", &Outcome::get}, {"Add", &Outcome::add}}};

// In rows.
struct Audit {
  std::uint64_t updates = 0;
  std::uint64_t lost = 0;
};

struct Machine {
  std::string cpu;
  std::size_t cores;  // that we may use
  std::vector<core::Topology::Node> nodes;
};

// One workload, by rising number of workers.
using Curve = std::vector<Outcome>;

struct Results {
  std::string command;
  Machine machine;
  std::vector<Outcome> matrix = {};
  std::vector<Curve> curves = {};
  std::map<std::string, Audit> audits = {};  // by locking
  std::optional<double> others_share = {};   // of the CPUs' time
  std::vector<std::string> notes = {};
  std::vector<std::string> advice = {};
};

std::string machine_text(const Machine& machine);
std::string audit_text(const std::string& locking, const Audit& audit);

// Such as "1048576 x 64, batch 1024, uniform, ...". With `peers` it has only what sets `load` apart
// from some of them, or if `common`, only what does not.
std::string workload_text(const Workload& load, std::span<const Curve> peers = {},
                          bool common = false);
std::string matrix_caption(const Results& results);
std::string curves_caption(const Results& results);

// A heading, and a line for each verb of each outcome.
std::vector<core::TextLine> matrix_lines(const Results& results);
std::vector<core::TextLine> curve_lines(const Results& results);

std::string as_text(const Results& results);
std::string as_json(const Results& results);

}  // namespace mvd::bench
