#pragma once

#include <mvd/mvd.h>
#include <mvd/error.hpp>
#include <mvd/group.hpp>
#include <mvd/spec.hpp>
#include <mvd/table.hpp>

#include <memory>
#include <string>
#include <vector>

namespace mvd {

/// What is left empty or zero comes from the environment; see mvd_connect_options.
struct ConnectOptions {
  std::string address = {};
  std::string job = {};
  Timeout timeout = {};
  unsigned threads = 0;
};

/// With `ranks` zero, both numbers come from the launcher.
struct JoinOptions {
  int rank = 0;
  int ranks = 0;
};

/// A connection to a daemon. Tables and groups keep it open for as long as they need it.
class Session {
 public:
  /// Takes ownership of a C handle.
  explicit Session(mvd_session* handle) : handle_(handle, mvd_session_close) {}

  /// Creates the table, or opens it and checks that it matches.
  Table ensure(const std::string& name, const TableSpec& spec) const {
    const std::vector<mvd_parameter> parameters = detail::to_c(spec.optimizer.parameters);
    const mvd_table_spec c = to_c(spec, parameters);
    mvd_table* table = nullptr;
    detail::check(mvd_ensure(handle(), detail::whole(name), &c, &table));
    return Table(table);
  }

  [[nodiscard]] Table open(const std::string& name, Access access = Access::write) const {
    mvd_table* table = nullptr;
    detail::check(mvd_open(handle(), detail::whole(name), static_cast<mvd_access>(access), &table));
    return Table(table);
  }

  /// Gives a table more rows or a larger capacity, as mvd_resize does, and opens it.
  Table resize(const std::string& name, std::uint64_t rows) const {
    detail::check(mvd_resize(handle(), detail::whole(name), rows));
    return open(name);
  }

  /// Gives a new table its name once it has these values: for all rows, or for a keyed table's
  /// keys.
  void publish(const std::string& name, const TableSpec& spec, const Rows& keys,
               const Buffer auto& values, const PublishOptions& options = {}) const {
    const std::vector<mvd_parameter> parameters = detail::to_c(spec.optimizer.parameters);
    const mvd_table_spec c = to_c(spec, parameters);
    const mvd_publish_options how = detail::to_c(options);
    detail::check(mvd_table_publish(handle(), detail::whole(name), &c, keys.handle(),
                                    detail::type_of(values), std::ranges::data(values),
                                    std::ranges::size(values), &how));
  }

  /// Publishes as `name` a copy of a table that stores another type, as mvd_convert does.
  void convert(const std::string& source, Type type, const std::string& name,
               const PublishOptions& options = {}) const {
    const mvd_publish_options how = detail::to_c(options);
    detail::check(mvd_convert(handle(), detail::whole(source), static_cast<mvd_type>(type),
                              detail::whole(name), &how));
  }

  void remove(const std::string& name) const {
    detail::check(mvd_remove(handle(), detail::whole(name)));
  }

  /// Claims a rank in this session's job and waits until all ranks have.
  [[nodiscard]] Group join(const JoinOptions& options = {}) const {
    mvd_join_options c = {};
    c.size = sizeof c;
    c.rank = options.rank;
    c.ranks = options.ranks;
    mvd_group* group = nullptr;
    detail::check(mvd_join(handle(), &c, &group));
    return Group(group);
  }

  /// Ends every wait with MVD_CANCELLED until resume(). Safe in a signal handler.
  void cancel() const noexcept { mvd_session_cancel(handle()); }
  void resume() const noexcept { mvd_session_resume(handle()); }

  [[nodiscard]] mvd_session* handle() const noexcept { return handle_.get(); }

 private:
  static mvd_table_spec to_c(const TableSpec& spec, const std::vector<mvd_parameter>& parameters) {
    mvd_table_spec c = {};
    c.size = sizeof c;
    c.kind = static_cast<mvd_kind>(spec.kind);
    c.rows = spec.rows;
    c.cols = spec.cols;
    c.type = static_cast<mvd_type>(spec.type);
    c.locking = static_cast<mvd_locking>(spec.locking);
    c.lifetime = static_cast<mvd_lifetime>(spec.lifetime);
    c.init = spec.init.form;
    c.init_a = spec.init.a;
    c.init_b = spec.init.b;
    c.seed = spec.init.seed;
    c.generator = spec.init.generator;
    c.optimizer = detail::whole(spec.optimizer.name);
    c.parameters = parameters.data();
    c.parameter_count = parameters.size();
    c.workers = spec.optimizer.workers;
    c.placement = spec.placement.form;
    c.node = spec.placement.node;
    if (spec.evict) {
      c.max_keys = spec.evict->max_keys;
      c.ttl = spec.evict->ttl;
      c.evict = static_cast<mvd_eviction>(spec.evict->by);
    }
    c.key_type = static_cast<mvd_key_type>(spec.key_type);
    c.admit_after = spec.admit_after;
    return c;
  }

  std::shared_ptr<mvd_session> handle_;
};

inline Session connect(const ConnectOptions& options = {}) {
  mvd_connect_options c = {};
  c.size = sizeof c;
  c.threads = options.threads;
  c.address = options.address.c_str();
  c.job = options.job.c_str();
  c.timeout = options.timeout.count();
  mvd_session* session = nullptr;
  detail::check(mvd_connect(&c, &session));
  return Session(session);
}

}  // namespace mvd
