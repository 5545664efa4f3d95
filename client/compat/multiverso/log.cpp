#include <multiverso/util/log.h>

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "errors.h"
#include "flags.h"

namespace multiverso {
namespace {

std::atomic<LogLevel> lowest_level = LogLevel::Info;
std::atomic<bool> failing = false;

void write_log(LogLevel level, const char* format, std::va_list arguments) {
  constexpr std::array kNames = {"DEBUG", "INFO", "ERROR", "FATAL"};
  if (level < lowest_level && level != LogLevel::Fatal) return;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%F %T", localtime_r(&now, &local));

  // In one write, so that the lines of ranks do not mix.
  char* text = nullptr;
  const bool formatted = vasprintf(&text, format, arguments) >= 0;
  std::FILE* const out = level == LogLevel::Fatal || detail::flags().logtostderr ? stderr : stdout;
  std::fprintf(out, "[%s] [%s] %s", kNames[static_cast<int>(level)], stamp.data(),
               formatted ? text : format);
  std::fflush(out);
  if (formatted) std::free(text);
}

}  // namespace

void detail::stop_if_failing() {
  if (!failing) return;
  std::fflush(nullptr);
  std::_Exit(1);
}

void Log::ResetLogLevel(LogLevel level) { lowest_level = level; }

void Log::Debug(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  write_log(LogLevel::Debug, format, arguments);
  va_end(arguments);
}

void Log::Info(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  write_log(LogLevel::Info, format, arguments);
  va_end(arguments);
}

void Log::Error(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  write_log(LogLevel::Error, format, arguments);
  va_end(arguments);
}

void Log::Fatal(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  write_log(LogLevel::Fatal, format, arguments);
  va_end(arguments);
  if (failing.exchange(true)) detail::stop_if_failing();
  std::exit(1);
}

}  // namespace multiverso
