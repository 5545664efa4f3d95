// What RabitInit's arguments, the environment and the launcher say together.
#pragma once

#include <mvd/mvd.hpp>

#include <optional>
#include <span>
#include <string>

namespace rabit::detail {

struct Settings {
  std::string role;                      // empty for a worker
  std::optional<mvd::JoinOptions> seat;  // none for a rank that is alone
  std::string ignored_tracker;
  mvd::Timeout timeout = mvd::kForever;
};

// Apart from the rest, since it also applies when those are refused. None if nothing says.
std::optional<bool> read_exit_on_error(std::span<char* const> arguments);

// Throws if they ask for what we cannot do.
Settings read_settings(std::span<char* const> arguments);

}  // namespace rabit::detail
