#include "service/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <spdlog/spdlog.h>

#include <array>
#include <limits>
#include <set>

#include "base/error.h"

namespace mvd::daemon {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricFamily;
using prometheus::MetricType;

struct Figure {
  const char* field;  // in the daemon's report
  const char* name;
  const char* help;
  double scale = 1;
  MetricType type = MetricType::Counter;
};

constexpr std::array<Figure, 3> kMemoryFigures = {{
    {"memory_used", "mvd_memory_used_bytes", "Memory that objects take."},
    {"memory_retired", "mvd_memory_retired_bytes", "Of that, removed but still mapped."},
    {"memory_budget", "mvd_memory_budget_bytes", "The daemon's --memory."},
}};

constexpr std::array<Figure, 12> kTableFigures = {{
    {"reads", "mvd_table_reads_total", "Calls that read rows."},
    {"rows_read", "mvd_table_rows_read_total", "Rows that they read."},
    {"writes", "mvd_table_writes_total", "Calls that wrote rows."},
    {"rows_written", "mvd_table_rows_written_total", "Rows that they wrote."},
    {"lock_waits", "mvd_table_lock_waits_total", "Times that a row was found locked."},
    {"lock_wait_nanoseconds", "mvd_table_lock_wait_seconds_total",
     "Time spent in the longer of those waits.", 1e-9},
    {"repairs", "mvd_table_repairs_total", "Locks taken from workers that died."},
    {"keys", "mvd_table_keys", "Keys that a keyed table holds.", 1, MetricType::Gauge},
    {"waiting_keys", "mvd_table_waiting_keys", "Keys that it has yet to admit.", 1,
     MetricType::Gauge},
    {"insertions", "mvd_table_insertions_total", "Keys that it has taken."},
    {"evictions", "mvd_table_evictions_total", "Keys that it has evicted."},
    {"refusals", "mvd_table_refusals_total", "Calls that it has refused for want of room."},
}};

void add_sample(MetricFamily& family, Labels labels, double value) {
  prometheus::ClientMetric& sample = family.metric.emplace_back();
  sample.label = std::move(labels);
  sample.counter.value = sample.gauge.value = value;
}

// Prometheus keeps the label "job" for itself.
Labels labels_of(const core::Json& object) {
  return {{"name", object.at("name")}, {"job_id", object.at("job")}};
}

class Figures : public prometheus::Collectable {
 public:
  explicit Figures(Service& service) : service_(service) {}

  // An exception would pass through the web server's C.
  [[nodiscard]] std::vector<MetricFamily> Collect() const override {
    try {
      return families_of(service_.answer(control::Report{.activity = true}, nullptr).body);
    } catch (const std::exception& error) {
      spdlog::error("cannot collect metrics: {}", error.what());
      return {};
    }
  }

 private:
  static std::vector<MetricFamily> families_of(const core::Json& report) {
    std::vector<MetricFamily> families;
    const auto add = [&](const char* name, const char* help, MetricType type) -> MetricFamily& {
      return families.emplace_back(MetricFamily{name, help, type, {}});
    };
    add_sample(add("mvd_workers", "Connected worker processes.", MetricType::Gauge), {},
               static_cast<double>(report.at("workers").size()));
    for (const Figure& figure : kMemoryFigures) {
      if (const core::Json& value = report.at(figure.field); !value.is_null())
        add_sample(add(figure.name, figure.help, MetricType::Gauge), {}, value);
    }
    if (const core::Json& age = report.at("save_age"); !age.is_null()) {
      add_sample(add("mvd_save_age_seconds", "Since the state folder's newest checkpoint.",
                     MetricType::Gauge),
                 {}, age);
    }
    if (!report.at("state_folder").is_null()) {
      add_sample(add("mvd_save_failed", "Whether the latest save has failed.", MetricType::Gauge),
                 {}, report.at("save_failure").is_null() ? 0 : 1);
    }
    if (const core::Json& lag = report.at("lag"); !report.at("follows").is_null()) {
      add_sample(add("mvd_follower_lag_seconds", "How far it is behind its source, at most.",
                     MetricType::Gauge),
                 {}, lag.is_null() ? std::numeric_limits<double>::infinity() : lag.get<double>());
      add_sample(
          add("mvd_follower_failed", "Whether its latest try has failed.", MetricType::Gauge), {},
          report.at("follow_failure").is_null() ? 0 : 1);
    }
    MetricFamily& sizes = add("mvd_object_bytes", "An object's memory.", MetricType::Gauge);
    for (const core::Json& object : report.at("objects"))
      add_sample(sizes, labels_of(object), object.at("bytes"));
    for (const Figure& figure : kTableFigures) {
      MetricFamily& family = add(figure.name, figure.help, figure.type);
      for (const core::Json& object : report.at("objects")) {
        if (!object.contains("activity") || !object.at("activity").contains(figure.field)) continue;
        add_sample(family, labels_of(object),
                   figure.scale * object.at("activity").at(figure.field).get<double>());
      }
    }
    std::set<Labels> awaited;  // a job may have several groups
    for (const core::Json& wait : report.at("waits")) {
      for (const core::Json& late : wait.at("for"))
        awaited.insert(Labels{
            {"job_id", wait.at("job")}, {"in", wait.at("in")}, {"rank", late.at("rank").dump()}});
    }
    MetricFamily& ranks =
        add("mvd_rank_awaited", "A rank that others wait for.", MetricType::Gauge);
    for (const Labels& labels : awaited) add_sample(ranks, labels, 1);
    return families;
  }

  Service& service_;
};

}  // namespace

Metrics::Metrics(Service& service, const core::HostPort& where)
    : figures_(std::make_shared<Figures>(service)) {
  if (where.host.find(',') != std::string::npos)  // the web server would take it for a list
    core::fail(MVD_INVALID, "--metrics takes one HOST:PORT");
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", where.text(), "num_threads", "4", "request_timeout_ms", "5000"});
  } catch (const std::exception&) {  // whose text says nothing of the cause
    core::fail(MVD_CONFLICT,
               "cannot serve metrics at {}: the port is in use or reserved, or the host is not "
               "this machine",
               where.text());
  }
  exposer_->RegisterCollectable(figures_);
  core::HostPort bound = where;
  bound.port = static_cast<std::uint16_t>(exposer_->GetListeningPorts().at(0));
  spdlog::info("metrics at http://{}/metrics", bound.text());
}

Metrics::~Metrics() = default;

}  // namespace mvd::daemon
