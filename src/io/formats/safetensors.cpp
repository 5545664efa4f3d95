// Safetensors: the length of a JSON header, the header, and the tensors at the offsets that it
// gives.
#include <fmt/format.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/limits.h"
#include "base/scope_exit.h"
#include "io/formats/elements.h"
#include "io/formats/format.h"

namespace mvd::core {
namespace {

using Tensors = nlohmann::json;

// Our own files say in their metadata which tensors have the rows and the keys, what those are, how
// many the table could hold, what an absent key read as, and a narrow table's type.
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kRowsNote = "mvd.rows";
constexpr const char* kKeysNote = "mvd.keys";
constexpr const char* kKeyTypeNote = "mvd.key_type";
constexpr const char* kCapacityNote = "mvd.capacity";
constexpr const char* kInitNote = "mvd.init";
constexpr const char* kTypeNote = "mvd.type";

struct Tensor {
  StoredArray array;
  std::uint64_t begin;
  std::uint64_t end;
  std::string name;
};

Tensors parse_tensor_json(const Input& input, std::string_view text) {
  // The format nests three deep, and each level costs memory. Brackets in its strings count too.
  std::int64_t depth = 0;
  for (const char c : text) {
    depth += c == '[' || c == '{' ? 1 : (c == ']' || c == '}') && depth > 0 ? -1 : 0;
    if (depth > 10'000) input.reject("its header is nested too deeply");
  }
  Tensors header = Tensors::parse(text.begin(), text.end(), nullptr, false);
  if (!header.is_object()) input.reject("its header is no JSON object: {}", shown_text(text));
  return header;
}

Tensors read_tensor_header(Input& input) {
  const auto length = input.read<std::uint64_t>("the length of its header");
  if (length > std::min(input.most_left(), kMaxFileHeaderBytes))
    input.reject("it is truncated, or no safetensors file: its header would have {} bytes", length);
  const Buffer<char> text(length);
  input.read(text.data(), length, "its header");
  return parse_tensor_json(input, {text.data(), text.size()});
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
  std::vector<std::string> names;
  for (const auto& item : tensors.items()) names.push_back(item.key());
  return shown_names(names);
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
                json["data_offsets"][1],
                name};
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
    read_init_note(reading.input(), note, reading);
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

// Tensors are read in the file's order, since a compressed stream cannot go back.
class TensorFile {
 public:
  explicit TensorFile(Reading& reading)
      : reading_(reading),
        input_(reading.input()),
        tensors_(read_tensor_header(input_)),
        metadata_(std::move(tensors_[kMetadata])) {
    tensors_.erase(kMetadata);
    body_bytes_ = check_tensors(input_, tensors_);
  }

  void read_one() {
    const FileOptions& options = reading_.options;
    const bool notes_apply = options.tensor.empty() || options.tensor == note(kRowsNote);
    const std::string key_name = options.has_key_file()                ? ""
                                 : options.keys.empty() && notes_apply ? note(kKeysNote)
                                                                       : options.keys;
    std::optional<Tensor> keys;
    if (!key_name.empty()) keys = take_tensor(input_, tensors_, key_name);
    if (tensors_.empty()) input_.reject("it has no tensor of values");
    if (options.tensor.empty() && tensors_.size() > 1) {
      fail(MVD_INVALID, "{} has several tensors; choose one with --tensor, or take --all: {}",
           input_.path(), tensor_names(tensors_));
    }
    const Tensor values =
        take_values(options.tensor.empty() ? std::string(tensors_.begin().key()) : options.tensor);
    read_notes_on_keys(metadata_, reading_);
    if (keys && keys->end > values.begin) {
      read_table(reading_, reach(values), [&] { read_keys_of(*keys); });
    } else {
      if (keys) read_keys_of(*keys);
      read_table(reading_, reach(values));
    }
    finish();
  }

  // In a file of ours, the keys stay with their rows.
  void read_all() {
    std::vector<Tensor> all;
    while (!tensors_.empty()) all.push_back(take_values(std::string(tensors_.begin().key())));
    std::ranges::stable_sort(all, {},
                             [](const Tensor& each) { return std::pair(each.begin, each.end); });
    read_notes_on_keys(metadata_, reading_);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i + 1 < all.size() && all[i].name == note(kKeysNote) &&
          all[i + 1].name == note(kRowsNote))
        read_keys_of(all[i++]);
      read_as_one_of_all(reading_, reach(all[i]), all[i].name);
      reading_.keys.reset();
    }
    finish();
  }

 private:
  [[nodiscard]] std::string note(const char* name) const { return note_in(metadata_, name); }

  Tensor take_values(const std::string& name) {
    Tensor tensor = take_tensor(input_, tensors_, name);
    if (name == note(kRowsNote)) tensor.array.noted_type = table_type_named(note(kTypeNote));
    return tensor;
  }

  const StoredArray& reach(const Tensor& tensor) {
    if (tensor.begin < at_) input_.reject("{} overlaps another", tensor.array.name);
    input_.skip(tensor.begin - std::exchange(at_, tensor.end), "its tensors");
    return tensor.array;
  }

  // Integers are stored as signed, which every reader of the format has; the bits are the same.
  void read_keys_of(const Tensor& tensor) {
    const std::string type = tensor.name == note(kKeysNote) ? note(kKeyTypeNote) : "";
    if (type == "str") {
      input_.blaming([&] { reading_.check_room(tensor.end - tensor.begin); });
      reading_.keys = read_string_keys(input_, reach(tensor));
      return;
    }
    read_keys(input_, reach(tensor), reading_);
    if (tensor.name == note(kKeysNote)) reading_.has_signed_keys = type == "int64";
  }

  void finish() {
    input_.skip(body_bytes_ - at_, "its tensors");
    input_.expect_end("the last tensor");
  }

  Reading& reading_;
  Input& input_;
  Tensors tensors_;  // that have not been taken
  const Tensors metadata_;
  std::uint64_t body_bytes_ = 0;
  std::uint64_t at_ = 0;
};

// The index of a sharded set names the file beside it that has each tensor.
std::set<std::string> files_in_index(Input& input, const FileOptions& options) {
  const std::string_view text = input.preview(std::min(input.most_left(), kMaxFileHeaderBytes));
  Tensors index = parse_tensor_json(input, text);
  const Tensors& places = index["weight_map"];
  if (!places.is_object() || places.empty())
    input.reject("it is JSON, but has no weight_map of a sharded set");
  if (!options.all_tensors && !places.contains(options.tensor)) {
    fail(
        MVD_INVALID, "{} lists {}; choose one with --tensor, or take --all: {}", input.path(),
        options.tensor.empty() ? "several tensors" : "no tensor " + shown_text(options.tensor, 100),
        tensor_names(places));
  }
  std::set<std::string> files;
  for (const auto& item : places.items()) {
    const std::string file = item.value().is_string() ? item.value().get<std::string>() : "";
    if (file.empty() || file.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      input.reject("it gives {} no file in its own folder", shown_text(item.key(), 100));
    if (options.all_tensors || item.key() == options.tensor) files.insert(file);
  }
  return files;
}

void read_tensor_file(Reading& reading) {
  TensorFile file(reading);
  reading.options.all_tensors ? file.read_all() : file.read_one();
}

void read_sharded_set(Reading& reading) {
  Package* const index = reading.package;
  if (!index->member().empty())
    reading.input().reject("it is the index of a sharded set; unpack the archive");
  const ScopeExit restore([&] { reading.package = index; });
  const std::set<std::string> files = files_in_index(reading.input(), reading.options);
  double before = 0;
  for (const std::string& file : files) {
    const auto report = [&](double done) {
      if (reading.options.progress)
        reading.options.progress(
            std::min((before + done) / static_cast<double>(files.size()), kMostDone));
    };
    Package shard(std::filesystem::path(index->path()).replace_filename(file), "", report,
                  index->budget());
    reading.package = &shard;
    read_tensor_file(reading);
    shard.finish();
    ++before;
  }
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

// The length of a header, which has zeros, may begin with a brace too.
bool is_safetensors_index(Input& input) {
  const std::string_view start = input.preview(4096).substr(0, 4096);
  return start.starts_with('{') && start.substr(0, 8).find('\0') == std::string_view::npos &&
         (start.find("\"weight_map\"") != std::string_view::npos ||
          start.find("\"metadata\"") != std::string_view::npos);
}

void read_safetensors(Reading& reading) {
  is_safetensors_index(reading.input()) ? read_sharded_set(reading) : read_tensor_file(reading);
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
  if (spec.is_narrow()) {
    header[kMetadata][kRowsNote] = options.tensor;
    header[kMetadata][kTypeNote] = type_name(spec.stored);
  }
  // The format has no rows with scales. Their values come to the same again.
  const mvd_type type = spec.codec().has_scales() ? spec.type : spec.stored;
  const std::uint64_t value_bytes =
      Codec(type, spec.cols).stored_bytes(checked_bytes(spec.type, table.rows(), spec.cols));
  const std::uint64_t key_bytes = keys.size();
  if (header.contains(options.tensor) || options.tensor == kMetadata || options.keys == kMetadata)
    fail(MVD_INVALID, "the values, the keys and {} need a name each", kMetadata);
  header[options.tensor] = {
      {"dtype", boost::to_upper_copy(std::string(type_name(type)), std::locale::classic())},
      {"shape", stored_shape(table)},
      {"data_offsets", {key_bytes, key_bytes + value_bytes}}};
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  output.write_value(std::uint64_t{text.size()});
  output.write(text);
  output.write(keys.data(), key_bytes);
  write_rows(output, table, type, options);
}

}  // namespace mvd::core
