// How Python calls libmvd: without the GIL, open to signals, and with failures as exceptions.
#pragma once

#include <mvd/mvd.h>
#include <nanobind/nanobind.h>

#include <exception>
#include <utility>

namespace mvd::python {

namespace nb = nanobind;

// A call in progress, for as long as which this thread is without the GIL.
class Call {
 public:
  // Python code that runs inside a call may call mvd only if that one waits for other ranks: any
  // other is using the thread's working memory, and may hold a lock.
  enum class Nesting { kRefused, kAllowed };

  explicit Call(Nesting nesting);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // For libmvd's callbacks. Once `body` has thrown, it returns 1 and runs no more.
  template <class Body>
  static int run_python(const Body& body) noexcept {
    Call& call = innermost();
    if (call.thrown_) return 1;
    call.take_gil();
    try {
      body();
    } catch (...) {
      call.thrown_ = std::current_exception();
    }
    call.release_gil();
    return call.thrown_ ? 1 : 0;
  }

  // Takes the GIL back, and throws what Python code has thrown meanwhile, or else the failure.
  void finish(mvd_status status);

 private:
  static Call& innermost();
  void take_gil() noexcept;
  void release_gil() noexcept;

  const Nesting nesting_;
  Call* const outer_;
  PyThreadState* thread_ = nullptr;  // null while we have the GIL
  std::exception_ptr thrown_;
};

// Runs the handlers of pending signals, and throws what they raise.
void handle_signals();

// The arguments are made and destroyed with the GIL, and converted to the function's without it.
template <Call::Nesting kNesting = Call::Nesting::kRefused, class Function, class... Arguments>
void call(const Function& function, Arguments&&... arguments) {
  Call current(kNesting);
  current.finish(function(std::forward<Arguments>(arguments)...));
}

template <class Function, class... Arguments>
void wait_for_ranks(const Function& function, Arguments&&... arguments) {
  call<Call::Nesting::kAllowed>(function, std::forward<Arguments>(arguments)...);
}

// For a function that answers yes or no, and cannot fail.
template <class Function, class Argument>
bool ask(const Function& function, const Argument& argument) {
  int answer = 0;
  call([&] {
    answer = function(argument);
    return MVD_OK;
  });
  return answer != 0;
}

// A name or a path for C, from str, bytes or os.PathLike. One that holds a NUL is a ValueError.
class Text {
 public:
  explicit Text(nb::handle text);
  operator const char*() const { return chars_; }

 private:
  nb::object bytes_;
  const char* chars_;
};

}  // namespace mvd::python
