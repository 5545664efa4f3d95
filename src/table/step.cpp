#include "table/step.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/scratch.h"
#include "base/threads.h"
#include "table/keyed.h"
#include "table/step_loops.h"

namespace mvd::core {
namespace {

// The position of the first NaN or infinity, or `count`.
template <class T>
std::size_t first_not_finite(const T* values, std::size_t count) {
  constexpr std::size_t kAtOnce = 1024;  // a loop with no exit can be vectorised
  for (std::size_t first = 0; first < count; first += kAtOnce) {
    const std::size_t end = std::min(count, first + kAtOnce);
    T zero = 0;
#pragma omp simd reduction(+ : zero) simdlen(16)
    for (std::size_t i = first; i < end; ++i) zero += values[i] * 0;
    if (zero != 0)
      return std::find_if(values + first, values + end,
                          [](T value) { return !std::isfinite(value); }) -
             values;
  }
  return count;
}

std::size_t first_not_finite(mvd_type type, const void* values, std::size_t count) {
  return type == MVD_F32 ? first_not_finite(static_cast<const float*>(values), count)
                         : first_not_finite(static_cast<const double*>(values), count);
}

void step_ids(const StepJob& job, unsigned threads) {
  const std::size_t count = job.repeats.distinct.size();
  if (job.shard.index() != nullptr)
    check_room(job.shard, {job.repeats.distinct.data(), count}, job.caller);
  if (threads < 2) return run_step(job, 0, count);
  const std::size_t at_once =
      std::max<std::size_t>(1, kPartBytes / step_bytes(job.shard, job.shard.spec().cols));
  const auto step_part = [&](std::size_t part) {
    run_step(job, part * at_once, std::min(count, (part + 1) * at_once));
  };
  run_parts((count - 1) / at_once + 1, threads, std::cref(step_part));
}

void step_elements(const StepJob& job, std::uint64_t count, unsigned threads) {
  // Parts meet only at the edges of blocks, which must stay atomic.
  const std::uint64_t at_once = kPartBytes / job.shard.layout().row_bytes;
  const std::uint64_t first_part = job.first_element / at_once;
  const std::uint64_t end = job.first_element + count;
  const auto step_part = [&](std::size_t part) {
    const std::uint64_t begin = (first_part + part) * at_once;
    run_step(job, std::max(begin, job.first_element), std::min(begin + at_once, end));
  };
  run_parts((end - 1) / at_once + 1 - first_part, threads, std::cref(step_part));
}

}  // namespace

Method checked_method(const Shard& shard, const mvd_step_options& options,
                      const Parameters& parameters, int rank) {
  const Spec& spec = shard.spec();
  if (spec.optimizer() == nullptr) {
    fail(MVD_INVALID, "table '{}' has no optimizer to step with; name one when creating it",
         shard.name());
  }
  if ((options.flags & ~mvd_step_flags{MVD_STEP_EACH_REPEAT | MVD_STEP_CHECK_FINITE}) != 0) {
    fail(MVD_INVALID, "table '{}': the step's flags {:#x} have an unknown bit", shard.name(),
         options.flags);
  }
  const int worker = spec.workers == 0 ? 0 : options.worker != nullptr ? *options.worker : rank;
  Method method{.parameters = parameters,
                .worker = checked_worker(shard, worker),
                .merge = (options.flags & MVD_STEP_EACH_REPEAT) == 0,
                .check_finite = (options.flags & MVD_STEP_CHECK_FINITE) != 0};
  method.parameters.assign(shard.name(), spec.type, options.parameters, options.parameter_count);
  check_clipping(shard.name(), spec.kind, method.parameters);
  return method;
}

std::uint64_t checked_worker(const Shard& shard, int worker) {
  if (worker < 0 || static_cast<std::uint64_t>(worker) >= shard.layout().states) {
    fail(MVD_INVALID, "table '{}' has no state for worker {}; its workers go from 0 to {}",
         shard.name(), worker, shard.layout().states - 1);
  }
  return static_cast<std::uint64_t>(worker);
}

void check_step(const Shard& shard, const Call& call, const Method& method) {
  const std::uint64_t cols = shard.spec().cols;
  const bool by_rows = has_ids(call.rows) || shard.spec().kind != MVD_ARRAY;
  if (const std::uint64_t rows = shard.check_rows(call.rows); by_rows && rows > kMaxStepIds) {
    fail(MVD_LIMIT, "table '{}': a step of {} rows is past the limit of {}", shard.name(), rows,
         kMaxStepIds);
  }
  shard.check(call);
  if (!method.check_finite) return;
  if (const std::size_t at = first_not_finite(call.type, call.values, call.count);
      at < call.count) {
    fail(MVD_INVALID, "table '{}': the gradient of row {} (position {}, column {}) is not finite",
         shard.name(), id_at(call.rows, at / cols), at / cols, at % cols);
  }
}

void check_step(const Shard& shard, const Bags& bags, const std::byte* gradients,
                const Method& method) {
  if (!method.check_finite) return;
  const Spec& spec = shard.spec();
  const std::size_t row_bytes = shard.layout().row_bytes;
  // What no row would get does not matter: the gradient of an empty bag, or the weight of padding.
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    if (bags.offsets[bag] == bags.offsets[bag + 1]) continue;
    if (const std::size_t at = first_not_finite(spec.type, gradients + bag * row_bytes, spec.cols);
        at < spec.cols) {
      fail(MVD_INVALID, "table '{}': the gradient of row {} (bag {}, column {}) is not finite",
           shard.name(), bags.ids[bags.offsets[bag]], bag, at);
    }
  }
  for (std::size_t entry = 0; bags.weights != nullptr && entry < bags.ids.count; ++entry) {
    if (!std::isfinite(spec.type == MVD_F32 ? bags.weight<float>(entry)
                                            : bags.weight<double>(entry))) {
      fail(MVD_INVALID, "table '{}': the weight of row {} (position {}) is not finite",
           shard.name(), bags.ids[entry], bags.position(entry));
    }
  }
}

std::uint64_t step_bytes(const Shard& shard, std::uint64_t elements) {
  return elements * element_bytes(shard.spec().type) * (2 + shard.layout().parts);
}

void step(const Shard& shard, const Call& call, const Method& method, const Caller& caller,
          unsigned threads) {
  if (call.count == 0) return;
  StepJob job{shard, method, caller, call.values};
  const std::size_t rows = call.count / shard.spec().cols;
  if (!has_ids(call.rows) && shard.spec().kind == MVD_ARRAY) {
    job.is_range = true;
    job.first_element = id_at(call.rows, 0);
    return step_elements(job, rows, threads);
  }
  job.repeats = has_ids(call.rows) ? find_repeats(ids_of(call.rows))
                                   : without_repeats(id_at(call.rows, 0), rows);
  step_ids(job, threads);
}

void step(const Shard& shard, const Bags& bags, const std::byte* gradients, const Method& method,
          const Caller& caller, unsigned threads) {
  if (bags.ids.count == 0) return;
  thread_local Scratch<std::uint32_t> scratch;
  std::uint32_t* const bag_of = scratch.take(bags.ids.count).data();
  for (std::uint32_t bag = 0; bag < bags.count(); ++bag)
    std::fill(bag_of + bags.offsets[bag], bag_of + bags.offsets[bag + 1], bag);
  step_ids({shard, method, caller, gradients, find_repeats(bags.ids), &bags, bag_of}, threads);
}

}  // namespace mvd::core
