// SVG. It holds numbers and our own words only, so nothing in it needs escaping.
#pragma once

#include <span>
#include <string>

#include "results.h"

namespace mvd::bench {

std::string heat_map(std::span<const Outcome> matrix, const NamedVerb& verb);

// As many curves as one chart has colours for.
inline constexpr std::size_t kMostCurves = 6;
const char* curve_colour(std::size_t index);
std::string scaling_chart(std::span<const Curve> curves, const NamedVerb& verb);

}  // namespace mvd::bench
