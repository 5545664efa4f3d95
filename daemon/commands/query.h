// What the commands that ask a running daemon have in common.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "cluster/cluster.h"
#include "cluster/listing.h"
#include "cluster/publish.h"
#include "commands/commands.h"

namespace mvd::daemon {

// What is printed keeps its fields in the order they were set.
using Report = nlohmann::ordered_json;

// The daemon that a command means: the one at the address if one is given, else the one that has
// the job, else the one of the job that runs the command, else the served one. Only a command that
// changes nothing then takes the user's only job.
enum class Purpose : bool { kLook, kChange };
core::Address choose_daemon(const QueryOptions& options, Purpose purpose);

// The same options, with that daemon as their socket.
template <class Options>
Options aimed(Options options, Purpose purpose) {
  options.socket = choose_daemon(options, purpose).path;
  return options;
}

// These take options that have been aimed.
core::Message ask_daemon(const QueryOptions& options, const core::control::Request& request);
// With a job, it has only what that job sees.
core::Json ask_for_report(const QueryOptions& options, bool with_activity = false);

// A client that is no worker, for the commands that read or write objects.
class CommandClient {
 public:
  // It sees the objects of `job`, if that is not empty.
  CommandClient(const QueryOptions& options, const std::string& job);
  CommandClient(const CommandClient&) = delete;
  CommandClient& operator=(const CommandClient&) = delete;

  [[nodiscard]] const core::Cluster& cluster() const { return cluster_; }
  [[nodiscard]] const core::DaemonLink& link() const { return link_; }

 private:
  core::Cluster cluster_;
  core::DaemonLink link_;
};

// The daemon's entry for the object that the options name. With no job given, that is the daemon's
// own, else that of the job that runs the command, else the only job's that has one.
core::Json find_object(const QueryOptions& options);

using core::object_report;

}  // namespace mvd::daemon
