#include "transport/discovery.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>

#include "base/error.h"
#include "base/processes.h"
#include "base/resources.h"
#include "base/text.h"
#include "shm/file_lock.h"
#include "shm/segment.h"

namespace mvd::core {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobSocketStart = "job-";
constexpr std::size_t kHashDigits = 16;

std::string hash_of(const std::string& text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

bool is_ours(const fs::path& file) {
  struct stat facts {};
  return lstat(file.c_str(), &facts) == 0 && facts.st_uid == geteuid();
}

std::vector<fs::path> control_files(const std::string& socket) {
  std::vector<fs::path> files = shared_files(segment_prefix(socket));
  std::erase_if(files, [](const fs::path& file) { return !file.string().ends_with(kControlId); });
  return files;
}

// Beside the socket; and, for the one that workers find by themselves, where neither a cleaner nor
// a reboot reaches. Homes are shared among machines, hence the host's name.
std::vector<fs::path> markers_of(const std::string& socket) {
  std::vector<fs::path> markers = {marker_beside(socket)};
  fs::path state = environment("XDG_STATE_HOME");
  if (const fs::path home = environment("HOME"); !state.is_absolute() && home.is_absolute())
    state = home / ".local/state";
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  if (state.is_absolute() && is_default_socket(socket))
    markers.push_back(state / "mvd" / (hash_of(host.data() + socket) + ".expected"));
  return markers;
}

struct Marker {
  std::string boot;
  std::string state_folder;
};

// A marker has the boot's id on a line, and then the state folder. With none of those, it does not
// outlast a reboot.
std::optional<Marker> read_marker(const std::string& socket) {
  for (const fs::path& path : markers_of(socket)) {
    if (!is_ours(path)) continue;
    std::ifstream text(path);
    Marker marker;
    std::getline(std::getline(text, marker.boot), marker.state_folder, '\0');
    if (!marker.state_folder.empty() || marker.boot == boot_id()) return marker;
  }
  return std::nullopt;
}

// Also while its daemon is being started again.
bool is_running(const std::string& socket) {
  return try_connect(socket) ||
         std::ranges::any_of(control_files(socket), [](const fs::path& file) {
           const Descriptor control(open(file.c_str(), O_RDONLY | O_CLOEXEC));
           return control && any_byte_may_be_locked(control.get());
         });
}

}  // namespace

std::string segment_prefix(const std::string& socket) {
  std::error_code unreadable;
  const fs::path path = fs::weakly_canonical(socket, unreadable);
  return "mvd." + hash_of(unreadable ? socket : path.string()) + ".";
}

std::string segment_name(std::string_view link_target) {
  constexpr std::string_view kUnlinked = " (deleted)";
  if (link_target.ends_with(kUnlinked)) link_target.remove_suffix(kUnlinked.size());
  for (const std::string& start : {std::string(kShmFolder) + "/", std::string("/memfd:")}) {
    if (link_target.starts_with(start + "mvd."))
      return std::string(link_target.substr(start.size()));
  }
  return "";
}

std::vector<fs::path> shared_files(std::string_view prefix) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& file : fs::directory_iterator(kShmFolder, absent)) {
    if (file.filename().string().starts_with(prefix) && is_ours(file)) files.push_back(file);
  }
  return files;
}

std::string job_socket(const std::string& job) {
  return fs::absolute(private_folder()) / (std::string(kJobSocketStart) + hash_of(job));
}

bool is_job_socket(const fs::path& path) {
  const std::string name = path.filename();
  return name.size() == kJobSocketStart.size() + kHashDigits && name.starts_with(kJobSocketStart) &&
         name.find_first_not_of("0123456789abcdef", kJobSocketStart.size()) == std::string::npos;
}

std::vector<std::string> job_sockets() {
  std::vector<std::string> sockets;
  for (const fs::path& file : fs::directory_iterator(fs::absolute(private_folder()))) {
    if (is_job_socket(file)) sockets.push_back(file);
  }
  return sockets;
}

// By the control segment that a client keeps open, so that it takes no variable, which a library
// cannot set safely and a child may not be given.
std::optional<std::string> inherited_socket(pid_t launcher) {
  std::map<std::string, std::string> by_prefix;
  for (const std::string& socket : job_sockets()) by_prefix[segment_prefix(socket)] = socket;
  if (by_prefix.empty()) return std::nullopt;
  std::vector<Process> family = ancestors();
  family.insert(family.begin(), {{getpid()}, 0, ""});
  for (const Process& process : family) {
    if (process.id.pid == launcher) break;
    for (const OpenFile& file : files_of(process.id.pid)) {
      const std::string name = segment_name(file.target);
      const auto found = by_prefix.find(name.substr(0, by_prefix.begin()->first.size()));
      if (found != by_prefix.end() && name.ends_with(kControlId)) return found->second;
    }
  }
  return std::nullopt;
}

std::string socket_flag(const std::string& socket) {
  return is_default_socket(socket) ? "" : " --socket " + socket;
}

std::string marker_beside(const std::string& socket) { return socket + ".expected"; }

void expect_daemon(const std::string& socket, const std::string& state_folder) {
  for (const fs::path& marker : markers_of(socket)) {
    std::error_code read_only;  // the other traces must then do
    fs::create_directories(marker.parent_path(), read_only);
    const std::string draft = marker.string() + "." + random_token();
    const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    const std::string text = boot_id() + "\n" + state_folder;
    if (write(file.get(), text.data(), text.size()) != std::ssize(text) ||
        rename(draft.c_str(), marker.c_str()) != 0)
      unlink(draft.c_str());
  }
}

void forget_daemon(const std::string& socket) {
  for (const fs::path& marker : markers_of(socket)) unlink(marker.c_str());
}

std::string expected_state_folder(const std::string& socket) {
  return read_marker(socket).value_or(Marker()).state_folder;
}

std::optional<std::string> find_expectation(const std::string& socket) {
  const std::optional<Marker> marker = read_marker(socket);
  const bool has_memory = !control_files(socket).empty();
  if (!marker && !has_memory) return std::nullopt;
  const std::string folder = marker ? marker->state_folder : "";
  return fmt::format(
      "one is expected there, since {0}; start it again with mvd serve{1}{2}, or forget it with "
      "mvd stop --forget{1}{3}",
      folder.empty() ? "the last one did not end with all its tables saved"
                     : "it has a state folder",
      socket_flag(socket), folder.empty() ? "" : " --state-dir " + shown_text(folder, PATH_MAX),
      has_memory ? ", and add --discard to drop the tables that it has left" : "");
}

Address locate_daemon(const std::string& job, const std::optional<std::string>& inherited) {
  Address address{.path = job_socket(job), .given = false, .is_awaited = true, .owner = job};
  if (is_running(address.path)) return address;
  const std::string served = default_socket();
  std::optional<std::string> other = inherited;
  if (!other && (find_expectation(served) || try_connect(served))) other = served;
  if (other) return {.path = *other, .given = false, .is_awaited = true};
  return address;
}

}  // namespace mvd::core
