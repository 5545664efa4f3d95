#pragma once

#include <mvd/mvd.hpp>

#include <string>

namespace kmeans {

// Puts the rows of a file into a new f32 table of the job. The file is any dense one that mvd
// loads, or has images in the IDX format of MNIST; their pixels are scaled to the range from 0
// to 1.
void load_points(const mvd::Session& session, const std::string& table, const std::string& path);

}  // namespace kmeans
