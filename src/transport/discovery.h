// Which daemon a job uses, and the traces that a daemon leaves of itself.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "transport/address.h"

namespace mvd::core {

// A segment's name is its socket's prefix, a random word that all of one daemon's share, a dot, and
// its id. That is how a daemon knows its predecessor's.
std::string segment_prefix(const std::string& socket);
inline constexpr const char* kControlId = "control";

// The name of the segment that a link in /proc leads to; empty for any other file.
std::string segment_name(std::string_view link_target);

// This user's files in /dev/shm whose names begin so.
std::vector<std::filesystem::path> shared_files(std::string_view prefix);

// Where a job's own daemon listens.
std::string job_socket(const std::string& job);
bool is_job_socket(const std::filesystem::path& path);
std::vector<std::string> job_sockets();

// That of the job's daemon to which this process or its nearest ancestor is connected, below the
// ancestor `launcher` if that is one.
std::optional<std::string> inherited_socket(pid_t launcher = 0);

// What a command needs to reach that socket, with a space before it; or nothing.
std::string socket_flag(const std::string& socket);

// A served daemon is expected from its start until it has ended with nothing to come back to.
void expect_daemon(const std::string& socket, const std::string& state_folder);
std::string marker_beside(const std::string& socket);
void forget_daemon(const std::string& socket);
// Empty unless one that had a state folder is expected there.
std::string expected_state_folder(const std::string& socket);
// If one is expected there: why, and what to do, as a part of an error message.
std::optional<std::string> find_expectation(const std::string& socket);

// For a job that was given no address: its own daemon if that runs, else the `inherited` one, else
// the served one if that is expected, else a new one of its own.
Address locate_daemon(const std::string& job, const std::optional<std::string>& inherited);

}  // namespace mvd::core
