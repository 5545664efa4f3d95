// What the exported functions share: they check pointers, and turn exceptions into statuses.
#pragma once

#include <mvd/mvd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "c_api/short_way.h"
#include "call_keys.h"
#include "group.h"
#include "session.h"
#include "sparse.h"
#include "table.h"

struct mvd_session {
  std::shared_ptr<mvd::client::Session> session;
};
struct mvd_transaction {
  std::shared_ptr<mvd::client::Session> session;
  mvd::core::DaemonLink link = session->link();
  mvd::core::Transaction objects = {};
};
struct mvd_group : mvd::client::Group {
  using Group::Group;
};
struct mvd_table {
  std::shared_ptr<const mvd::client::TableHandle> table;
  mvd::client::ShortWay short_way{*table};
};
struct mvd_string_list {
  explicit mvd_string_list(mvd::core::KeyList listed);

  mvd::core::KeyList keys;
  std::vector<mvd_string> strings;
};
struct mvd_sparse {
  mvd::client::Sparse sparse;
};

namespace mvd::client {

using core::fail;

// Keeps the message for mvd_last_error().
[[gnu::cold]] mvd_status record(const std::exception& error);

template <class Action>
mvd_status guarded(const Action& action) {
  try {
    action();
    return MVD_OK;
  } catch (const std::exception& error) {
    return record(error);
  }
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) fail(MVD_INVALID, "the {} is NULL", what);
  return *pointer;
}

// Stores what `make` returns in *out, which is checked first so that a bad call does nothing.
template <class Handle, class Make>
mvd_status create(Handle** out, const Make& make) {
  return guarded([&] {
    Handle*& place = required(out, "place for the new handle");
    place = make();
  });
}

// How many bytes of the caller's struct we know too. An older header's is shorter than ours.
template <class Struct>
std::size_t common_bytes(const Struct& given, const char* what) {
  constexpr std::size_t kLargest = 4096;
  if (given.size <= sizeof(void*) || given.size > kLargest) {
    fail(MVD_INVALID, "the size field of {} is {}; set it to sizeof({})", what, given.size, what);
  }
  return std::min<std::size_t>(given.size, sizeof(Struct));
}

// A struct from a newer header is fine as long as it asks for nothing that we do not know.
template <class Struct>
Struct read_struct(const Struct* given, const char* what) {
  Struct known{};
  if (given == nullptr) return known;
  const std::size_t common = common_bytes(*given, what);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + common, bytes + given->size, [](char byte) { return byte != 0; })) {
    fail(MVD_INVALID, "{} has a field set that libmvd {} does not know", what, MVD_VERSION);
  }
  std::memcpy(&known, given, common);
  return known;
}

// Where a call with those options publishes.
struct Publishing {
  Publishing(mvd_session* session, const mvd_publish_options* given);

  const mvd_publish_options options;
  core::DaemonLink link;
};

template <class Struct>
void write_struct(Struct value, Struct* out, const char* what) {
  const std::size_t common = common_bytes(required(out, what), what);
  value.size = out->size;
  std::memset(out, 0, value.size);
  std::memcpy(out, &value, common);
}

inline std::string object_name(const char* name) {
  const std::string_view text = &required(name, "name");
  core::check_name("name", text);
  return std::string(text);
}

inline double checked_timeout(double seconds) {
  if (std::isnan(seconds)) fail(MVD_INVALID, "the timeout is not a number");
  return std::max(seconds, 0.0);
}

// For a collective.
template <class Action>
mvd_status in_turn(mvd_group* group, double timeout, const Action& action) {
  return guarded([&] {
    const Group::Turn turn =
        required(group, "group")
            .take_turn(std::isnan(timeout) ? MVD_FOREVER : checked_timeout(timeout));
    if (std::isnan(timeout))
      turn.member.refuse({MVD_INVALID, "the timeout is not a number"}, turn.limit);
    action(turn);
  });
}

inline const TableHandle& table_of(const mvd_table* handle) {
  return *required(handle, "table").table;
}

inline const Sparse& sparse_of(const mvd_sparse* handle) {
  return required(handle, "sparse matrix").sparse;
}

inline mvd_bags bags_of(const mvd_bags* bags) {
  return read_struct(&required(bags, "pointer to the bags"), "mvd_bags");
}

inline mvd_step_options step_options(const mvd_step_options* options) {
  return read_struct(options, "mvd_step_options");
}

}  // namespace mvd::client
