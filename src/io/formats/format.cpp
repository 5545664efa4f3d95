#include "io/formats/format.h"

#include <fmt/format.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>

namespace mvd::core {
namespace {

const std::vector<Format>& all_formats() {
  // Never destroyed, since a program may save from its own destructors.
  static const auto& formats = *new std::vector<Format>{
      {"mtx", {".mtx", ".mm"}, read_matrix_market, write_matrix_market, write_matrix_market},
      {"libsvm", {".svm", ".libsvm"}, read_libsvm, write_libsvm, nullptr},
      {"bmat", {".bmat"}, read_bmat, write_bmat, nullptr},
      {"bmat-text", {}, read_bmat, write_bmat_text, nullptr},
      {"npy", {".npy"}, read_npy, nullptr, write_npy},
      {"safetensors", {".safetensors"}, read_safetensors, nullptr, write_safetensors}};
  return formats;
}

std::string extension_of(const std::string& path) {
  const std::filesystem::path lower = boost::to_lower_copy(path, std::locale::classic());
  return lower.extension() == ".gz" ? lower.stem().extension() : lower.extension();
}

const Format& find_format(const std::string& path, const std::string& given) {
  const std::string name = boost::to_lower_copy(given, std::locale::classic());
  const std::string extension = name.empty() ? extension_of(path) : "." + name;
  for (const Format& format : all_formats()) {
    if (name == format.name || std::ranges::count(format.extensions, extension) > 0) return format;
  }
  if (!name.empty())
    fail(MVD_INVALID, "there is no format {}; there are {}", shown_text(given), format_names());
  fail(MVD_INVALID, "the extension of {} names no format; choose one with --format: {}", path,
       format_names());
}

}  // namespace

bool FileOptions::has_key_file() const { return extension_of(keys) == ".npy"; }

std::string format_names() {
  std::vector<const char*> names;
  for (const Format& format : all_formats()) names.push_back(format.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

const Format& format_for(const std::string& path, const FileOptions& options) {
  for (const char* packed : {".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz", ".npz"}) {
    if (extension_of(path) == packed)
      fail(MVD_INVALID, "{}: mvd reads and writes plain and gzipped files, not {}; unpack it first",
           path, packed);
  }
  const Format& format = find_format(path, options.format);
  const auto refuse_if = [&](bool is_idle, const char* option) {
    if (is_idle) fail(MVD_INVALID, "{} does not apply to the {} format", option, format.name);
  };
  const bool has_tensors = format.read == read_safetensors;
  refuse_if(options.index_base && format.read != read_libsvm, "--index-base");
  refuse_if(!options.tensor.empty() && !has_tensors, "--tensor");
  refuse_if(!options.keys.empty() && format.write_table == nullptr, "--keys");
  if (!options.keys.empty() && !has_tensors && !options.has_key_file())
    fail(MVD_INVALID, "with the {} format, --keys must name a .npy file", format.name);
  if (!options.keys.empty() && options.keys == options.tensor)
    fail(MVD_INVALID, "the keys and the rows need a tensor each");
  if (const int base = options.index_base.value_or(1); base != 0 && base != 1)
    fail(MVD_INVALID, "--index-base is {}, but must be 0 or 1", base);
  if (options.type && (*options.type < 0 || *options.type > MVD_I64))
    fail(MVD_INVALID, "type {} is unknown", *options.type);
  return format;
}

}  // namespace mvd::core
