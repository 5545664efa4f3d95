#pragma once

// Programs count on getting these along with this header.
#include <fstream>
#include <string>

// Both are whole statements, with or without a semicolon after them.
#define CHECK(condition)                                                                           \
  if (condition) {                                                                                 \
  } else {                                                                                         \
    ::multiverso::Log::Fatal("Check failed: %s at %s, line %d\n", #condition, __FILE__, __LINE__); \
  }
#define CHECK_NOTNULL(pointer) CHECK((pointer) != nullptr)

#pragma GCC visibility push(default)
namespace multiverso {

enum class LogLevel : int { Debug = 0, Info = 1, Error = 2, Fatal = 3 };

// As printf, after the level and the time. To standard output, unless -logtostderr=true.
class Log {
 public:
  // Lower levels are dropped. It starts as Info.
  static void ResetLogLevel(LogLevel level);

  static void Debug(const char* format, ...);
  static void Info(const char* format, ...);
  static void Error(const char* format, ...);
  // Always to standard error. It then exits with 1.
  [[noreturn]] static void Fatal(const char* format, ...);
};

}  // namespace multiverso
#pragma GCC visibility pop
