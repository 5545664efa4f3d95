#pragma once

#include <filesystem>

#include "wire/request.h"

namespace mvd::core {

// The library that this code was loaded from.
const std::filesystem::path& own_file();

// Like enrol(), but if the address is the default one and no daemon is there, starts one that
// leaves with its last client. With no `program`, it looks for one near the library.
Enrolment enrol_or_start(const Address& address, const Json& hello, const WaitLimit& limit,
                         const std::string& program = "");

}  // namespace mvd::core
