// libmvd's handles as Python objects.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "call.h"

namespace mvd::python {

// Keeps a handle open during a call, whatever other threads close meanwhile.
template <class T>
struct InUse {
  operator T*() const { return owner.get(); }
  std::shared_ptr<T> owner;
};

// Only a thread that has the GIL touches it.
template <class T>
class Handle {
 public:
  Handle(T* handle, void (*closer)(T*), const char* what) : owner_(handle, closer), what_(what) {}

  [[nodiscard]] InUse<T> use() const {
    if (!owner_) throw nb::value_error((std::string("the ") + what_ + " is closed").c_str());
    return {owner_};
  }
  [[nodiscard]] bool is_closed() const { return !owner_; }
  void close() { owner_.reset(); }

 private:
  std::shared_ptr<T> owner_;
  const char* what_;
};

struct Session : Handle<mvd_session> {
  explicit Session(mvd_session* session) : Handle(session, mvd_session_close, "session") {}

  // They keep the transaction open during a call.
  struct PublishOptions {
    operator const mvd_publish_options*() const { return &options; }
    mvd_publish_options options;
    std::shared_ptr<mvd_transaction> transaction;
  };
  [[nodiscard]] PublishOptions publishing(mvd_lifetime lifetime, bool replace) const {
    return {{sizeof(mvd_publish_options), lifetime, replace ? 1 : 0, transaction.get()},
            transaction};
  }

  std::shared_ptr<mvd_transaction> transaction;  // that it publishes into, if any
};

struct Sparse : Handle<mvd_sparse> {
  explicit Sparse(mvd_sparse* sparse) : Handle(sparse, mvd_sparse_close, "sparse matrix") {}
};

struct Table : Handle<mvd_table> {
  explicit Table(mvd_table* table) : Handle(table, mvd_table_close, "table") {
    spec.size = sizeof spec;
    mvd_table_describe(table, &spec);
    stored = std::exchange(spec.type, mvd_value_type(spec.type));
  }
  mvd_table_spec spec = {};  // with the type of its values; its pointers end with the handle
  mvd_type stored = 0;
};

// The handle that `function` stores in its last argument.
template <class Wrapper, class T, class Function, class... Arguments>
Wrapper make(const Function& function, Arguments&&... arguments) {
  T* handle = nullptr;
  try {
    call(function, std::forward<Arguments>(arguments)..., &handle);
  } catch (...) {
    if (handle != nullptr) Wrapper{handle}.close();  // a signal's handler raised as it succeeded
    throw;
  }
  return Wrapper(handle);
}

// Binds what all handles have.
template <class Wrapper>
nb::class_<Wrapper> bind_handle(nb::module_& module, const char* name) {
  return nb::class_<Wrapper>(module, name)
      .def("close", &Wrapper::close)
      .def("is_closed", &Wrapper::is_closed);
}

}  // namespace mvd::python
