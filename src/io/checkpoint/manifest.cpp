#include "io/checkpoint/manifest.h"

#include <set>

#include "base/text.h"
#include "cluster/publish.h"
#include "protocol/changes.h"
#include "protocol/spec_json.h"
#include "store/layout.h"

namespace mvd::core {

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

void to_json(Json& json, const Layer& layer) {
  json = {{"piece", layer.piece}, {"begin", layer.begin}, {"end", layer.end}};
  if (layer.shard > 0) json["shard"] = layer.shard;
  if (layer.has_waiting_keys) json["waiting"] = true;
}

void from_json(const Json& json, Layer& layer) {
  layer = {json.at("piece"), json.at("begin"), json.at("end"), json.value("shard", 0U),
           json.value("waiting", false)};
  if (layer.begin >= layer.end || layer.end > INT64_MAX / 2)
    fail(MVD_INVALID, "a layer's place is impossible");
}

ManifestEntry::ManifestEntry(Json fields)
    : description(std::move(fields)),
      id{description.at("name"), description.at("job")},
      kind(description.at("object")),
      layers(description.value("layers", std::vector<Layer>())),
      cursors(description.value("cursors", std::vector<control::Cursor>())),
      fingerprint(description.value("fingerprint", std::uint64_t{0})) {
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

std::uint64_t ManifestEntry::stored_bytes() const {
  std::uint64_t all = 0;
  for (const Layer& layer : layers) all += layer.bytes();
  return all;
}

Manifest read_manifest(const Piece& piece) {
  FrameReader file = FrameReader::of_manifest(piece);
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
  for (ManifestEntry& entry : manifest.entries) {
    if (piece.version() == 1) entry.layers = {file.skip_object()};
    if (entry.image && entry.layers.size() != 1) file.reject("an image needs one layer");
  }
  file.expect_end();
  return manifest;
}

std::string manifest_text(Json descriptions, const Manifest& rest) {
  Json manifest = {{"objects", std::move(descriptions)}};
  if (!rest.latest_job.empty()) manifest["latest_job"] = rest.latest_job;
  for (const auto& [job, names] : rest.saves)
    manifest["saves"].push_back({{"job", job}, {"names", names}});
  std::string text = manifest.dump();
  if (text.size() > kMaxFileHeaderBytes)
    fail(MVD_LIMIT, "the objects' descriptions are past the limit of {}",
         rounded_size(kMaxFileHeaderBytes));
  return text;
}

}  // namespace mvd::core
