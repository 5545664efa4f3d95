#pragma once

#include <mvd/mvd.h>

#include <string>

#include "simd/largest.h"
#include "store/ids.h"
#include "store/layout.h"
#include "store/lists.h"
#include "store/string_keys.h"

namespace mvd::core {

enum class Verb : std::uint8_t { kGet, kSet, kAdd };

// The arguments of a get, set or add. Set and add only read `values`.
struct Call {
  Verb verb;
  mvd_rows rows;
  mvd_type type;
  std::byte* values;
  std::size_t count;
  std::uint8_t* found = nullptr;  // for a keyed Get: null, or one for each key
};

// A table's name and shape, which is all that checking a call takes.
class Schema {
 public:
  Schema(std::string name, const Spec& spec) : name_(std::move(name)), spec_(spec), layout_(spec) {}

  // Throws if any argument is wrong; touches no row.
  void check(const Call& call) const;

  // The parts of that check. A selection's form and range, which returns how many rows it has:
  std::uint64_t check_rows(const mvd_rows& rows) const;
  // that it has strings if, and only if, the table has:
  void check_key_type(const mvd_rows& rows) const;
  // that its ids are rows of the table:
  void check_ids(const mvd_rows& rows) const;
  [[noreturn]] void reject_id(const mvd_rows& rows, std::size_t position) const;
  // that elements of `type` are the table's:
  void check_type(mvd_type type) const {
    check_buffer({Verb::kGet, {}, type, nullptr, 0}, spec_.type, 0, 0);
  }
  // that a buffer holds `rows` x `cols` elements of the type `wanted`:
  void check_buffer(const Call& call, mvd_type wanted, std::uint64_t rows,
                    std::uint64_t cols) const;
  // that a narrow table can take the write.
  void check_narrow(const Call& call) const;

  // Throws unless the table is keyed. `action` is what was asked for, such as "erase keys from".
  void check_keyed(const char* action) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Spec& spec() const { return spec_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] bool is_keyed() const { return spec_.kind == MVD_KIND_KEYED; }

 protected:
  const std::string name_;
  const Spec spec_;
  const Layout layout_;

 private:
  const Largest largest_ = largest_loop();
};

}  // namespace mvd::core
