// Telling a file's format by its first bytes, where its name does not.
#include <boost/algorithm/string/predicate.hpp>

#include <algorithm>
#include <array>

#include "io/formats/format.h"
#include "io/formats/lines.h"

namespace mvd::core {
namespace {

using namespace std::string_view_literals;

bool has_svm_entry(std::string_view line) {
  const std::vector<std::string_view> words = words_of(line.substr(0, line.find('#')));
  if (words.size() < 2 || words[0].find_first_not_of("0123456789+-.,:eE") != std::string::npos)
    return false;
  const std::size_t colon = words[1].find(':');
  return words[1].starts_with("qid:") ||
         (colon != std::string::npos && parse_number<std::uint64_t>(words[1].substr(0, colon)) &&
          parse_number<double>(words[1].substr(colon + 1)));
}

void refuse_known_others(const Input& input, std::string_view start) {
  if (start.starts_with("\xba\x16\x4f\x2f"))
    input.reject("it is a whole fastText model; load its .vec file, which has the words' vectors");
  for (const auto& [magic, name] : {std::pair("PAR1"sv, "Parquet"),
                                    {"ARROW1", "Arrow"},
                                    {"\x89HDF", "HDF5"},
                                    {"\x80\x02", "a pickle"},
                                    {"\x80\x03", "a pickle"},
                                    {"\x80\x04", "a pickle"},
                                    {"\x80\x05", "a pickle"}}) {
    if (start.starts_with(magic))
      input.reject("it is {}; read it in Python, and pass the array to Session.publish", name);
  }
}

}  // namespace

const char* guess_format(Input& input) {
  std::string_view start = input.preview(16);
  if (start.starts_with("\x93NUMPY")) return "npy";
  if (start.starts_with("B\0M\0A\0T\0"sv)) return "bmat";
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return "safetensors";
  refuse_known_others(input, start);

  input.read_as_text();
  if (is_safetensors_index(input)) return "safetensors";
  const std::vector<std::string> lines = sample_lines(input);
  if (lines.empty()) input.reject("it is empty");
  const std::string_view first = words_of(lines[0]).front();
  if (boost::iends_with(first, "%matrixmarket", std::locale::classic())) return "mtx";
  if (first == "BMAT") return "bmat";
  if (std::ranges::any_of(lines, has_svm_entry)) return "libsvm";
  if (looks_like_word_vectors(input)) return "word2vec";
  if (is_text(lines[0]) && std::ranges::any_of(lines, [](const std::string& line) {
        return line.find_first_of("0123456789") != std::string::npos;
      }))
    return "csv";
  fail(MVD_INVALID,
       "neither the name nor the start of {} shows its format; choose one with --format: {}",
       input.path(), format_names());
}

}  // namespace mvd::core
