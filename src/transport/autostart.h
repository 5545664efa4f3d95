#pragma once

#include <filesystem>

#include "transport/ask.h"

namespace mvd::core {

// The library that this code was loaded from.
const std::filesystem::path& own_file();

// Starts a job's own daemon, unless another process is doing so. With no `job`, it is only to take
// over from one that died. With no `program`, it looks for one near the library.
void start_job_daemon(const std::string& program, const std::string& path, const std::string& job,
                      const Wait& wait);

// Like enrol(), but it starts the daemon of the address's owner, and waits for one that is awaited.
Enrolment enrol_or_start(const Address& address, const control::Hello& hello,
                         const WaitLimit& limit, const std::string& program = "");

}  // namespace mvd::core
