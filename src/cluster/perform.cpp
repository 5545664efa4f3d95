#include "cluster/perform.h"

#include <cstring>

#include "base/error.h"
#include "ops/functions/functions.h"
#include "ops/keyed.h"
#include "ops/step.h"
#include "store/record_format.h"

namespace mvd::core {
namespace {

template <class T>
std::span<T> elements_in(std::span<std::byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

class Performer {
 public:
  Performer(const Shard& shard, const Request& request, const Caller& caller, unsigned threads)
      : shard_(shard), request_(request), caller_(caller), threads_(threads) {}

  [[nodiscard]] std::uint64_t run() const {
    switch (request_.op) {
      case Op::kGet: return move_rows(Verb::kGet);
      case Op::kSet: return move_rows(Verb::kSet);
      case Op::kAdd: return move_rows(Verb::kAdd);
      case Op::kStep: return take_step();
      case Op::kGetState: return move_state(get_state, Verb::kGet);
      case Op::kSetState: return move_state(set_state, Verb::kSet);
      case Op::kResetState: reset_state(shard_, request_.rows(0), caller_); return 0;
      case Op::kGetColumns:
        get_columns(shard_, call_for(Verb::kGet), request_.rows(2), caller_);
        return 0;
      case Op::kPool: return pool_bags();
      case Op::kPoolStep: return step_bags();
      case Op::kReduce: return reduce();
      case Op::kUpdate: return update();
      case Op::kSwap: return swap_row();
      case Op::kErase: return erase_keys(shard_, request_.rows(0), caller_);
      case Op::kCountKeys: return index_of(shard_, "count the keys of").count(caller_);
      case Op::kListKeys:
        return list_keys(shard_, elements_in<std::uint64_t>(request_.output(0)), caller_);
      case Op::kReadRecords: return read_records();
      case Op::kWriteRecords:
        store_records(shard_, rows_of_records(request_.input(1)), request_.input(1).data(),
                      caller_);
        return 0;
      case Op::kIsRemoved: return shard_.is_removed() ? 1 : 0;
      case Op::kCountRepairs: return shard_.stripes().repairs->load();
      default: fail(MVD_INVALID, "a table knows no request {}", static_cast<int>(request_.op));
    }
  }

 private:
  [[nodiscard]] unsigned threads_for(std::uint64_t bytes) const {
    return bytes >= kParallelBytes ? threads_ : 1;
  }

  // Most requests have the rows first, and then the values.
  [[nodiscard]] Call call_for(Verb verb, mvd_type type) const {
    const std::span values = verb == Verb::kGet ? request_.output(1) : request_.input(1);
    return {verb, request_.rows(0), type, values.data(), values.size() / element_bytes(type)};
  }
  [[nodiscard]] Call call_for(Verb verb) const { return call_for(verb, shard_.spec().type); }

  [[nodiscard]] std::uint8_t* found_for(const mvd_rows& keys) const {
    index_of(shard_, "find keys in");
    if (request_.output(2).size() != keys.count)
      fail(MVD_INVALID, "table '{}': each key needs a place in `found`", shard_.name());
    return elements_in<std::uint8_t>(request_.output(2)).data();
  }

  [[nodiscard]] std::uint64_t move_rows(Verb verb) const {
    Call call = call_for(verb);
    shard_.check(call);
    if (verb == Verb::kGet && request_.has(2)) call.found = found_for(call.rows);
    shard_.run(call, caller_, threads_for(request_.parts[1].count));
    return 0;
  }

  [[nodiscard]] Method method() const {
    std::vector<mvd_parameter> parameters = shard_.spec().parameters.list();
    const std::span values = elements_in<double>(request_.input(2));
    if (values.size() != parameters.size())
      fail(MVD_INVALID, "table '{}': a step needs a value for each parameter", shard_.name());
    for (std::size_t i = 0; i < values.size(); ++i) parameters[i].value = values[i];
    const auto worker = static_cast<std::int32_t>(request_.words[1]);
    // The worker has checked the gradients, since one shard could not refuse for the others.
    const auto flags = static_cast<mvd_step_flags>(request_.words[0] | MVD_STEP_UNCHECKED);
    return checked_method(shard_, {0, flags, parameters.data(), parameters.size(), &worker},
                          shard_.spec().parameters, {});
  }

  [[nodiscard]] std::uint64_t take_step() const {
    const Call call = call_for(Verb::kAdd);
    const Method how = method();
    check_step(shard_, call, how, 1);
    step(shard_, call, how, caller_, threads_for(step_bytes(shard_, call.count)));
    return 0;
  }

  [[nodiscard]] std::uint64_t move_state(decltype(get_state)& move, Verb verb) const {
    const auto worker = static_cast<std::int32_t>(request_.words[1]);
    move(shard_, request_.text(2), checked_worker(shard_, &worker, {}),
         call_for(verb, static_cast<mvd_type>(request_.words[0])), caller_);
    return 0;
  }

  [[nodiscard]] Bags bags_for(const Call& buffer) const {
    mvd_bags given{};
    given.pooling = static_cast<mvd_pooling>(request_.words[2]);
    given.ids = request_.rows(0);
    given.offsets = request_.rows(3);
    given.weight_type = shard_.spec().type;
    if (request_.has(4)) {
      given.weights = request_.input(4).data();
      given.weight_count = request_.input(4).size() / element_bytes(given.weight_type);
    }
    if (request_.op == Op::kPool && request_.has(2)) {
      const std::span winners = elements_in<std::int64_t>(request_.output(2));
      given.winners = winners.data();
      given.winner_count = winners.size();
    }
    return checked_bags(shard_, given, buffer);
  }

  [[nodiscard]] std::uint64_t pool_bags() const {
    const Call buffer = call_for(Verb::kGet);
    const Bags bags = bags_for(buffer);
    pool(shard_, bags, buffer.values, caller_,
         threads_for(bags.ids.count * shard_.layout().row_bytes));
    return 0;
  }

  [[nodiscard]] std::uint64_t step_bags() const {
    const Call buffer = call_for(Verb::kAdd);
    const Bags bags = bags_for(buffer);
    step(shard_, bags, buffer.values, method(), caller_,
         threads_for(step_bytes(shard_, bags.ids.count * shard_.spec().cols)));
    return 0;
  }

  [[nodiscard]] mvd_rows other_rows(std::size_t at) const {
    return request_.rows(request_.parts[at].form == Part::kSameRows ? 0 : at);
  }

  [[nodiscard]] std::uint64_t reduce() const {
    const mvd_rows others = request_.has(3) ? other_rows(3) : mvd_rows{};
    const mvd_rows* const paired = request_.has(3) ? &others : nullptr;
    if (!request_.has(1)) {
      return std::bit_cast<std::uint64_t>(
          reduce_rows(shard_, request_.text(2), request_.rows(0), paired, caller_, threads_));
    }
    reduce_each_row(shard_, request_.text(2), request_.rows(0), paired,
                    elements_in<double>(request_.output(1)), caller_, threads_);
    return 0;
  }

  [[nodiscard]] std::uint64_t update() const {
    const mvd_type type = shard_.spec().type;
    std::vector<mvd_argument> arguments;
    for (std::size_t at = 3; at < request_.parts.size(); ++at) {
      const Part& part = request_.parts[at];
      arguments.push_back(part.form == Part::kNumber
                              ? mvd_of_number(std::bit_cast<double>(part.first))
                          : part.form == Part::kInput
                              ? mvd_of_values(type, part.data, part.count / element_bytes(type))
                              : mvd_of_rows(other_rows(at)));
    }
    update_rows(shard_, request_.text(2), request_.rows(0), arguments,
                {0, request_.rows(1), request_.words[0]}, caller_, threads_);
    return 0;
  }

  // From a column on, replaces the row's records for as long as they are what the worker saw.
  // Returns the column where that ended.
  [[nodiscard]] std::uint64_t swap_row() const {
    const std::span seen = request_.input(1);
    const std::span wanted = request_.input(2);
    const std::size_t size = element_bytes(shard_.spec().type);
    if (seen.size() != shard_.layout().row_bytes || wanted.size() != seen.size())
      fail(MVD_INVALID, "table '{}': a swap needs the old row and the new", shard_.name());
    struct Changed : std::exception {};
    std::uint64_t done = request_.words[1];
    const auto swap = [&](std::uint64_t /*id*/, std::uint64_t first, std::byte* values,
                          std::size_t count) {
      if (first < request_.words[1]) return;
      if (std::memcmp(values, &seen[first * size], count * size) != 0) throw Changed();
      std::memcpy(values, &wanted[first * size], count * size);
      done = first + count;
    };
    try {
      transform_rows(shard_, mvd_range(request_.words[0], 1), shard_.spec().type, swap, caller_);
    } catch (const Changed&) {
      // The worker reads it again.
    }
    return done;
  }

  [[nodiscard]] mvd_rows rows_of_records(std::span<std::byte> records) const {
    const mvd_rows rows = request_.rows(0);
    const std::uint64_t count = shard_.check_rows(rows);
    if ((!shard_.is_keyed() && rows.form != MVD_ROWS_RANGE) || count > records.size() ||
        count * RecordFormat(shard_.layout()).row_bytes() != records.size()) {
      fail(MVD_INVALID, "table '{}': the records do not go with their rows", shard_.name());
    }
    return rows;
  }

  [[nodiscard]] std::uint64_t read_records() const {
    const std::span out = request_.output(1);
    const mvd_rows rows = rows_of_records(out);
    const std::uint64_t bytes = shard_.layout().row_bytes;
    if (!shard_.is_keyed()) {
      copy_records(shard_, rows.first * bytes, (rows.first + rows.count) * bytes, out.data(),
                   caller_);
      return 0;
    }
    std::uint8_t* const found = found_for(rows);
    for (std::size_t i = 0; i < rows.count; ++i)
      found[i] =
          copy_keyed_record(shard_, id_at(rows, i), i, rows.count, out.data(), caller_) != kAbsent
              ? 1
              : 0;
    return 0;
  }

  const Shard& shard_;
  const Request& request_;
  const Caller& caller_;
  const unsigned threads_;
};

}  // namespace

// A write succeeds only if its table outlasts it, since a stopping daemon saves what is stale.
std::uint64_t perform(const Shard& shard, const Request& request, const Caller& caller,
                      unsigned threads) {
  shard.stripes().check_current(*caller.control);
  const std::uint64_t number = Performer(shard, request, caller, threads).run();
  if (writes_table(request.op)) shard.stripes().check_current(*caller.control);
  return number;
}

}  // namespace mvd::core
