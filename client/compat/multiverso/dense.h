// Multiverso's array and matrix tables.
#pragma once

#include <multiverso/detail.h>
#include <mvd/mvd.hpp>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "world.h"

namespace multiverso::detail {

void create_dense(const Shape& shape, double low, double high);

// A worker's side of one. Any thread may call it. Its calls throw, and return a number for Wait.
class Dense : public std::enable_shared_from_this<Dense> {
 public:
  explicit Dense(const Shape& shape)
      : shape_(shape), number_(World::current().next_worker_table()) {}

  [[nodiscard]] const Shape& shape() const { return shape_; }

  int get(const Rows& rows, const GetOption* option, bool async);
  int add(const Rows& rows, const AddOption* given, bool async);

  // The table, if a Get or an Add of packed rows is nothing more than mvd's; else null.
  [[nodiscard]] mvd_table* direct();

 private:
  struct Copy;

  World& open();
  void check(const Rows& rows) const;
  [[nodiscard]] std::size_t row_bytes() const;
  [[nodiscard]] std::size_t row_count(const Rows& rows) const;
  [[nodiscard]] std::byte* row_at(const Rows& rows, std::size_t i) const;
  [[nodiscard]] std::shared_ptr<Copy> copy_of(const Rows& rows, bool with_values) const;

  void read(const Rows& rows, int reader);
  [[nodiscard]] std::vector<std::size_t> take_changed(const Rows& rows, int reader);
  void write(const Rows& rows, const AddOption& option) const;

  const Shape shape_;
  const World::Number number_;
  // Opened at the first call, since a program may make the server table after the worker table.
  std::once_flag opened_;
  std::optional<mvd::Table> table_;
  Updater updater_ = Updater::kDefault;
  // If it is sparse: how often each row has been added to, and what each reader last saw of that.
  std::optional<mvd::Table> versions_;
  std::mutex mutex_;
  std::map<int, std::vector<std::int64_t>> seen_;
};

}  // namespace multiverso::detail
