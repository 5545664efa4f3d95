#include "service/log.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <condition_variable>

#include <mutex>
#include <thread>

namespace mvd::daemon {
namespace {

// A line is on its way before its call returns, unless the reader is slow. spdlog's own thread
// would be joined at exit, however long that took.
class LogWriter {
 public:
  LogWriter() {
    std::thread([this] { write_for_ever(); }).detach();
  }

  void add(std::string_view line) {
    constexpr std::size_t kMostWaitingBytes = 1 << 20;
    constexpr std::chrono::milliseconds kReaderPatience{100};
    std::unique_lock lock(mutex_);
    if (waiting_.size() > kMostWaitingBytes) {
      ++dropped_;
      return;
    }
    waiting_ += line;
    const std::uint64_t own = ++added_;
    changed_.notify_all();
    if (!is_stalled_)
      is_stalled_ = !changed_.wait_for(lock, kReaderPatience, [&] { return written_ >= own; });
  }

 private:
  [[noreturn]] void write_for_ever() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      std::string text = std::exchange(waiting_, {});
      if (const std::uint64_t lost = std::exchange(dropped_, 0); lost > 0)
        text += fmt::format("mvd: {} lines are missing here, since the log was not read\n", lost);
      const std::uint64_t upto = added_;
      lock.unlock();
      // Not through stdio, whose lock an exit would wait for.
      for (std::string_view rest = text; !rest.empty();) {
        const ssize_t bytes = write(STDERR_FILENO, rest.data(), rest.size());
        rest.remove_prefix(bytes > 0 ? bytes : rest.size());
      }
      lock.lock();
      written_ = upto;
      is_stalled_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string waiting_;
  std::uint64_t added_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t dropped_ = 0;
  bool is_stalled_ = false;
};

class LogSink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    static auto* const writer = new LogWriter;  // never destroyed: its thread may be stuck
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    writer->add({line.data(), line.size()});
  }
  void flush_() override {}
};

}  // namespace

void start_log() {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("mvd", std::make_shared<LogSink>()));
  spdlog::set_pattern("%Y-%m-%d %T mvd: %v");
}

}  // namespace mvd::daemon
