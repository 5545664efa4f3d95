#include "io/checkpoint/piece.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace mvd::core {
namespace {

constexpr std::string_view kPiecePrefix = "piece-";

long sealed_nanoseconds(std::uint64_t id) { return static_cast<long>(id % 999'999 + 1) * 1000; }

}  // namespace

Piece::Piece(const std::filesystem::path& path) : path_(path) {
  file_ = std::make_shared<Descriptor>(
      checked(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "open " + path.string()));
  struct stat facts {};
  checked(fstat(file_->get(), &facts), "inspect " + path.string());
  posix_fadvise(file_->get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  bytes_ = facts.st_size;
  Input input = read(0, std::min(bytes_, sizeof header_));
  input.read(&header_, offsetof(PieceHeader, id), "its header");
  if (header_.magic != PieceHeader().magic)
    input.reject("it is no checkpoint of mvd's, or its header is damaged");
  if (version() == 0 || version() > UINT16_MAX)
    input.reject("the checkpoint is damaged, from byte 0 on: its version is impossible");
  if (version() > kCheckpointVersion) {
    fail(MVD_MISMATCH,
         "{}: it has format version {}, and mvd {} reads up to version {}; use a newer mvd",
         path.string(), version(), MVD_VERSION, kCheckpointVersion);
  }
  if (version() == 1) return;
  header_.id = input.read<std::uint64_t>("its header");
  // Some file systems keep whole seconds.
  is_sealed_ = facts.st_mtim.tv_nsec == sealed_nanoseconds(id()) || facts.st_mtim.tv_nsec == 0;
}

std::string Piece::name_for(std::uint64_t id) {
  return fmt::format("{}{:016x}.mvd", kPiecePrefix, id);
}

bool Piece::is_name(const std::string& name) {
  return name.starts_with(kPiecePrefix) &&
         name == name_for(std::strtoull(&name[kPiecePrefix.size()], nullptr, 16));
}

timespec Piece::seal_for(std::uint64_t id) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const long nanoseconds = sealed_nanoseconds(id);
  return {now.tv_sec - (nanoseconds > now.tv_nsec ? 1 : 0), nanoseconds};
}

std::uint64_t Piece::first_frame() const {
  return version() == 1 ? offsetof(PieceHeader, id) : sizeof(PieceHeader);
}

Input Piece::read(std::uint64_t begin, std::uint64_t end) const {
  const auto next = std::make_shared<std::uint64_t>(0);
  const auto read_some = [file = file_, path = path_, next, end](char* to, std::size_t most) {
    ssize_t got = 0;
    do {
      got = pread(file->get(), to, std::min(most, end - *next), static_cast<off_t>(*next));
    } while (got < 0 && errno == EINTR);
    if (got < 0) fail_system(errno, "read " + path.string());
    *next += got;
    return static_cast<std::size_t>(got);
  };
  Input input(path_, {read_some, [next](std::uint64_t bytes) { *next += bytes; }, end});
  if (begin > end || end > bytes_)
    input.reject("the file is truncated: it has {} bytes, and needs {}", bytes_, end);
  input.skip(begin, "a layer");
  return input;
}

}  // namespace mvd::core
