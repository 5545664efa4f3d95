// Files that are written from start to end, gzipped or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "io/input.h"
#include "shm/mapping.h"

struct gzFile_s;

namespace mvd::core {

// Makes the folder and those above it, so that they outlast a power cut.
void make_folders(const std::filesystem::path& folder);

// So that the file's name outlasts a power cut.
void sync_folder_of(const std::filesystem::path& file);

// It goes when it is closed.
Descriptor create_nameless_file(const std::filesystem::path& folder);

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
  // Of its last change, if the file system lets us.
  void set_time(const timespec& time) const;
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
