// Tables with a line of text for each row, whose length nobody knows until the end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/formats/lines.h"

namespace mvd::core {

// Keyed rows go into the table a piece at a time. Others wait until they can be counted.
class TextRows {
 public:
  enum class Repeated : bool { kRefuse, kKeepFirst };
  struct alignas(64) Piece {
    PackedKeys keys;
    Buffer<std::byte> values;
    std::vector<std::uint64_t> lines;  // of each row, from the piece's start
    std::uint64_t signs = 0;
  };

  // The shape has the rows that are expected, or none.
  TextRows(Reading& reading, const TableShape& shape, Repeated repeated);

  // `parse` fills the key and the row, and stays on the line. It returns false if that has no row.
  using ParseLine = std::function<bool(Cursor& cursor, std::string& key, std::byte* row)>;
  void read_lines(Lines& lines, const ParseLine& parse);

  // The steps of that: memory for a piece's next row; taking it, which may throw BadLine; and, one
  // piece at a time, storing and emptying it. That returns the line of a key that it refuses.
  [[nodiscard]] std::byte* next_row(Piece& piece) const;
  void take_row(Piece& piece, std::string_view key, std::uint64_t line) const;
  std::optional<std::pair<std::uint64_t, std::string>> keep(Piece& piece);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  void finish();

 private:
  void keep_unkeyed(const Piece& piece);

  Reading& reading_;
  TableShape shape_;
  const Repeated repeated_;
  const std::uint64_t row_bytes_;
  const Table* table_ = nullptr;
  Buffer<std::byte> waiting_;  // or, with keys, what a lookup of a piece's gives
  std::uint64_t bytes_checked_ = 4 << 20;
  std::uint64_t count_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t signs_ = 0;
};

// A line for each row: what `print_start` makes of its key or number, and then its values.
using PrintStart = std::function<void(const std::string& key, Text& text)>;
void write_text_rows(Output& output, const Scan& table, const FileOptions& options, char separator,
                     const PrintStart& print_start);
std::string key_text(const Scan& table, std::uint64_t row);

}  // namespace mvd::core
