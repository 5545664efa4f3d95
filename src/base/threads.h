// The library's own threads.
#pragma once

#include <cstddef>
#include <functional>
#include <thread>

namespace mvd::core {

// A thread that takes no signals, which are the host program's business.
std::thread start_quiet_thread(std::function<void()> body);

// Calls work(0) to work(parts - 1) on at most `threads` threads, the caller's among them, and
// rethrows the first exception. Pass std::cref(lambda) and nothing is allocated. A process has one
// team: while it is busy, other callers work alone, so together they stay near the budget.
void run_parts(std::size_t parts, unsigned threads, const std::function<void(std::size_t)>& work);

}  // namespace mvd::core
