// The C++20 interface of mvd: inline wrappers over <mvd/mvd.h>, which states each call's contract.
// Handles are cheap to copy; what they refer to is closed with the last copy.
#pragma once

#include <mvd/batch.hpp>
#include <mvd/checkpoint.hpp>
#include <mvd/error.hpp>
#include <mvd/features.hpp>
#include <mvd/files.hpp>
#include <mvd/functions.hpp>
#include <mvd/group.hpp>
#include <mvd/model.hpp>
#include <mvd/pool.hpp>
#include <mvd/products.hpp>
#include <mvd/search.hpp>
#include <mvd/session.hpp>
#include <mvd/sparse.hpp>
#include <mvd/table.hpp>
