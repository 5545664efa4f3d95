// Pooled lookups and steps on many tables.
#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "group.h"
#include "step_options.h"

namespace mvd::python {
namespace {

// The arrays that some features share: ids, offsets, weights or None, and a matrix of bags.
struct Batch {
  explicit Batch(nb::handle fields)
      : source(fields),
        ids(rows_of(fields[0])),
        offsets(array_of(fields[1])),
        matrix(array_of(fields[3])) {
    if (!fields[2].is_none()) weights = array_of(fields[2]);
    if (matrix.shape.size() != 2 || offsets.type != MVD_I64)
      throw nb::value_error("expected a matrix, and offsets of int64");
  }

  nb::handle source;
  Rows ids;
  Array offsets;
  Array matrix;
  std::optional<Array> weights;
};

// From a list of (table, batch, (number, column, pooling, padding), options). The number says which
// stretch of the batch's offsets is the feature's.
class Features {
 public:
  explicit Features(const nb::list& given) : parts_(given.size()) {
    const StepOptions* latest = nullptr;
    c_.reserve(parts_.size());
    for (const nb::handle each : given) {
      const auto fields = nb::cast<nb::tuple>(each);
      if (batches_.empty() || !batches_.back().source.is(fields[1]))
        batches_.emplace_back(fields[1]);
      append(nb::cast<const Table&>(fields[0]), batches_.back(), nb::cast<nb::tuple>(fields[2]));
      if (fields[3].is_none()) continue;
      const auto* const wanted = nb::cast<const StepOptions*>(fields[3]);
      if (std::exchange(latest, wanted) != wanted) options_.emplace_back(*wanted);
      c_.back().options = options_.back().get();
    }
  }

  operator const mvd_feature*() const { return c_.data(); }

 private:
  struct Part {
    InUse<mvd_table> table;
    mvd_bags bags = {};
    Padding padding;
  };

  void append(const Table& table, const Batch& batch, const nb::tuple& place) {
    const auto [rows, width] =
        std::pair<std::size_t, std::size_t>(batch.matrix.shape[0], batch.matrix.shape[1]);
    const std::size_t first = nb::cast<std::size_t>(place[0]) * rows;
    const auto column = nb::cast<std::size_t>(place[1]);
    if (first + rows >= batch.offsets.count || column + table.spec.cols > width)
      throw nb::value_error("a feature lies outside its offsets or its matrix");
    Part& part = parts_[c_.size()];
    part.table = table.use();
    part.bags.size = sizeof part.bags;
    part.bags.pooling = nb::cast<mvd_pooling>(place[2]);
    part.bags.ids = batch.ids;
    part.bags.offsets = mvd_ids64(batch.offsets.as<std::int64_t>() + first, rows + 1);
    if (batch.weights) {
      part.bags.weights = batch.weights->data;
      part.bags.weight_count = batch.weights->count;
      part.bags.weight_type = batch.weights->type;
    }
    part.padding.give(place[3], part.bags);
    const std::size_t skipped = rows > 0 ? column : 0;
    const std::size_t size = rows > 0 ? batch.matrix.bytes / batch.matrix.count : 0;
    c_.push_back({sizeof(mvd_feature), batch.matrix.type, part.table, &part.bags,
                  batch.matrix.as<std::byte>() + skipped * size, batch.matrix.count - skipped,
                  width, nullptr});
  }

  std::deque<Batch> batches_;
  std::vector<Part> parts_;
  std::deque<StepArgument> options_;
  std::vector<mvd_feature> c_;
};

}  // namespace

void bind_features(nb::module_& module) {
  module
      // As an array, or None unless it is plain memory of one of mvd's types.
      .def("copy_of",
           [](nb::handle tensor) -> nb::object {
             const std::optional<Array> given = try_array(tensor);
             if (!given) return nb::none();
             nb::object copy = new_array(given->type, given->shape);
             std::copy_n(given->as<std::byte>(), given->bytes, array_of(copy).as<std::byte>());
             return copy;
           })
      .def("pool_features",
           [](const nb::list& given) { call(mvd_pool_features, Features(given), given.size()); })
      .def("step_features",
           [](const nb::list& given) { call(mvd_step_features, Features(given), given.size()); })
      // With no features, it is refused on every rank.
      .def(
          "group_step",
          [](const Group& group, const std::optional<nb::list>& given, mvd_group_step_flags flags,
             double timeout) {
            if (!given) return call(mvd_group_step, group.use(), nullptr, 1, flags, timeout);
            call(mvd_group_step, group.use(), Features(*given), given->size(), flags, timeout);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace mvd::python
