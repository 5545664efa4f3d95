#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

namespace mvd::daemon {

// On standard error, once the work has taken a second. A log gets a line for each tenth.
class Percentage {
 public:
  explicit Percentage(std::string label) : label_(std::move(label)) {}
  Percentage(const Percentage&) = delete;
  Percentage& operator=(const Percentage&) = delete;
  ~Percentage() {
    if (on_terminal_ && shown_ >= 0) std::fputc('\n', stderr);
  }

  void show(double done) {
    const int step = on_terminal_ ? 1 : 10;
    const int percent = static_cast<int>(done * 100) / step * step;
    if (percent <= shown_ || std::chrono::steady_clock::now() < quiet_until_) return;
    shown_ = percent;
    fmt::print(stderr, "{}{}: {}%{}", on_terminal_ ? "\r" : "", label_, percent,
               on_terminal_ ? "" : "\n");
  }

 private:
  const std::string label_;
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  const std::chrono::steady_clock::time_point quiet_until_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
  int shown_ = -1;
};

}  // namespace mvd::daemon
