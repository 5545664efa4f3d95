#include "io/checkpoint/manifest.h"

#include <set>

#include "base/text.h"
#include "cluster/publish.h"
#include "protocol/spec_json.h"
#include "store/layout.h"

namespace mvd::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KeyHistory, removals, evictions, refusals, signs)

namespace {

// Not through the parser's callback, with which it takes quadratic time in the length of an array.
void check_nesting(std::string_view json) {
  constexpr int kDeepest = 8;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char next = json[i];
    if (next == '"') is_in_string = !is_in_string;
    if (next == '\\') ++i;
    if (is_in_string) continue;
    if (next == ']' || next == '}') --depth;
    if ((next == '[' || next == '{') && ++depth > kDeepest)
      fail(MVD_INVALID, "its list of objects is nested too deeply");
  }
}

}  // namespace

ManifestEntry::ManifestEntry(Json fields)
    : description(std::move(fields)),
      id{description.at("name"), description.at("job")},
      kind(description.at("object")) {
  check_name("name", id.name);
  if (!id.job.empty()) check_name("job id", id.job);
  if (kind != kTableObject) {
    image.emplace(description);
    bytes = image->bytes();
    return;
  }
  spec = spec_from_json(id.name, description.at("spec"));
  if ((spec.lifetime == MVD_LIFETIME_JOB) == id.job.empty())
    fail(MVD_INVALID, "a table's lifetime does not go with its job");
  if (description.contains("history")) history = description.at("history").get<KeyHistory>();
  bytes =
      Layout(spec).bytes_for({std::min(std::max(spec.most_keys, spec.rows), Layout(spec).rows)});
}

Json history_to_json(const KeyHistory& history) { return history; }

Manifest read_manifest(FrameReader& file) {
  if (file.begin() == 0 || file.bytes() > kMaxFileHeaderBytes)
    file.reject("it has no list of objects");
  std::string text(file.bytes(), '\0');
  file.read({std::as_writable_bytes(std::span(text))});
  Manifest manifest;
  std::set<std::pair<std::string, std::string>> names;
  try {
    check_nesting(text);
    Json parsed = Json::parse(text);
    for (Json& description : parsed.at("objects")) {
      const Checkpointed& id = manifest.entries.emplace_back(std::move(description)).id;
      if (!names.emplace(id.name, id.job).second) fail(MVD_INVALID, "it has '{}' twice", id.name);
    }
    manifest.latest_job = parsed.value("latest_job", "");
    for (const Json& save : parsed.value("saves", Json::array()))
      manifest.saves.push_back({save.at("job"), save.at("names")});
  } catch (const Json::exception& error) {
    file.reject("its list of objects is malformed: " + shown_text(error.what(), 200));
  } catch (const Error& error) {
    file.reject(error.what());
  }
  return manifest;
}

void write_manifest(FrameWriter& file, Json descriptions, const Manifest& rest) {
  Json manifest = {{"objects", std::move(descriptions)}};
  if (!rest.latest_job.empty()) manifest["latest_job"] = rest.latest_job;
  for (const auto& [job, names] : rest.saves)
    manifest["saves"].push_back({{"job", job}, {"names", names}});
  std::string text = manifest.dump();
  if (text.size() > kMaxFileHeaderBytes)
    fail(MVD_LIMIT, "the objects' descriptions are past the limit of {}",
         rounded_size(kMaxFileHeaderBytes));
  file.write(text.size(), {std::as_writable_bytes(std::span(text))});
}

}  // namespace mvd::core
