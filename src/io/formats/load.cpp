// From a file to objects.
#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "base/resources.h"
#include "base/text.h"
#include "io/formats/transfer.h"
#include "ops/optimizers/registry.h"

namespace mvd::core {
namespace {

void refuse_table_options(const FileOptions& options) {
  if (!options.keys.empty() || options.shapes_a_table()) {
    fail(MVD_INVALID,
         "--keys, --capacity, --grow, --evict, --admit-after, --optimizer and --placement apply to "
         "tables, not to a sparse matrix");
  }
}

std::uint64_t own_budget() { return memory_headroom().bytes; }

std::string summary_of(const Sparse& matrix) {
  return fmt::format("{} x {} {} sparse matrix, {} entries{}{}", matrix.rows, matrix.cols,
                     type_name(matrix.type), matrix.entries,
                     matrix.labels.offsets != nullptr ? ", several labels in a row"
                     : matrix.labels.exist()          ? ", labels"
                                                      : "",
                     matrix.labels.query_ids != nullptr ? ", query ids" : "");
}

std::string summary_of(const Table& table) {
  const Spec& spec = table.spec();
  if (!table.is_keyed()) return describe(spec);
  return fmt::format(
      "{} x {} {} table, {} keys, {}{}", table.run(op::CountKeys()), spec.cols,
      type_name(spec.stored), spec.has_strings() ? "string" : "integer",
      spec.grows() ? "room to grow" : fmt::format("room for {}", spec.rows),
      spec.optimizer() != nullptr ? fmt::format(", {}", spec.optimizer()->name) : "");
}

// Reads a file into drafts, which get their names together.
class Loader {
 public:
  Loader(DaemonLink link, const std::string& name, Package& package, const Format& format,
         const FileOptions& options, const mvd_publish_options& publish)
      : link_(std::move(link)),
        outer_(std::exchange(link_.transaction, &together_)),
        name_(name),
        options_(options),
        publish_(publish),
        format_(format),
        reading_{&package,
                 options,
                 format.name,
                 [this](std::uint64_t bytes) { check_room(bytes); },
                 [this](std::uint64_t bytes) {
                   refuse_table_options(options_);
                   check_room(bytes);
                 },
                 [this](const TableShape& shape) -> const Table& { return draft(shape); }} {
    if (!options.all_tensors) begin(name);
  }

  void load() {
    Package& package = *reading_.package;
    if (!package.member().empty() && package.arrays().empty() && options_.member.empty())
      reading_.choices.push_back("member " + shown_text(package.member(), 200));
    if (options_.has_key_file() && (format_.takes & Format::kKeyFile) != 0) {
      Package keys(options_.keys, "", {}, package.budget());
      read_npy_keys(keys.input(), reading_);
    }
    format_.read(reading_);
    package.finish();
    if (objects_.empty()) reading_.input().reject("it has no tensor with values");
    if (reading_.sparse) {
      const BatchSlot slot{reading_.sparse->view()};
      objects_.back().publication.draft_image(kSparseObject, {&slot, 1});
    }
    take_choices();
    std::vector<std::string> lines;
    lines.reserve(objects_.size());
    for (const Object& object : objects_) {
      lines.push_back(fmt::format(
          "loaded '{}' from {}: {}{}", object.name, reading_.format,
          object.table != nullptr ? summary_of(*object.table) : summary_of(reading_.sparse->view()),
          object.choices));
    }
    if (options_.progress) options_.progress(1);
    for (Object& object : objects_) object.publication.commit(Publication::Source::kFile);
    outer_ != nullptr ? outer_->add(std::move(together_)) : together_.commit(link_);
    if (options_.summary) std::ranges::for_each(lines, options_.summary);
  }

 private:
  struct Object {
    std::string name;
    Publication publication;
    const Table* table = nullptr;
    std::string choices = {};
  };

  void begin(const std::string& name) {
    check_name("name", name);
    if (std::ranges::count(objects_, name, &Object::name) > 0)
      fail(MVD_BAD_FILE, "two tensors would have the name '{}'", name);
    objects_.push_back({name, {link_, name, publish_}});
  }

  void check_room(std::uint64_t bytes) const {
    objects_.empty() ? check_headroom(bytes) : objects_.back().publication.check_room(bytes);
  }

  void take_choices() {
    for (const std::string& choice : std::exchange(reading_.choices, {}))
      objects_.back().choices += "; " + choice;
  }

  // `given` has the file's rows.
  void describe_keys(mvd_key_type type, mvd_table_spec& given) const {
    const auto [by, max_keys, ttl] = options_.eviction;
    if (options_.capacity > 0 && options_.grows)
      fail(MVD_INVALID, "a table with --grow has no --capacity");
    if (options_.capacity > 0 && options_.capacity < given.rows)
      fail(MVD_INVALID, "--capacity is {}, but there are {} rows", options_.capacity, given.rows);
    if (max_keys > 0 && max_keys < given.rows)
      fail(MVD_INVALID, "--max-keys is {}, but there are {} rows", max_keys, given.rows);
    const std::uint64_t capacity = options_.capacity > 0      ? options_.capacity
                                   : options_.is_open_ended() ? 0
                                                              : reading_.capacity.value_or(1);
    given.kind = MVD_KIND_KEYED;
    given.rows = capacity > 0 ? std::max(given.rows, capacity) : 0;
    given.key_type = type;
    given.evict = by;
    given.max_keys = max_keys;
    given.ttl = ttl;
    given.admit_after = options_.admit_after;
  }

  const Table& draft(const TableShape& shape) {
    if (options_.all_tensors) begin(name_ + "." + shape.tensor);
    Object& object = objects_.back();
    take_choices();
    if (!shape.key_type && (options_.capacity > 0 || options_.is_open_ended())) {
      fail(
          MVD_INVALID, "{} to a keyed table; name its keys with --keys",
          options_.capacity > 0 ? "--capacity applies" : "--grow, --evict and --admit-after apply");
    }
    mvd_table_spec given{};
    given.kind = shape.is_vector ? MVD_KIND_ARRAY : MVD_KIND_MATRIX;
    given.rows = shape.rows;
    if (shape.key_type) describe_keys(*shape.key_type, given);
    given.cols = shape.cols;
    given.type = shape.type;
    given.lifetime = publish_.lifetime;
    const bool can_train = !options_.all_tensors || is_floating(mvd_value_type(shape.type));
    given.optimizer = can_train ? options_.optimizer.c_str() : nullptr;
    given.placement = options_.placement.form;
    given.node = options_.placement.node;
    if ((given.rows == 0 && !shape.key_type) || given.cols == 0)
      fail(MVD_BAD_FILE, "its array is {} x {}, and a table cannot be empty", shape.rows,
           shape.cols);
    Spec spec = checked_spec(object.name, given);
    if (spec.grows()) spec.most_keys = shape.rows;
    // Integers that were floats could not start as those did.
    if (shape.key_type && reading_.init && (!options_.type || is_floating(spec.type))) {
      std::tie(spec.init, spec.init_a, spec.init_b, spec.seed, spec.generator) = *reading_.init;
      spec.is_loaded = true;
      check_initial_values(object.name, spec);
    }
    return *(object.table = &object.publication.draft_table(spec));
  }

  Transaction together_;
  DaemonLink link_;
  Transaction* const outer_;  // the caller's, if any
  const std::string& name_;
  const FileOptions& options_;
  const mvd_publish_options& publish_;
  const Format& format_;
  Reading reading_;
  std::deque<Object> objects_;
};

}  // namespace

void fill_table(Reading& reading, TableShape shape, Blocks blocks,
                const std::function<void(const Dense&)>& give) {
  if (!reading.keys) return fill_rows(reading.draft(shape), mvd_range(0, shape.rows), blocks, give);
  KeyList& keys = *reading.keys;
  if (keys.size() != shape.rows)
    reading.input().reject("it has {} rows, but there are {} keys", shape.rows, keys.size());
  shape.key_type = keys.has_strings() ? MVD_KEY_STRING : MVD_KEY_INTEGER;
  const Table& table = reading.draft(shape);
  mvd_rows rows = listed(table.spec(), keys.ids());
  if (reading.has_signed_keys && !keys.has_strings()) rows.form = MVD_ROWS_I64;
  fill_rows(table, rows, blocks, give);
  if (table.run(op::CountKeys()) < keys.size()) {
    keys.sort(reading.has_signed_keys);
    const auto twice = std::ranges::adjacent_find(
        keys.ids(),
        [&](std::uint64_t a, std::uint64_t b) { return is_same_key(table.spec(), a, b); });
    if (twice != keys.ids().end())
      reading.input().reject("two of its rows have the key {}", shown_id(rows, *twice));
  }
  finish_keys(table, keys.size(), signs_of(rows));
}

SparseData read_sparse(const std::string& path, const FileOptions& options) {
  refuse_table_options(options);
  Package package(path, options.member, options.progress, own_budget);
  const Format& format = format_to_read(package, options);
  Reading reading{&package,
                  options,
                  format.name,
                  check_headroom,
                  check_headroom,
                  [](const TableShape&) -> const Table& {
                    fail(MVD_INVALID, "the file is dense; load it as a table");
                  }};
  format.read(reading);
  package.finish();
  if (!reading.sparse) reading.input().reject("it has no sparse matrix");
  if (options.progress) options.progress(1);
  return std::move(*reading.sparse);
}

void load(const DaemonLink& link, const std::string& name, const std::string& path,
          const FileOptions& options, const mvd_publish_options& publish) {
  Package package(path, options.member, options.progress, [&] {
    const Json budget = link.ask(control::Report()).body.at("memory_budget");
    return budget.is_null() ? own_budget() : budget.get<std::uint64_t>();
  });
  Loader(link, name, package, format_to_read(package, options), options, publish).load();
}

}  // namespace mvd::core
