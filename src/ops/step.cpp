#include "ops/step.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/scratch.h"
#include "base/threads.h"
#include "ops/keyed.h"
#include "ops/state.h"
#include "ops/step_loops.h"

namespace mvd::core {
namespace {

// The position of the first NaN or infinity, or `count`.
std::size_t first_not_finite(mvd_type type, const void* values, std::size_t count) {
  return visit_floating(type, [&]<class T>(T) {
    const std::span all(static_cast<const T*>(values), count);
    return static_cast<std::size_t>(
        std::ranges::find_if(all, [](T value) { return !std::isfinite(value); }) - all.begin());
  });
}

// The quick test, which nearly every step passes: true if no square can overflow, even if a row
// gets the largest of the gradients `terms` times. `bound` is above their squares, once weighted.
bool is_surely_finite(mvd_type type, double bound, const Method& method, std::size_t terms) {
  constexpr double kRoomForRounding = 16;
  const double gain = std::max(1.0, std::abs(method.parameters["grad_scale"])) *
                      static_cast<double>(method.merge ? terms : 1);
  return bound < visit_floating(
                     type, []<class T>(T) -> double { return std::numeric_limits<T>::max(); }) /
                     kRoomForRounding / (gain * gain);
}

void check_squares(const Schema& shard, const mvd_rows& given, const StepInput& input) {
  if (const std::optional<Overflow> found = find_overflow(shard.spec(), input)) {
    fail(MVD_INVALID,
         "table '{}': the gradient of row {} (column {}) comes to {:g}, whose square is not finite "
         "in {}; scale or clip it",
         shard.name(), shown_id(given, found->id), found->column, found->gradient,
         type_name(shard.spec().type));
  }
}

StepInput input_of(const Bags& bags, const std::byte* gradients, const Method& method) {
  thread_local Scratch<std::uint32_t> scratch;
  std::uint32_t* const bag_of = scratch.take(bags.ids.count).data();
  for (std::uint32_t bag = 0; bag < bags.count(); ++bag)
    std::fill(bag_of + bags.offsets[bag], bag_of + bags.offsets[bag + 1], bag);
  return {method, gradients, find_repeats(bags.ids), &bags, bag_of};
}

std::size_t rows_in_part(const Shard& shard) {
  return std::max<std::size_t>(1, kPartBytes / step_bytes(shard, shard.spec().cols));
}

void step_ids(const StepJob& job, unsigned threads) {
  const std::size_t count = job.repeats.distinct.size();
  if (job.shard.is_keyed()) check_room(job.shard, {job.repeats.distinct.data(), count}, job.caller);
  if (threads < 2) return run_step(job, 0, count);
  const std::size_t at_once = rows_in_part(job.shard);
  const auto step_part = [&](std::size_t part) {
    run_step(job, part * at_once, std::min(count, (part + 1) * at_once));
  };
  run_parts((count - 1) / at_once + 1, threads, std::cref(step_part));
}

// Sums all gradients first and then steps, with the same bits as row by row. Neither loop has to
// guess how often an id comes. False, with nothing done, if the sums would not stay in the cache.
bool step_summed(const Shard& shard, const Bags& bags, const std::byte* gradients,
                 const Method& method, const Caller& caller) {
  constexpr std::size_t kMostBytes = 4 << 20;  // measured: it still gains past the L2 cache
  constexpr std::size_t kMostIds = 1 << 15;
  if (!method.merge || bags.pooling != MVD_POOL_SUM || bags.weights != nullptr ||
      shard.is_keyed() || shard.spec().rows >= UINT32_MAX || bags.ids.count > kMostIds)
    return false;
  const Places places = find_places(bags.ids, shard.spec().rows);
  const std::size_t bytes = places.distinct.size() * shard.layout().row_bytes;
  if (bytes > kMostBytes) return false;
  thread_local Scratch<std::byte> scratch;
  const std::span<std::byte> sums = scratch.take(bytes);
  std::ranges::fill(sums, std::byte{0});
  add_by_place(shard, bags, gradients, places, sums.data());
  step_ids({{method, sums.data(), without_repeats(places)}, shard, caller}, 1);
  return true;
}

void step_range(const StepJob& job, std::uint64_t first, std::uint64_t count, unsigned threads) {
  const std::size_t at_once = rows_in_part(job.shard);
  const auto step_part = [&](std::size_t part) {
    StepJob some = job;
    some.gradients += part * at_once * job.shard.layout().row_bytes;
    some.repeats =
        without_repeats(first + part * at_once, std::min(at_once, count - part * at_once));
    run_step(some, 0, some.repeats.distinct.size());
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

double bound_of_squares(mvd_type type, const std::byte* values, std::size_t count,
                        unsigned threads) {
  if (threads < 2 || count == 0) return bound_of_squares(type, values, count);
  const std::size_t at_once = kPartBytes / element_bytes(type);
  std::atomic<double> total = 0;
  const auto add_part = [&](std::size_t part) {
    total += bound_of_squares(type, values + part * kPartBytes,
                              std::min(at_once, count - part * at_once));
  };
  run_parts((count - 1) / at_once + 1, threads, std::cref(add_part));
  return total;
}

Method checked_method(const Schema& shard, const mvd_step_options& options,
                      const Parameters& parameters, std::int64_t worker) {
  const Spec& spec = shard.spec();
  if (spec.optimizer() == nullptr) {
    shard.check_narrow({Verb::kAdd, {}, spec.type, nullptr, 0});
    fail(MVD_INVALID, "table '{}' has no optimizer to step with; name one when creating it",
         shard.name());
  }
  constexpr mvd_step_flags kEither = MVD_STEP_CHECK_FINITE | MVD_STEP_UNCHECKED;
  if ((options.flags & kEither) == kEither)
    fail(MVD_INVALID, "table '{}': the step's flags turn its check both on and off", shard.name());
  if ((options.flags & ~(kEither | MVD_STEP_EACH_REPEAT)) != 0) {
    fail(MVD_INVALID, "table '{}': the step's flags {:#x} have an unknown bit", shard.name(),
         options.flags);
  }
  Method method{.parameters = parameters,
                .worker = checked_worker(shard, worker),
                .merge = (options.flags & MVD_STEP_EACH_REPEAT) == 0,
                .check_finite = (options.flags & MVD_STEP_UNCHECKED) == 0};
  method.parameters.assign(shard.name(), spec.type, options.parameters, options.parameter_count);
  check_clipping(shard.name(), spec.kind, method.parameters);
  return method;
}

void check_step(const Schema& shard, const Call& call, const Method& method, unsigned threads) {
  const std::uint64_t cols = shard.spec().cols;
  const bool is_merged = has_ids(call.rows) || shard.is_keyed();
  const std::uint64_t rows = shard.check_rows(call.rows);
  if (is_merged && rows > kMaxStepIds) {
    fail(MVD_LIMIT, "table '{}': a step of {} rows is past the limit of {}", shard.name(), rows,
         kMaxStepIds);
  }
  shard.check(call);
  if (!method.check_finite || rows == 0 ||
      is_surely_finite(call.type, bound_of_squares(call.type, call.values, call.count, threads),
                       method, has_ids(call.rows) ? rows : 1))
    return;
  if (const std::size_t at = first_not_finite(call.type, call.values, call.count);
      at < call.count) {
    fail(MVD_INVALID, "table '{}': the gradient of row {} (position {}, column {}) is not finite",
         shard.name(), shown_id(call.rows, id_at(call.rows, at / cols)), at / cols, at % cols);
  }
  if (has_ids(call.rows))
    return check_squares(shard, call.rows, {method, call.values, find_repeats(ids_of(call.rows))});
  constexpr std::uint64_t kRowsAtOnce = 4096;
  for (std::uint64_t at = 0; at < rows; at += kRowsAtOnce) {
    check_squares(shard, call.rows,
                  {method, call.values + at * shard.layout().row_bytes,
                   without_repeats(id_at(call.rows, at), std::min(kRowsAtOnce, rows - at))});
  }
}

void check_step(const Schema& shard, const Bags& bags, const std::byte* gradients,
                const Method& method, double bound) {
  if (!method.check_finite || bags.ids.count == 0) return;
  const Spec& spec = shard.spec();
  const double weight_square =
      bags.weights != nullptr ? bound_of_squares(spec.type, bags.weights, bags.ids.count) : 1;
  if (is_surely_finite(spec.type, bound * weight_square, method, bags.ids.count)) return;
  const std::size_t row_bytes = bags.stride_for(spec.cols) * element_bytes(spec.type);
  // What no row would get does not matter: the gradient of an empty bag, or the weight of padding.
  for (std::size_t bag = 0; bag < bags.count(); ++bag) {
    if (bags.offsets[bag] == bags.offsets[bag + 1]) continue;
    if (const std::size_t at = first_not_finite(spec.type, gradients + bag * row_bytes, spec.cols);
        at < spec.cols) {
      fail(MVD_INVALID, "table '{}': the gradient of row {} (bag {}, column {}) is not finite",
           shard.name(), shown_id(bags.given_ids, bags.ids[bags.offsets[bag]]), bag, at);
    }
  }
  for (std::size_t entry = 0; bags.weights != nullptr && entry < bags.ids.count; ++entry) {
    if (!visit_floating(spec.type,
                        [&]<class T>(T) { return std::isfinite(bags.weight<T>(entry)); })) {
      fail(MVD_INVALID, "table '{}': the weight of row {} (position {}) is not finite",
           shard.name(), shown_id(bags.given_ids, bags.ids[entry]), bags.position(entry));
    }
  }
  check_squares(shard, bags.given_ids, input_of(bags, gradients, method));
}

std::uint64_t step_bytes(const Schema& shard, std::uint64_t elements) {
  return elements * element_bytes(shard.spec().type) * (2 + shard.layout().parts);
}

void step(const Shard& shard, const Call& call, const Method& method, const Caller& caller,
          unsigned threads) {
  if (call.count == 0) return;
  StepJob job{{method, call.values}, shard, caller};
  const std::size_t rows = call.count / shard.spec().cols;
  shard.count(Verb::kAdd, rows, caller);
  job.has_far_gradients = rows * shard.layout().row_bytes > kPartBytes;
  job.is_range = !has_ids(call.rows) && !shard.is_keyed();
  if (job.is_range && shard.spec().kind == MVD_KIND_ARRAY) {
    job.first_element = id_at(call.rows, 0);
    return step_elements(job, rows, threads);
  }
  if (job.is_range) return step_range(job, id_at(call.rows, 0), rows, threads);
  job.repeats = find_repeats(as_ids(call.rows));
  step_ids(job, threads);
}

void step(const Shard& shard, const Bags& bags, const std::byte* gradients, const Method& method,
          const Caller& caller, unsigned threads) {
  if (bags.ids.count == 0) return;
  shard.count(Verb::kAdd, bags.ids.count, caller);
  if (threads < 2 && step_summed(shard, bags, gradients, method, caller)) return;
  StepJob job{input_of(bags, gradients, method), shard, caller};
  const std::size_t cols = shard.spec().cols;
  job.has_far_gradients = bags.extent(cols) * element_bytes(shard.spec().type) > kPartBytes;
  step_ids(job, threads);
}

}  // namespace mvd::core
