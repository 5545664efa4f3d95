#include "flags.h"

#include <multiverso/util/configure.h>
#include <strings.h>

#include <charconv>
#include <string_view>

#include "errors.h"

namespace multiverso::detail {
namespace {

bool is_true(const std::string& value) { return strcasecmp(value.c_str(), "true") == 0; }

unsigned thread_count(std::string_view value) {
  unsigned count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error != std::errc() || end != value.end())
    refuse("-omp_threads={} is not a number of threads", value);
  return count;
}

void set_role(std::string_view role) {
  if (role != "default" && role != "worker" && role != "server" && role != "none") {
    refuse("-ps_role={} is none of default, worker, server and none", role);
  }
  flags().is_worker = role == "default" || role == "worker";
  flags().is_server = role == "default" || role == "server";
}

// False if there is no such flag.
bool set_flag(std::string_view name, const std::string& value) {
  if (name == "sync") {
    flags().sync = is_true(value);
  } else if (name == "ma") {
    flags().ma = is_true(value);
  } else if (name == "logtostderr") {
    flags().logtostderr = is_true(value);
  } else if (name == "check_finite") {
    flags().check_finite = is_true(value);
  } else if (name == "ps_role") {
    set_role(value);
  } else if (name == "omp_threads") {
    flags().omp_threads = thread_count(value);
  } else if (name == "updater_type") {
    flags().updater_type = value;
  } else if (name == "machine_file") {
    if (!value.empty())
      refuse("-machine_file cannot be honoured; start the ranks with mpirun or mvd run");
  } else {
    return name == "allocator_type" || name == "allocator_alignment" ||
           name == "backup_worker_ratio" || name == "port";
  }
  return true;
}

}  // namespace

// Never destroyed, since a program may log while it exits.
Flags& flags() {
  static Flags& all = *new Flags;
  return all;
}

void take_flags(int& argc, char** argv) {
  int kept = 0;
  for (int i = 0; i < argc; ++i) {
    const std::string_view argument = argv[i] != nullptr ? argv[i] : "";
    const std::size_t equals = argument.find('=');
    const bool taken =
        argument.starts_with('-') && equals != std::string_view::npos &&
        set_flag(argument.substr(1, equals - 1), std::string(argument.substr(equals + 1)));
    if (!taken) argv[kept++] = argv[i];
  }
  if (kept < argc) argv[kept] = nullptr;  // the bindings' argv has no place after its last
  argc = kept;
}

void SetFlag(const std::string& name, const std::string& value) {
  or_exit("MV_SetFlag", [&] {
    if (!set_flag(name, value)) refuse("there is no flag '{}'", name);
  });
}

}  // namespace multiverso::detail
