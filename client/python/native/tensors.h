// PyTorch's tensors, read through DLPack's table of C functions. Turning one into a NumPy array
// takes a microsecond, which is several times a Get of one row.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "call.h"

namespace mvd::python {

// Nothing unless its elements lie in main memory, in row-major order, and no gradient follows them.
// The result borrows from the tensor.
std::optional<nb::dlpack::dltensor> try_plain_tensor(nb::handle object);

// Tells autograd, so that a backward pass which needs the former values fails.
void note_written(nb::handle tensor);

}  // namespace mvd::python
