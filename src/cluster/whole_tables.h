// Tables that get their name only once they have their values.
#pragma once

#include <string>

#include "cluster/publish.h"

namespace mvd::core {

// With the contracts of mvd_table_publish and mvd_convert.
void publish_values(const DaemonLink& link, const std::string& name, mvd_table_spec given,
                    const Call& values, const mvd_publish_options& options);
void convert_table(const DaemonLink& link, control::Open source, mvd_type type,
                   const std::string& name, const mvd_publish_options& options);

}  // namespace mvd::core
