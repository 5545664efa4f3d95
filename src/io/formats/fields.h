// The fields of a line of CSV, and the numbers in them.
#pragma once

#include <string>
#include <string_view>

#include "io/formats/cursor.h"

namespace mvd::core {

// Quotes are as in RFC 4180, but must end on their line. A delimiter of ' ' is any run of blanks.
class Fields {
 public:
  // Spreadsheets fill a line up with empty fields, which do not count.
  Fields(std::string_view line, char delimiter) : rest_(line), delimiter_(delimiter) {
    while (!rest_.empty() && (rest_.back() == delimiter || is_blank(rest_.back())))
      rest_.remove_suffix(1);
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }

  // It lasts until the next call.
  std::string_view next() {
    while (!rest_.empty() && is_blank(rest_[0])) rest_.remove_prefix(1);
    if (rest_.starts_with('"')) [[unlikely]] {
      if (try_unquote()) return unquoted_;
      // Files with tabs are often written with no quoting at all.
      if (delimiter_ != '\t')
        throw BadLine("the quotes of {} do not end with a field of this line", shown_text(rest_));
    }
    std::size_t end = 0;
    while (end < rest_.size() && !ends_field(rest_[end])) ++end;
    std::string_view field = rest_.substr(0, end);
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    while (!field.empty() && is_blank(field.back())) field.remove_suffix(1);
    return field;
  }

 private:
  [[nodiscard]] bool is_blank(char c) const {
    return c == ' ' || (c == '\t' && delimiter_ != '\t');
  }
  [[nodiscard]] bool ends_field(char c) const {
    return c == delimiter_ || (c == '\t' && delimiter_ == ' ');
  }

  bool try_unquote() {
    unquoted_.clear();
    for (std::size_t at = 1; at < rest_.size(); ++at) {
      if (rest_[at] == '"' && rest_.substr(++at, 1) != "\"") {
        while (at < rest_.size() && !ends_field(rest_[at]) && is_blank(rest_[at])) ++at;
        if (at < rest_.size() && !ends_field(rest_[at])) return false;
        rest_.remove_prefix(std::min(at + 1, rest_.size()));
        return true;
      }
      unquoted_ += rest_[at];
    }
    return false;
  }

  std::string_view rest_;
  const char delimiter_;
  std::string unquoted_;
};

// Calls take(text) for the field, or for each item if it is a list such as pandas writes: [1, 2].
template <class Take>
void for_each_item(std::string_view field, const Take& take) {
  if (!field.starts_with('[') || !field.ends_with(']')) [[likely]]
    return take(field);
  field = field.substr(1, field.size() - 2);
  for (std::size_t at = 0, end = 0;
       (at = field.find_first_not_of(", ", end)) != std::string_view::npos;) {
    end = field.find_first_of(", ", at);
    take(field.substr(at, end - at));
  }
}

}  // namespace mvd::core
