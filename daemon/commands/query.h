// What the commands that ask a running daemon have in common.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "commands/commands.h"
#include "wire/request.h"

namespace mvd::daemon {

// What is printed keeps its fields in the order they were set.
using Report = nlohmann::ordered_json;

core::Message ask_daemon(const QueryOptions& options, core::Json request);

// The daemon's entry for the table that the options name. With no job given, that is the daemon's
// own table, else the only job's that has one.
core::Json find_table(const QueryOptions& options);

// An entry as users see it.
Report table_report(const core::Json& entry);

}  // namespace mvd::daemon
