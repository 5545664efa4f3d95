// Files that are read or written from start to end, gzipped or not.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "shm/mapping.h"

struct gzFile_s;

namespace mvd::core {

// Gets how much is done, from 0 to 1, and may throw.
using Progress = std::function<void(double)>;
inline constexpr double kMostDone = 0.99;  // 1 is for when the result is whole

// Makes the folder and those above it, so that they outlast a power cut.
void make_folders(const std::filesystem::path& folder);

class Input {
 public:
  static constexpr int kEnd = -1;

  // Only the thread that makes it calls `progress`.
  Input(std::string path, Progress progress);

  // Fewer bytes only at the end.
  std::size_t read_some(void* to, std::size_t bytes);
  // `what` names the bytes, if the file ends inside them.
  void read(void* to, std::uint64_t bytes, std::string_view what);
  void skip(std::uint64_t bytes, std::string_view what);
  template <class T>
  T read(std::string_view what) {
    T value{};
    read(&value, sizeof value, what);
    return value;
  }
  int get();
  void unget(int byte);
  int peek();
  void expect_end(std::string_view after);

  // No more than this can still be read. Of a pipe nothing is known.
  [[nodiscard]] std::uint64_t most_left() const;
  [[nodiscard]] std::uint64_t position() const;
  [[nodiscard]] bool is_gzipped() const;

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    fail(MVD_BAD_FILE, "{}: {}", path_, fmt::format(format, std::forward<Args>(args)...));
  }
  // Returns action(). If that fails, for want of memory say, the error names the file, and any
  // line.
  template <class Action>
  auto blaming(const Action& action, std::uint64_t line = 0) const {
    try {
      return action();
    } catch (const Error& error) {
      fail(error.status(), "{}{}: {}", path_, line > 0 ? fmt::format(", line {}", line) : "",
           error.what());
    }
  }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void check_stream() const;

  const std::string path_;
  const Progress progress_;
  const std::thread::id reporter_ = std::this_thread::get_id();
  std::optional<std::uint64_t> size_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

// Written beside its place, and moved there by commit(); so an earlier file outlives any failure.
class Output {
 public:
  explicit Output(std::string path);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  void write(const void* from, std::uint64_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  template <class T>
  void write_value(T value) {
    write(&value, sizeof value);
  }

  // For whole pages, in memory and in the file. They go past the page cache if the file system
  // allows, which is twice as fast and takes no memory.
  void write_pages(std::span<const std::byte> pages);

  // Unless it is a pipe or a device, nobody sees it before commit().
  [[nodiscard]] bool is_unseen() const { return !temporary_.path.empty(); }
  // Memory on the disk that it is written to, or for a pipe, in the temporary folder.
  [[nodiscard]] Mapping spool(std::uint64_t bytes) const;

  // Puts the bytes on the disk; commit() does so if this has not.
  void finish();
  void commit();

 private:
  struct Temporary {
    ~Temporary();
    std::string path;
  };
  [[noreturn]] void report_failure() const;

  const std::string path_;
  std::string target_;
  Temporary temporary_;       // none for a pipe or a device
  bool is_nameless_ = false;  // until commit()
  std::uint64_t unsent_ = 0;  // bytes that the disk has not been told to start on
  Descriptor descriptor_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
};

}  // namespace mvd::core
