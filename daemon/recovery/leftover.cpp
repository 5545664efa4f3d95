#include "recovery/leftover.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/processes.h"
#include "base/text.h"
#include "transport/discovery.h"

namespace mvd::daemon {

namespace fs = std::filesystem;

std::vector<Leftover> Leftover::find(std::string_view prefix, Search search) {
  std::map<std::string, Leftover> by_stem;
  const auto add = [&](const std::string& name, const fs::path& place) {
    std::size_t end = 0;
    for (int dots = 0; dots < 3; ++dots) {  // mvd.SOCKET.WORD.
      if ((end = name.find('.', end)) == std::string::npos) return;
      ++end;
    }
    const std::string stem = name.substr(0, end);
    by_stem.try_emplace(stem, Leftover(stem))
        .first->second.places_[name.substr(end)]
        .push_back(place);
  };
  for (const fs::path& file : core::shared_files(prefix)) add(file.filename(), file);
  for (const pid_t pid :
       search == Search::kEverywhere ? core::own_users_processes() : std::vector<pid_t>()) {
    for (const auto& [link, target] : core::files_of(pid)) {
      if (const std::string name = core::segment_name(target); name.starts_with(prefix))
        add(name, link);
    }
  }
  std::vector<Leftover> found;
  found.reserve(by_stem.size());
  for (auto& [stem, leftover] : by_stem) found.push_back(std::move(leftover));
  return found;
}

core::Descriptor Leftover::open(const std::string& id) const {
  const auto found = places_.find(id);
  if (found == places_.end()) return {};
  for (const fs::path& place : found->second) {
    // Its process may have given the number to another file since, which must not be opened.
    const core::Descriptor path(::open(place.c_str(), O_PATH | O_CLOEXEC));
    if (!path && (errno == EMFILE || errno == ENFILE)) core::fail_system(errno, "open a segment");
    const std::string link = fmt::format("/proc/self/fd/{}", path.get());
    std::error_code gone;
    if (core::segment_name(fs::read_symlink(link, gone).string()) != stem_ + id) continue;
    return core::Descriptor(
        core::checked(::open(link.c_str(), O_RDWR | O_CLOEXEC), "open " + place.string()));
  }
  return {};
}

core::ControlPage* Leftover::control_page() {
  try {
    if (!control_) {
      const core::Descriptor file = open(core::kControlId);
      if (!file) return nullptr;
      core::Mapping mapping(file.get(), sizeof(core::ControlPage), true);
      mapping.at<core::SegmentHeader>(0)->check(core::SegmentKind::kControl);
      control_ = std::move(mapping);
    }
    return control_->at<core::ControlPage>(0);
  } catch (const core::Error& error) {
    if (error.status() != MVD_MISMATCH) throw;
    return nullptr;
  }
}

std::optional<Journal::Contents> Leftover::read_journal() const {
  std::map<std::uint64_t, std::string, std::greater<>> newest_first;
  for (const auto& [id, places] : places_) {
    if (!id.starts_with(Journal::kIdStart)) continue;
    std::uint64_t number = 0;
    std::from_chars(id.data() + Journal::kIdStart.size(), id.data() + id.size(), number);
    newest_first[number] = id;
  }
  for (const auto& [number, id] : newest_first) {
    if (auto contents = Journal::read(open(id).get(), number)) return contents;
  }
  return std::nullopt;
}

std::vector<std::string> Leftover::ids() const {
  std::vector<std::string> all;
  all.reserve(places_.size());
  for (const auto& [id, places] : places_) all.push_back(id);
  return all;
}

bool Leftover::try_lock() {
  if (!lock_) lock_ = open(core::kControlId);
  return !lock_ || flock(lock_.get(), LOCK_EX | LOCK_NB) == 0;
}

void Leftover::remove(const std::string& id) {
  unlink((fs::path(core::kShmFolder) / (stem_ + id)).c_str());
  forget(id);
}

void Leftover::free() {
  if (core::ControlPage* const page = control_page()) page->instance = core::ControlPage::kEnded;
  for (const std::string& id : ids()) {
    if (id != core::kControlId) remove(id);
  }
  remove(core::kControlId);
}

std::string Leftover::describe() const {
  std::uint64_t bytes = 0;
  for (const auto& [id, places] : places_) {
    // Not its size, since a table that grows has holes.
    if (struct stat file{}; stat(places.front().c_str(), &file) == 0)
      bytes += file.st_blocks * S_BLKSIZE;
  }
  return fmt::format("{} segment(s) of {} named {}/{}*", places_.size(), core::rounded_size(bytes),
                     core::kShmFolder, stem_);
}

}  // namespace mvd::daemon
