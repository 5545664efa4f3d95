#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "commands/query.h"

namespace mvd::daemon {
namespace {

using Line = std::array<std::string, 9>;

std::string text_or_dash(const Report& value) {
  return value.is_null() ? "-" : value.get<std::string>();
}

Line line_for(const Report& table) {
  return {table.at("name").get<std::string>(),
          table.at("kind").get<std::string>(),
          table.at("type").get<std::string>(),
          table.at("rows").dump(),
          table.at("cols").dump(),
          table.at("locking").get<std::string>(),
          text_or_dash(table.at("optimizer")),
          core::rounded_size(table.at("bytes")),
          text_or_dash(table.at("job"))};
}

void print_aligned(const std::vector<Line>& lines) {
  std::array<std::size_t, std::tuple_size_v<Line> - 1> widths{};
  for (const Line& line : lines) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  for (const Line& line : lines) {
    for (std::size_t i = 0; i < widths.size(); ++i) fmt::print("{:<{}}  ", line[i], widths[i]);
    fmt::print("{}\n", line.back());
  }
}

}  // namespace

int list(const QueryOptions& options) {
  const core::Message reply = ask_daemon(options, {{"op", "report"}});
  Report tables = Report::array();
  for (const core::Json& entry : reply.body.at("tables")) tables.push_back(table_report(entry));
  if (options.json) {
    fmt::print("{}\n", tables.dump(2));
    return 0;
  }
  std::vector<Line> lines = {
      {"NAME", "KIND", "TYPE", "ROWS", "COLS", "LOCKING", "OPTIMIZER", "MEMORY", "JOB"}};
  for (const Report& table : tables) lines.push_back(line_for(table));
  print_aligned(lines);
  return 0;
}

}  // namespace mvd::daemon
