// A file as it is shipped: plain, compressed, or an archive of several. Nothing is unpacked before
// it is read.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/input.h"

namespace mvd::core {

class Package {
 public:
  // The memory that what is read may take. It is asked for only when much has been unpacked.
  using Budget = std::function<std::uint64_t()>;

  // Of an archive it opens that member; else its only file of data, or its first if all are arrays.
  Package(std::string path, const std::string& member, Progress progress, Budget budget);
  Package(const Package&) = delete;
  Package& operator=(const Package&) = delete;
  ~Package();

  [[nodiscard]] Input& input() const;
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Budget& budget() const { return budget_; }
  // Empty unless it is an archive.
  [[nodiscard]] const std::string& member() const { return member_; }
  // The members of NumPy's .npz, or none.
  [[nodiscard]] const std::vector<std::string>& arrays() const { return arrays_; }

  // Another member, by its whole name. The earlier input() ends.
  void open(const std::string& member);
  // Reads what is left, for its checksums.
  void finish();

 private:
  struct Layers;
  void start();
  bool advance();
  void choose(const std::string& wanted);
  ByteSource limited(ByteSource source);
  [[nodiscard]] std::string only_member(const std::string& name) const;
  [[noreturn]] void ask_for_member(const std::string& problem) const;

  const std::string path_;
  const Progress progress_;
  const Budget budget_;
  std::unique_ptr<Layers> layers_;
  std::string member_;
  std::vector<std::string> passed_;  // the files of data, up to that member
  std::vector<std::string> arrays_;
  // No other member may be called so. A pipe could not be looked through first.
  std::optional<std::string> must_be_alone_;
  bool is_searching_ = true;
  double done_ = 0;
};

}  // namespace mvd::core
