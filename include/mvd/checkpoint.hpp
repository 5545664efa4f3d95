// Checkpoints on disk.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/group.hpp>
#include <mvd/session.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace mvd {

/// What is left empty has the default of mvd_checkpoint_options.
struct CheckpointOptions {
  std::vector<std::string> names = {};
  /// All of its ranks make the call, and the checkpoint is exact.
  std::optional<Group> group = {};
  /// Gets how much is done, from 0 to 1. What it throws ends the call, and comes out of it.
  std::function<void(double)> progress = {};
  /// For each of `names`, its name in the folder.
  std::vector<std::string> saved_names = {};
};

namespace detail {

inline void with_checkpoint(const auto& call, const Session& session, const std::string& folder,
                            const CheckpointOptions& options) {
  std::vector<const char*> names;
  names.reserve(options.names.size());
  for (const std::string& name : options.names) names.push_back(whole(name));
  std::vector<const char*> saved_names;
  saved_names.reserve(names.size());
  for (const std::string& name : options.saved_names) saved_names.push_back(whole(name));
  if (!saved_names.empty() && saved_names.size() != names.size())
    throw Error(MVD_INVALID, "there must be one saved name for each name");
  const auto report = [&](double done) {
    if (options.progress) options.progress(done);
  };
  with_callback(report, [&](int (*progress)(void*, double), void* context) {
    const mvd_checkpoint_options c = {sizeof c,
                                      names.data(),
                                      names.size(),
                                      options.group ? options.group->handle() : nullptr,
                                      progress,
                                      context,
                                      saved_names.empty() ? nullptr : saved_names.data()};
    return call(session.handle(), whole(folder), &c);
  });
}

}  // namespace detail

inline void checkpoint(const Session& session, const std::string& folder,
                       const CheckpointOptions& options = {}) {
  detail::with_checkpoint(mvd_checkpoint, session, folder, options);
}

/// Tables that it replaces must be opened again.
inline void restore(const Session& session, const std::string& folder,
                    const CheckpointOptions& options = {}) {
  detail::with_checkpoint(mvd_restore, session, folder, options);
}

}  // namespace mvd
