#pragma once

namespace mvd::core {

// How many of `wanted` more threads libgomp could start now. It ends the process if it is refused
// one, so this tries them first.
unsigned openmp_threads_to_be_had(unsigned wanted) noexcept;

}  // namespace mvd::core
