// NumPy's .npy: a magic string, a version, a Python dictionary that describes the array, the array.
#include <fmt/format.h>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include <array>
#include <cctype>

#include "io/formats/elements.h"
#include "io/formats/format.h"

namespace mvd::core {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// What NumPy writes of Python is JSON with other punctuation.
nlohmann::json parse_python(std::string text) {
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; });
  constexpr std::array<std::array<const char*, 2>, 9> kSpellings = {{{"'", "\""},
                                                                     {"L,", ","},
                                                                     {"L)", ")"},
                                                                     {",)", ")"},
                                                                     {",}", "}"},
                                                                     {"(", "["},
                                                                     {")", "]"},
                                                                     {"True", "true"},
                                                                     {"False", "false"}}};
  for (const auto& [python, json] : kSpellings) boost::replace_all(text, python, json);
  return nlohmann::json::parse(text, nullptr, false);
}

Scalar npy_scalar(const Input& input, const nlohmann::json& description) {
  if (!description.is_string()) input.reject("the array holds records, and a table plain numbers");
  const std::string name = description;
  const bool is_plain =
      name.size() == 3 && std::string_view("<>|=").find(name[0]) != std::string::npos;
  const std::size_t bytes = is_plain ? name[2] - '0' : 0;
  if (bytes <= 8 && std::has_single_bit(bytes)) {
    const bool big_endian = name[0] == '>';
    if (name[1] == 'f' && bytes > 1) return {Scalar::kFloat, bytes, big_endian};
    if (name[1] == 'i') return {Scalar::kSigned, bytes, big_endian};
    if (name[1] == 'u' || name[1] == 'b') return {Scalar::kUnsigned, bytes, big_endian};
  }
  if (name.size() > 1 && name[1] == 'c') input.reject("complex values are not supported");
  input.reject("the array's type is {}, and a table holds floats or integers of up to 64 bits",
               shown_text(name));
}

StoredArray read_npy_header(Input& input) {
  const auto start = input.read<std::array<char, 8>>("its header");
  if (std::string_view(start.data(), 2) == "PK")
    input.reject("it is a zip archive, such as .npz; save one array with numpy.save");
  if (std::string_view(start.data(), kNpyMagic.size()) != kNpyMagic)
    input.reject("it is no .npy file: it begins with {}", shown_text({start.data(), start.size()}));
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3)
    input.reject("it is of .npy version {}; 1 to 3 are known", version);
  const std::uint32_t length = version == 1 ? input.read<std::uint16_t>("its header")
                                            : input.read<std::uint32_t>("its header");
  constexpr std::uint32_t kLongest = 1 << 20;
  if (length > kLongest)
    input.reject("its header of {} bytes is past the limit of {}", length, kLongest);
  std::string text(length, '\0');
  input.read(text.data(), length, "its header");
  nlohmann::json header = parse_python(text);
  if (!header.is_object() || !header.contains("descr") || !header["fortran_order"].is_boolean() ||
      !is_shape(header["shape"])) {
    input.reject("its header is damaged: {}", shown_text(text));
  }
  return {"the array", npy_scalar(input, header["descr"]), header["shape"],
          header["fortran_order"]};
}

void write_npy_header(Output& output, std::string_view type,
                      const std::vector<std::uint64_t>& shape) {
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  constexpr std::size_t kBefore = kNpyMagic.size() + 4;
  header.append(63 - (kBefore + header.size()) % 64, ' ') += '\n';  // the array starts a cache line
  output.write(kNpyMagic);
  output.write_value(std::array<std::uint8_t, 2>{1, 0});
  output.write_value(static_cast<std::uint16_t>(header.size()));
  output.write(header);
}

}  // namespace

void read_npy(Reading& reading) {
  read_table(reading, read_npy_header(reading.input));
  reading.input.expect_end("the array");
}

std::vector<std::uint64_t> read_npy_keys(Input& input) {
  std::vector<std::uint64_t> keys = read_keys(input, read_npy_header(input));
  input.expect_end("the array");
  return keys;
}

void write_npy(Output& output, const Scan& table, const FileOptions& options) {
  const mvd_type type = table.spec().type;
  write_npy_header(output, fmt::format("{}{}", is_floating(type) ? 'f' : 'i', element_bytes(type)),
                   stored_shape(table));
  write_rows(output, table, options);
}

void write_npy_keys(Output& output, const std::vector<std::uint64_t>& keys) {
  write_npy_header(output, "u8", {keys.size()});
  output.write(keys.data(), keys.size() * sizeof(std::uint64_t));
}

}  // namespace mvd::core
