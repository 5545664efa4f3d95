// Safetensors: the length of a JSON header, the header, and the tensors at the offsets that it
// gives.
#include <fmt/format.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/limits.h"
#include "io/formats/elements.h"
#include "io/formats/format.h"

namespace mvd::core {
namespace {

using Tensors = nlohmann::json;

// Our own files say in their metadata which tensors have the rows and the keys, what those are, how
// many the table could hold, and what an absent key read as.
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kRowsNote = "mvd.rows";
constexpr const char* kKeysNote = "mvd.keys";
constexpr const char* kKeyTypeNote = "mvd.key_type";
constexpr const char* kCapacityNote = "mvd.capacity";
constexpr const char* kInitNote = "mvd.init";

struct Tensor {
  StoredArray array;
  std::uint64_t begin;
  std::uint64_t end;
};

Tensors read_tensor_header(Input& input) {
  const auto length = input.read<std::uint64_t>("the length of its header");
  if (length > std::min(input.most_left(), kMaxFileHeaderBytes))
    input.reject("it is truncated, or no safetensors file: its header would have {} bytes", length);
  const Buffer<char> text(length);
  input.read(text.data(), length, "its header");
  // The format nests three deep, and each level costs memory. Brackets in its strings count too.
  std::int64_t depth = 0;
  for (const char c : text) {
    depth += c == '[' || c == '{' ? 1 : (c == ']' || c == '}') && depth > 0 ? -1 : 0;
    if (depth > 10'000) input.reject("its header is nested too deeply");
  }
  Tensors header = Tensors::parse(text.begin(), text.end(), nullptr, false);
  if (!header.is_object())
    input.reject("its header is no JSON object: {}", shown_text({text.data(), text.size()}));
  return header;
}

Scalar tensor_scalar(const Input& input, const std::string& name, const std::string& type) {
  static constexpr std::array<std::pair<std::string_view, Scalar>, 13> kScalars = {
      {{"F16", {Scalar::kFloat, 2}},
       {"BF16", {Scalar::kBrainFloat, 2}},
       {"F32", {Scalar::kFloat, 4}},
       {"F64", {Scalar::kFloat, 8}},
       {"I8", {Scalar::kSigned, 1}},
       {"I16", {Scalar::kSigned, 2}},
       {"I32", {Scalar::kSigned, 4}},
       {"I64", {Scalar::kSigned, 8}},
       {"U8", {Scalar::kUnsigned, 1}},
       {"U16", {Scalar::kUnsigned, 2}},
       {"U32", {Scalar::kUnsigned, 4}},
       {"U64", {Scalar::kUnsigned, 8}},
       {"BOOL", {Scalar::kUnsigned, 1}}}};
  for (const auto& [known, scalar] : kScalars) {
    if (type == known) return scalar;
  }
  input.reject("{} has the type {}, which is not supported", name, shown_text(type));
}

std::string tensor_names(const Tensors& tensors) {
  constexpr std::size_t kListed = 8;
  std::vector<std::string> names;
  for (auto at = tensors.begin(); at != tensors.end() && names.size() < kListed; ++at)
    names.push_back(shown_text(at.key(), 100));
  return fmt::format(
      "{}{}", fmt::join(names, ", "),
      tensors.size() > kListed ? fmt::format(" and {} more", tensors.size() - kListed) : "");
}

// Where the last tensor ends. Throws unless each is described as the format demands.
std::uint64_t check_tensors(const Input& input, Tensors& tensors) {
  std::uint64_t last = 0;
  for (const auto& item : tensors.items()) {
    Tensors& tensor = item.value();
    if (!tensor.is_object() || !tensor["dtype"].is_string() || !is_shape(tensor["shape"]) ||
        !is_shape(tensor["data_offsets"]) || tensor["data_offsets"].size() != 2) {
      input.reject("its header does not give {} a type, a shape and two offsets",
                   shown_text(item.key()));
    }
    last = std::max(last, tensor["data_offsets"][1].get<std::uint64_t>());
  }
  if (last > input.most_left())
    input.reject("the file is truncated: its header promises {} bytes of tensors", last);
  return last;
}

Tensor take_tensor(const Input& input, Tensors& tensors, const std::string& name) {
  if (!tensors.contains(name)) {
    fail(MVD_INVALID, "{} has no tensor {}; it has {}", input.path(), shown_text(name, 100),
         tensors.empty() ? "no other" : tensor_names(tensors));
  }
  const Tensors& json = tensors[name];
  const std::string shown = "tensor " + shown_text(name, 100);
  Tensor tensor{{shown, tensor_scalar(input, shown, json["dtype"]), json["shape"]},
                json["data_offsets"][0],
                json["data_offsets"][1]};
  const std::uint64_t bytes = tensor.array.checked_bytes(input);
  if (tensor.begin > tensor.end || tensor.end - tensor.begin != bytes) {
    input.reject("{} needs {} bytes, but its offsets are {} and {}", shown, bytes, tensor.begin,
                 tensor.end);
  }
  tensors.erase(name);
  return tensor;
}

std::string note_in(const Tensors& metadata, const char* name) {
  return metadata.contains(name) && metadata[name].is_string() ? metadata[name].get<std::string>()
                                                               : "";
}

void read_notes_on_keys(const Tensors& metadata, Reading& reading) {
  const std::string text = note_in(metadata, kCapacityNote);
  if (std::uint64_t capacity = 0;
      std::from_chars(text.data(), text.data() + text.size(), capacity).ec == std::errc())
    reading.capacity = capacity;
  if (const std::string note = note_in(metadata, kInitNote); !note.empty())
    read_init_note(reading.input, note, reading);
}

// The format has no text, so a tensor of bytes holds them as a JSON list.
KeyList read_string_keys(Input& input, const StoredArray& array) {
  const Buffer<char> text(array.checked_bytes(input));
  input.read(text.data(), text.size(), array.name);
  PackedKeys packed;
  const auto take = [&](int depth, Tensors::parse_event_t event, const Tensors& value) {
    if (depth == 0) return true;
    if (event != Tensors::parse_event_t::value || !value.is_string())
      input.reject("{} is no JSON list of strings", array.name);
    input.blaming([&] { pack_string(value.get_ref<const std::string&>(), packed); });
    return false;
  };
  if (!Tensors::parse(text.begin(), text.end(), take, false).is_array())
    input.reject("{} is no JSON list of strings", array.name);
  return {MVD_KEY_STRING, std::move(packed)};
}

// Integers are stored as signed, which every reader of the format has; the bits are the same.
void read_key_tensor(const Tensors& metadata, const std::string& name, const StoredArray& array,
                     Reading& reading) {
  if (reading.keys && reading.keys->has_strings()) {
    reading.keys = read_string_keys(reading.input, array);
    return;
  }
  read_keys(reading.input, array, reading);
  if (name == note_in(metadata, kKeysNote))
    reading.has_signed_keys = note_in(metadata, kKeyTypeNote) == "int64";
}

// Whole, and with spaces that keep the rows aligned.
std::string string_keys_text(const KeyList& keys) {
  std::string text = "[";
  for (const std::uint64_t key : keys.ids())
    (text += text.size() > 1 ? "," : "") += Tensors(string_key(key).text).dump();
  text += ']';
  return text.append(-text.size() % 8, ' ');
}

}  // namespace

void read_safetensors(Reading& reading) {
  Input& input = reading.input;
  const FileOptions& options = reading.options;
  Tensors tensors = read_tensor_header(input);
  const Tensors metadata = std::move(tensors[kMetadata]);
  tensors.erase(kMetadata);
  const std::uint64_t body_bytes = check_tensors(input, tensors);

  const bool notes_apply = options.tensor.empty() || options.tensor == note_in(metadata, kRowsNote);
  const std::string key_name = options.has_key_file()                ? ""
                               : options.keys.empty() && notes_apply ? note_in(metadata, kKeysNote)
                                                                     : options.keys;
  std::optional<Tensor> keys;
  if (!key_name.empty()) keys = take_tensor(input, tensors, key_name);
  if (tensors.empty()) input.reject("it has no tensor of values");
  if (options.tensor.empty() && tensors.size() > 1) {
    fail(MVD_INVALID, "{} has several tensors; choose one with --tensor: {}", input.path(),
         tensor_names(tensors));
  }
  const Tensor values = take_tensor(
      input, tensors, options.tensor.empty() ? std::string(tensors.begin().key()) : options.tensor);
  read_notes_on_keys(metadata, reading);

  // In the file's order, since a gzip stream cannot go back.
  std::uint64_t at = 0;
  const auto reach = [&](const Tensor& tensor) {
    if (tensor.begin < at) input.reject("{} overlaps another", tensor.array.name);
    input.skip(tensor.begin - std::exchange(at, tensor.end), "its tensors");
    return tensor.array;
  };
  const bool keys_come_first = keys && keys->end <= values.begin;
  if (keys) {
    const bool has_strings =
        key_name == note_in(metadata, kKeysNote) && note_in(metadata, kKeyTypeNote) == "str";
    reading.keys.emplace(has_strings ? MVD_KEY_STRING : MVD_KEY_INTEGER, PackedKeys());
  }
  if (keys_come_first) read_key_tensor(metadata, key_name, reach(*keys), reading);
  read_table(reading, reach(values));
  if (keys && !keys_come_first) read_key_tensor(metadata, key_name, reach(*keys), reading);
  input.skip(body_bytes - at, "its tensors");
  input.expect_end("the last tensor");
}

void write_safetensors(Output& output, const Scan& table, const FileOptions& options) {
  const Spec& spec = table.spec();
  Tensors header;
  std::string strings;
  std::span<const std::byte> keys;
  if (spec.kind == MVD_KIND_KEYED) {
    header[kMetadata][kCapacityNote] = std::to_string(spec.rows);
    header[kMetadata][kInitNote] = init_note(spec);
  }
  if (spec.kind == MVD_KIND_KEYED && !options.has_key_file()) {
    const std::string name = !options.keys.empty() ? options.keys : options.tensor + ".keys";
    if (spec.has_strings()) strings = string_keys_text(table.keys());
    keys =
        spec.has_strings() ? std::as_bytes(std::span(strings)) : std::as_bytes(table.keys().ids());
    header[kMetadata][kRowsNote] = options.tensor;
    header[kMetadata][kKeysNote] = name;
    header[kMetadata][kKeyTypeNote] = spec.has_strings()         ? "str"
                                      : table.keys().is_signed() ? "int64"
                                                                 : "uint64";
    header[name] = {{"dtype", spec.has_strings() ? "U8" : "I64"},
                    {"shape", Tensors::array({spec.has_strings() ? keys.size() : table.rows()})},
                    {"data_offsets", {0, keys.size()}}};
  }
  const std::uint64_t key_bytes = keys.size();
  if (header.contains(options.tensor) || options.tensor == kMetadata || options.keys == kMetadata)
    fail(MVD_INVALID, "the values, the keys and {} need a name each", kMetadata);
  header[options.tensor] = {
      {"dtype", boost::to_upper_copy(std::string(type_name(spec.type)), std::locale::classic())},
      {"shape", stored_shape(table)},
      {"data_offsets", {key_bytes, key_bytes + checked_bytes(spec.type, table.rows(), spec.cols)}}};
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  output.write_value(std::uint64_t{text.size()});
  output.write(text);
  output.write(keys.data(), key_bytes);
  write_rows(output, table, options);
}

}  // namespace mvd::core
