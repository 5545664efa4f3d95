#pragma once

#include <cstddef>
#include <cstdint>

namespace mvd::core {

// The largest of so many unsigned numbers, of 64 bits if they are wide and else of 32; or 0.
using Largest = std::uint64_t (*)(const void* numbers, std::size_t count, bool are_wide);

// The loop for this CPU.
Largest largest_loop();

}  // namespace mvd::core
