// Between files and objects: what mvd load and mvd save do, and the calls of the same names.
#pragma once

#include <mvd/mvd.h>

#include <string>

#include "cluster/publish.h"
#include "io/formats/format.h"

namespace mvd::core {

SparseData read_sparse(const std::string& path, const FileOptions& options);
void write_sparse(const Sparse& matrix, const std::string& path, const FileOptions& options);

void load(const DaemonLink& link, const std::string& name, const std::string& path,
          const FileOptions& options, const mvd_publish_options& publish);
void save(const DaemonLink& link, const std::string& name, const std::string& path,
          const FileOptions& options);

}  // namespace mvd::core
