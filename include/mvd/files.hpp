// Tables and sparse matrices, from and to files. docs/files.md describes the formats.
#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/session.hpp>
#include <mvd/sparse.hpp>
#include <mvd/spec.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace mvd {

/// What is left empty or zero has the default of mvd_file_options.
struct FileOptions {
  std::string format = {};
  std::optional<Type> type = {};
  std::optional<std::int32_t> index_base = {};
  std::string tensor = {};
  std::string keys = {};
  std::uint64_t capacity = 0;
  std::string optimizer = {};
  Placement placement = {};
  unsigned threads = 0;
  /// Gets how much is done, from 0 to 1. What it throws ends the call, and comes out of it.
  std::function<void(double)> progress = {};
  bool grows = false;
  std::optional<Evict> evict = {};
  std::uint32_t admit_after = 0;
  std::string member = {};
  std::uint64_t cols = 0;
  std::optional<KeyType> key_type = {};
  std::optional<bool> header = {};
  bool all_tensors = false;
};

namespace detail {

// `call` gets the options as C has them, and returns a status. Returns the summary, in lines.
inline std::string with_file_options(const FileOptions& options, const auto& call) {
  const auto type = static_cast<mvd_type>(options.type.value_or(Type::f32));
  const auto key_type = static_cast<mvd_key_type>(options.key_type.value_or(KeyType::integer));
  const std::int32_t header = options.header.value_or(false) ? 1 : 0;
  const auto report = [&](double done) {
    if (options.progress) options.progress(done);
  };
  const Evict evict = options.evict.value_or(Evict{0, EvictBy{MVD_EVICT_NEVER}, 0});
  struct Context {
    int (*progress)(void*, double);
    void* of_progress;
    std::string summary;
  } context = {};
  const auto pass_on = [](void* own, double done) {
    return static_cast<Context*>(own)->progress(static_cast<Context*>(own)->of_progress, done);
  };
  const auto keep = [](void* own, const char* text) noexcept {
    (static_cast<Context*>(own)->summary += text) += '\n';
  };
  with_callback(report, [&](int (*progress)(void*, double), void* of_progress) {
    context = {progress, of_progress, {}};
    const mvd_file_options c = {sizeof c,
                                options.threads,
                                whole(options.format),
                                options.type ? &type : nullptr,
                                options.index_base ? &*options.index_base : nullptr,
                                whole(options.tensor),
                                whole(options.keys),
                                options.capacity,
                                whole(options.optimizer),
                                options.placement.form,
                                options.placement.node,
                                pass_on,
                                &context,
                                evict.max_keys,
                                evict.ttl,
                                static_cast<mvd_eviction>(evict.by),
                                options.admit_after,
                                options.grows ? 1 : 0,
                                whole(options.member),
                                options.cols,
                                options.key_type ? &key_type : nullptr,
                                options.header ? &header : nullptr,
                                options.all_tensors ? 1 : 0,
                                keep};
    return call(&c);
  });
  return context.summary;
}

}  // namespace detail

/// Publishes a sparse file as a sparse matrix, and a dense one as a table. Returns a line for each
/// object, which says what it is and what was chosen for it.
inline std::string load(const Session& session, const std::string& name, const std::string& path,
                        const FileOptions& options = {}, const PublishOptions& publish = {}) {
  const mvd_publish_options how = detail::to_c(publish);
  return detail::with_file_options(options, [&](const mvd_file_options* c) {
    return mvd_load(session.handle(), detail::whole(name), detail::whole(path), c, &how);
  });
}

inline void save(const Session& session, const std::string& name, const std::string& path,
                 const FileOptions& options = {}) {
  detail::with_file_options(options, [&](const mvd_file_options* c) {
    return mvd_save(session.handle(), detail::whole(name), detail::whole(path), c);
  });
}

/// These two need no daemon.
inline Sparse read_sparse(const std::string& path, const FileOptions& options = {}) {
  mvd_sparse* sparse = nullptr;
  detail::with_file_options(options, [&](const mvd_file_options* c) {
    return mvd_sparse_read(detail::whole(path), c, &sparse);
  });
  return Sparse(sparse);
}

inline void write_sparse(const Sparse& sparse, const std::string& path,
                         const FileOptions& options = {}) {
  detail::with_file_options(options, [&](const mvd_file_options* c) {
    return mvd_sparse_write(sparse.handle(), detail::whole(path), c);
  });
}

}  // namespace mvd
