// One object of every kind, for checkpoints.
#pragma once

#include <mvd/mvd.hpp>

#include <string>

namespace mvd::test {

// The group has one rank. With `wide`, a table has a row over 64 KiB.
void create_every_object(const Session& session, const Group& group, bool wide = true);

// All that the public API tells of them, as text.
std::string describe_every_object(const Session& session, const Group& group, bool wide = true);

}  // namespace mvd::test
