#include "recovery/journal.h"

#include <fcntl.h>

#include <cerrno>
#include <fstream>

#include "base/error.h"
#include "recovery/remains.h"

namespace mvd::daemon {
namespace {

// So that objects can still be removed when /dev/shm is full.
constexpr off_t kJournalSpareBytes = 32 << 10;
// Below this, a new file would save nothing worth its making.
constexpr std::uint64_t kShortJournalBytes = 128 << 10;

void apply_change(const core::Json& change, core::Json& records) {
  for (const auto& [key, record] : change.items()) {
    if (record.is_null()) {
      records.erase(key);
    } else {
      records[key] = record;
    }
  }
}

// Returns where the line ends. What a failure leaves has no line feed, and so does not count.
std::uint64_t write_line(const core::Segment& file, std::uint64_t offset,
                         const core::Json& change) {
  const std::string line = change.dump(-1, ' ', false, core::Json::error_handler_t::replace) + '\n';
  const auto start = static_cast<off_t>(offset);
  const ssize_t written = pwrite(file.fd(), line.data(), line.size(), start);
  if (written != std::ssize(line))
    core::fail_system(written < 0 ? errno : ENOSPC, "write the daemon's journal");
  fallocate(file.fd(), FALLOC_FL_KEEP_SIZE, start + written, kJournalSpareBytes);
  return offset + line.size();
}

std::string journal_id(std::uint64_t number) {
  return fmt::format("{}{}", Journal::kIdStart, number);
}

}  // namespace

std::optional<Journal::Contents> Journal::read(int file, std::uint64_t number) {
  Contents contents{number};
  std::ifstream text(fmt::format("/proc/self/fd/{}", file));
  for (std::string line; std::getline(text, line) && !text.eof();
       contents.bytes += line.size() + 1) {
    const core::Json change = core::Json::parse(line, nullptr, false);
    if (!change.is_object())
      core::fail(MVD_BAD_FILE, "their journal is damaged at byte {}", contents.bytes);
    apply_change(change, contents.records);
  }
  if (contents.bytes == 0) return std::nullopt;
  return contents;
}

Journal::Journal(Segments& segments, Remains* remains) : segments_(segments) {
  if (remains == nullptr) {
    start_anew();
    return;
  }
  contents_ = remains->journal();
  const std::string id = journal_id(contents_.number);
  file_ = segments_.adopt(id, remains->take(id));
  remains->remove(journal_id(contents_.number + 1));  // one that was begun and not finished
}

void Journal::start_anew() {
  SegmentPtr next = segments_.create(journal_id(contents_.number + 1), 0);
  try {
    contents_.bytes = first_line_bytes_ = write_line(*next, 0, contents_.records);
  } catch (const core::Error&) {
    segments_.drop(*next);
    throw;
  }
  ++contents_.number;
  if (const SegmentPtr old = std::exchange(file_, std::move(next))) segments_.drop(*old);
}

void Journal::append(const core::Json& change) {
  core::Json line = unwritten_;
  line.update(change);
  contents_.bytes = write_line(*file_, contents_.bytes, line);
  unwritten_.clear();
  apply_change(change, contents_.records);
  if (contents_.bytes < kShortJournalBytes + 4 * first_line_bytes_) return;
  try {
    start_anew();
  } catch (const core::Error&) {
    first_line_bytes_ = contents_.bytes;  // this one will do for a good while
  }
}

void Journal::commit(const core::Json& change) {
  const std::lock_guard lock(mutex_);
  append(change);
}

void Journal::note(const core::Json& change) {
  if (change.empty()) return;
  const std::lock_guard lock(mutex_);
  try {
    append(change);
  } catch (const core::Error&) {
    unwritten_.update(change);
    apply_change(change, contents_.records);
  }
}

bool Journal::has(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  return contents_.records.contains(key);
}

core::Json Journal::find(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  return contents_.records.value(key, core::Json());
}

core::Json Journal::starting_with(std::string_view start) const {
  core::Json found = core::Json::object();
  const std::lock_guard lock(mutex_);
  const auto& records = contents_.records.get_ref<const core::Json::object_t&>();
  for (auto record = records.lower_bound(std::string(start));
       record != records.end() && record->first.starts_with(start); ++record)
    found[record->first.substr(start.size())] = record->second;
  return found;
}

}  // namespace mvd::daemon
