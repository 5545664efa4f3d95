// Multiverso's key-value table. It has no capacity and a keyed table has, so it is a series of
// keyed tables that grow eightfold. Adds go to the newest, and a key's value is its sum over all of
// them.
#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <vector>

#include "elements.h"
#include "world.h"

namespace multiverso::detail {

class Sums {
 public:
  explicit Sums(Type type)
      : type_(type), table_type_(table_type(type)), number_(World::current().next_worker_table()) {}

  static mvd::TableSpec levels_spec() {
    return {.kind = mvd::Kind::array, .rows = kLevels, .cols = 1, .type = mvd::Type::i32};
  }

  void get(std::span<const std::uint64_t> keys, void* values) {
    const auto read = [&] {
      const std::lock_guard lock(mutex_);
      catch_up();
      visit_type(type_, [&]<class T>(T) {
        T* const sums = static_cast<T*>(values);
        std::fill_n(sums, keys.size(), T{0});
        std::vector<T> part(keys.size());
        for (const mvd::Table& level : levels_) {
          visit_buffer(type_, part.data(), part.size(), [&](auto out) { level.get(keys, out); });
          for (std::size_t i = 0; i < part.size(); ++i) sums[i] = static_cast<T>(sums[i] + part[i]);
        }
      });
    };
    World::of(number_).run(Call::kGet, read);
  }

  // A key at a time, since a batch that finds the table full may be partly done.
  void add(std::span<const std::uint64_t> keys, const void* values) {
    const auto write = [&] {
      const std::lock_guard lock(mutex_);
      catch_up();
      if (levels_.empty()) open_level();
      for (std::size_t i = 0; i < keys.size();) {
        const mvd_status status =
            mvd_add(levels_.back().handle(), mvd_unsigned_ids64(&keys[i], 1),
                    static_cast<mvd_type>(table_type_),
                    static_cast<const std::byte*>(values) + i * bytes_of(type_), 1);
        if (status == MVD_OK) {
          ++i;
        } else if (status == MVD_FULL && levels_.size() < kLevels) {
          open_level();
        } else {
          refuse("{}", mvd_last_error());
        }
      }
    };
    World::of(number_).run(Call::kAdd, write);
  }

 private:
  static constexpr std::size_t kLevels = 7;  // the last has room for 2^30 keys

  void catch_up() {
    if (!in_use_) in_use_ = World::of(number_).open(number_.table, levels_spec());
    std::array<std::int32_t, kLevels> used{};
    in_use_->get(used);
    while (levels_.size() < kLevels && used[levels_.size()] != 0) open_level();
  }

  void open_level() {
    const std::size_t level = levels_.size();
    levels_.push_back(World::of(number_).ensure(fmt::format("{}.{}", number_.table, level),
                                                {.kind = mvd::Kind::keyed,
                                                 .rows = std::uint64_t{4096} << 3 * level,
                                                 .cols = 1,
                                                 .type = table_type_}));
    in_use_->set(mvd::Rows::range(level, 1), std::array{1});
  }

  const Type type_;
  const mvd::Type table_type_;
  const World::Number number_;
  std::mutex mutex_;
  std::optional<mvd::Table> in_use_;  // 1 for each level that exists
  std::vector<mvd::Table> levels_;
};

void NewSumsServer() {
  or_exit("creating a table",
          [] { World::current().serve([](int) { return Sums::levels_spec(); }); });
}

std::shared_ptr<Sums> NewSumsWorker(Type type) {
  return or_exit("creating a table", [&] { return std::make_shared<Sums>(type); });
}

void Get(Sums& table, const std::uint64_t* keys, std::size_t count, void* values) {
  or_exit("Get", [&] { table.get({keys, count}, values); });
}

void Add(Sums& table, const std::uint64_t* keys, std::size_t count, const void* values,
         std::size_t value_count) {
  or_exit("Add", [&] {
    if (value_count != count) refuse("there are {} keys, but {} values", count, value_count);
    table.add({keys, count}, values);
  });
}

}  // namespace multiverso::detail
