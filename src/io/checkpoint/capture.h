#pragma once

#include <optional>
#include <span>
#include <vector>

#include "io/checkpoint/captured.h"

namespace mvd::core {

// Brings a save's objects up to one instant.
class Capture {
 public:
  // The daemons note the survey under the id `save`.
  Capture(const DaemonLink& link, const CheckpointOptions& options, std::span<Captured> objects,
          std::optional<std::string> save)
      : link_(link), options_(options), objects_(objects), save_(std::move(save)) {}

  // Learns what the objects are, and how much has changed.
  void survey();
  void write(FrameWriter& file);
  // To be called as the file grows.
  void hold_writers_if_behind() const;

 private:
  using Aim = control::Changes::Aim;

  [[nodiscard]] control::Changes request_for(std::size_t daemon, Aim aim,
                                             std::span<const Captured> objects) const;
  enum class Taken : std::uint8_t { kAll, kNotAll, kMisfit };
  Taken take(std::size_t daemon, const control::Changes& request, Changes& changes,
             std::span<Captured> objects);
  // These are false if the daemons' tables do not go together, so that all must be asked again.
  bool ask(std::size_t daemon, Aim aim, std::span<Captured> objects);
  bool ask_all(Aim aim, std::span<Captured> objects);
  bool take_instant();
  void check_patience(const Changes& changes, Wait& wait) const;
  [[nodiscard]] bool agree(bool vote) const {
    return options_.common != nullptr ? options_.common->agree(vote ? 1 : 0) : vote;
  }
  [[noreturn]] void report_misfit() const;

  const DaemonLink& link_;
  const CheckpointOptions& options_;
  const std::span<Captured> objects_;
  const std::optional<std::string> save_;
  Buffer<std::byte> received_;
  FrameWriter* file_ = nullptr;
  std::uint32_t lease_ = control::Changes::kUsualLease;
  std::optional<std::size_t> outrun_by_;  // the daemon whose writers are faster than the disk
  bool is_current_ = true;
  std::string misfit_;  // the latest object that was not the same on all daemons
};

}  // namespace mvd::core
