#include "store/lists.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "store/string_keys.h"

namespace mvd::core {

std::string shown_id(const mvd_rows& rows, std::uint64_t id) {
  if (rows.form == kRowsOfStringKeys) return shown_text(string_key(id).text);
  const bool is_signed = rows.form == MVD_ROWS_I32 || rows.form == MVD_ROWS_I64;
  return is_signed ? std::to_string(static_cast<std::int64_t>(id)) : std::to_string(id);
}

void check_optional_list(const mvd_rows& list, std::string_view what) {
  if (list.form == MVD_ROWS_ALL && list.count == 0) return;
  if (!has_ids(list) || list.form > MVD_ROWS_U64)
    fail(MVD_INVALID, "{} must be a list of integers", what);
  if (list.count > 0 && is_null_or_misaligned(list.ids, ids_of(list).stride()))
    fail(MVD_INVALID, "the pointer to {} is null or misaligned", what);
  if (list.count > kMaxTableBytes / sizeof(std::uint64_t))
    fail(MVD_LIMIT, "{} are {}, which no memory holds", what, list.count);
}

void check_offsets(const mvd_rows& list, std::uint64_t count, std::string_view what,
                   std::string_view things) {
  const Ids offsets = ids_of(list);
  const auto shown = [&](std::size_t at) { return static_cast<std::int64_t>(offsets[at]); };
  if (offsets.count == 0 || offsets[0] != 0) fail(MVD_INVALID, "{} must begin with 0", what);
  for (std::size_t at = 1; at < offsets.count; ++at) {
    if (shown(at) < shown(at - 1))
      fail(MVD_INVALID, "{} fall from {} to {} at position {}", what, shown(at - 1), shown(at), at);
    if (offsets[at] > count) {
      fail(MVD_INVALID, "{} reach {} at position {}, which overruns the {} {}", what, shown(at), at,
           count, things);
    }
  }
  if (offsets[offsets.count - 1] != count) {
    fail(MVD_INVALID, "{} end at {}, but there are {} {}; the last one says where those end", what,
         shown(offsets.count - 1), count, things);
  }
}

}  // namespace mvd::core
