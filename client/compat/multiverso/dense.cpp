#include "dense.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "elements.h"

namespace multiverso::detail {
namespace {

// Rows that are not in one buffer go through one of about this size, which stays in the cache.
constexpr std::size_t kStagedBytes = 64 << 10;

mvd::TableSpec spec_of(const Shape& shape) {
  return {.kind = shape.is_array ? mvd::Kind::array : mvd::Kind::matrix,
          .rows = checked_count(shape.rows, shape.is_array ? "the size" : "num_row"),
          .cols = checked_count(shape.cols, "num_col"),
          .type = table_type(shape.type)};
}

Updater updater_of(const World& world, const Shape& shape) {
  return shape.type == Type::kFloat || shape.type == Type::kDouble ? world.updater()
                                                                   : Updater::kDefault;
}

std::int32_t id_at(const Rows& rows, std::size_t i) {
  return rows.form == Rows::kAll ? static_cast<std::int32_t>(i) : rows.ids[i];
}

mvd::Rows selection_of(const Rows& rows) {
  return rows.form == Rows::kAll ? mvd::Rows::all() : mvd::Rows(std::span(rows.ids, rows.id_count));
}

}  // namespace

void create_dense(const Shape& shape, double low, double high) {
  World& world = World::current();
  world.serve([&](int table) {
    mvd::TableSpec spec = spec_of(shape);
    spec.init = low == high ? mvd::Init::constant(low) : mvd::Init::uniform(low, high, table);
    spec.optimizer = optimizer_for(updater_of(world, shape), world.workers().count());
    return spec;
  });
}

// The arguments of a call that outlives its caller's.
struct Dense::Copy {
  Rows rows;
  std::vector<std::int32_t> ids;
  std::vector<std::byte> data;  // the values, or the pointers to them
};

World& Dense::open() {
  World& world = World::of(number_);
  std::call_once(opened_, [&] {
    const mvd::TableSpec wanted = spec_of(shape_);
    table_ = world.open(number_.table, wanted);
    updater_ = updater_of(world, shape_);
    if (!shape_.is_sparse) return;
    versions_ =
        world.ensure(fmt::format("{}.versions", number_.table),
                     {.kind = mvd::Kind::array, .rows = wanted.rows, .type = mvd::Type::i64});
  });
  return world;
}

mvd_table* Dense::direct() {
  const bool has_gates = open().gates() != nullptr;
  return has_gates || shape_.is_sparse || updater_ != Updater::kDefault ? nullptr
                                                                        : table_->handle();
}

std::size_t Dense::row_bytes() const { return shape_.cols * bytes_of(shape_.type); }
std::size_t Dense::row_count(const Rows& rows) const {
  return rows.form == Rows::kAll ? shape_.rows : rows.id_count;
}

std::byte* Dense::row_at(const Rows& rows, std::size_t i) const {
  if (rows.form != Rows::kScattered) return static_cast<std::byte*>(rows.data) + i * row_bytes();
  std::byte* row = nullptr;
  std::memcpy(&row, static_cast<const std::byte*>(rows.data) + i * sizeof row, sizeof row);
  return row;
}

// Before a call is copied or held, so that an error comes from the call that caused it.
void Dense::check(const Rows& rows) const {
  const std::size_t size = checked_count(rows.size, "the size");
  const std::size_t ids = checked_count(rows.id_count, "row_ids_n");
  const std::size_t count = rows.form == Rows::kScattered ? 1 : row_count(rows);
  if (shape_.is_array && size != count)
    refuse("the array has {} elements, but the buffer has {}", count, size);
  if (size != count * shape_.cols) {
    refuse("{} rows of {} columns need {} elements, but the buffer has {}", count, shape_.cols,
           count * shape_.cols, size);
  }
  if (row_count(rows) == 0) return;
  if (rows.form == Rows::kScattered && rows.pointer_count != rows.id_count) {
    refuse("there are {} row ids, but {} buffers", ids, rows.pointer_count);
  }
  if (rows.data == nullptr || (ids > 0 && rows.ids == nullptr))
    refuse("the data or the row ids are null");
  for (std::size_t i = 0; i < ids; ++i) {
    if (rows.ids[i] < 0 || rows.ids[i] >= shape_.rows)
      refuse("id {} at position {} is outside the {} rows", rows.ids[i], i, shape_.rows);
    if (rows.form == Rows::kScattered && row_at(rows, i) == nullptr) refuse("buffer {} is null", i);
  }
}

// With the values, the copy has them in one buffer.
std::shared_ptr<Dense::Copy> Dense::copy_of(const Rows& rows, bool with_values) const {
  auto copy = std::make_shared<Copy>(Copy{rows, {rows.ids, rows.ids + rows.id_count}, {}});
  const auto* const given = static_cast<const std::byte*>(rows.data);
  copy->rows.ids = copy->ids.data();
  if (rows.form != Rows::kScattered) {
    if (!with_values) return copy;
    copy->data.assign(given, given + row_count(rows) * row_bytes());
  } else if (with_values) {
    copy->data.reserve(row_count(rows) * row_bytes());
    for (std::size_t i = 0; i < row_count(rows); ++i)
      copy->data.insert(copy->data.end(), row_at(rows, i), row_at(rows, i) + row_bytes());
    copy->rows.form = Rows::kPacked;
    copy->rows.size *= rows.id_count;
  } else {
    copy->data.assign(given, given + row_count(rows) * sizeof(void*));
  }
  copy->rows.data = copy->data.data();
  return copy;
}

int Dense::get(const Rows& rows, const GetOption* option, bool async) {
  World& world = open();
  check(rows);
  const int reader = option != nullptr ? option->worker_id() : world.workers().own_id;
  const auto now = [&] { read(rows, reader); };
  if (!async || world.gates() == nullptr) {
    world.run(Call::kGet, std::cref(now));
    return 0;
  }
  if (world.gates()->try_run(Call::kGet, std::cref(now))) return 0;
  return world.gates()->hold(Call::kGet, [self = shared_from_this(), copy = copy_of(rows, false),
                                          reader] { self->read(copy->rows, reader); });
}

// Unless it is held, an asynchronous Add is applied at once: that costs no more than a copy.
int Dense::add(const Rows& rows, const AddOption* given, bool async) {
  World& world = open();
  check(rows);
  const AddOption option = given != nullptr ? *given : AddOption();
  const auto now = [&] { write(rows, option); };
  if (!async || world.gates() == nullptr) {
    world.run(Call::kAdd, std::cref(now));
    return 0;
  }
  if (world.gates()->try_run(Call::kAdd, std::cref(now))) return 0;
  write({Rows::kPacked, nullptr, 0, nullptr, 0, 0}, option);  // no rows: it only checks the option
  return world.gates()->hold(Call::kAdd, [self = shared_from_this(), copy = copy_of(rows, true),
                                          option] { self->write(copy->rows, option); });
}

// The positions whose rows the reader has not seen as they are. It then counts as having seen them.
std::vector<std::size_t> Dense::take_changed(const Rows& rows, int reader) {
  std::vector<std::int64_t> versions(row_count(rows));
  versions_->get(selection_of(rows), versions);
  const std::lock_guard lock(mutex_);
  std::vector<std::int64_t>& seen = seen_.try_emplace(reader, shape_.rows, -1).first->second;
  std::vector<std::size_t> changed;
  for (std::size_t i = 0; i < versions.size(); ++i) {
    if (versions[i] != seen[id_at(rows, i)]) changed.push_back(i);
  }
  for (const std::size_t i : changed) seen[id_at(rows, i)] = versions[i];
  return changed;
}

// A version is read before its row and raised after it, so a change is never missed.
void Dense::read(const Rows& rows, int reader) {
  const auto get_into = [&](mvd::Rows which, void* data, std::size_t count) {
    visit_buffer(shape_.type, data, count, [&](auto out) { table_->get(which, out); });
  };
  const bool only_changed = shape_.is_sparse && reader != -1;
  if (!only_changed && rows.form != Rows::kScattered)
    return get_into(selection_of(rows), rows.data, rows.size);

  std::vector<std::size_t> positions(only_changed ? 0 : row_count(rows));
  std::iota(positions.begin(), positions.end(), 0);
  if (only_changed) positions = take_changed(rows, reader);
  const std::size_t bytes = row_bytes();
  const std::size_t at_once = std::min(positions.size(), kStagedBytes / bytes + 1);
  std::vector<std::byte> staged(at_once * bytes);
  std::vector<std::int32_t> ids;
  for (std::size_t first = 0; first < positions.size(); first += at_once) {
    ids.resize(std::min(at_once, positions.size() - first));
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = id_at(rows, positions[first + i]);
    get_into(ids, staged.data(), ids.size() * shape_.cols);
    for (std::size_t i = 0; i < ids.size(); ++i)
      std::memcpy(row_at(rows, positions[first + i]), &staged[i * bytes], bytes);
  }
}

void Dense::write(const Rows& rows, const AddOption& option) const {
  const auto apply = [&](mvd::Rows which, void* data, std::size_t count) {
    visit_buffer(shape_.type, data, count, [&](auto values) {
      updater_ == Updater::kDefault ? table_->add(which, values)
                                    : table_->step(which, values, step_for(updater_, option));
    });
  };
  if (row_count(rows) == 0) return apply(selection_of(rows), nullptr, 0);
  if (!shape_.is_sparse && rows.form != Rows::kScattered)
    return apply(selection_of(rows), rows.data, rows.size);

  const std::size_t bytes = row_bytes();
  const auto is_zero = [&](std::byte* row) {
    bool zero = true;
    visit_buffer(shape_.type, row, shape_.cols, [&](auto values) {
      zero = std::ranges::all_of(values, [](auto value) { return value == 0; });
    });
    return zero;
  };
  std::vector<std::byte> staged;
  std::vector<std::int32_t> ids;
  for (std::size_t i = 0; i < row_count(rows); ids.clear(), staged.clear()) {
    for (; i < row_count(rows) && staged.size() < kStagedBytes; ++i) {
      std::byte* const row = row_at(rows, i);
      if (rows.form == Rows::kAll && is_zero(row)) continue;
      ids.push_back(id_at(rows, i));
      staged.insert(staged.end(), row, row + bytes);
    }
    apply(ids, staged.data(), ids.size() * shape_.cols);
    if (versions_) versions_->add(ids, std::vector<std::int64_t>(ids.size(), 1));
  }
}

void NewDenseServer(const Shape& shape, double low, double high) {
  or_exit("creating a table", [&] { create_dense(shape, low, high); });
}

std::shared_ptr<Dense> NewDenseWorker(const Shape& shape) {
  return or_exit("creating a table", [&] { return std::make_shared<Dense>(shape); });
}

int Get(const std::shared_ptr<Dense>& table, const Rows& rows, const GetOption* option,
        bool async) {
  return or_exit("Get", [&] { return table->get(rows, option, async); });
}

int Add(const std::shared_ptr<Dense>& table, const Rows& rows, const AddOption* option,
        bool async) {
  return or_exit("Add", [&] { return table->add(rows, option, async); });
}

}  // namespace multiverso::detail
