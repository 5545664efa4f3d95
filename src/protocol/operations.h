// A table's operations as requests. docs/protocol.md lists them.
#pragma once

#include <memory>
#include <vector>

#include "protocol/request.h"
#include "table/operations.h"

namespace mvd::core {

// A request points to the operation's arrays, and to what is kept here.
struct EncodedOperation {
  Request request;
  std::vector<std::shared_ptr<const void>> kept = {};
};

// Bags must have had no padding, and a pooled step must be a sum.
EncodedOperation encode(const Schema& table, const Operation& operation);

// It points into the request, and lasts until this thread decodes another. It has been checked,
// but for a step's gradients: one shard could not refuse for the others.
Operation decode(const Schema& table, const Request& request);

}  // namespace mvd::core
