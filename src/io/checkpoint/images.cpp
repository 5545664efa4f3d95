#include "io/checkpoint/images.h"

#include <algorithm>

#include "base/limits.h"
#include "cluster/publish.h"

namespace mvd::core {
namespace {

constexpr std::array kListFields = {"ids", "sequence_starts", "subsequence_starts"};

Json slot_to_json(const SlotRecord& slot) {
  Json json = Json::object();
  if (slot.form != MVD_MATRIX_NONE)
    json["value"] = {
        {"type", slot.shape.type}, {"rows", slot.shape.rows}, {"cols", slot.shape.cols}};
  if (slot.form == MVD_MATRIX_SPARSE)
    json["value"].update(
        {{"format", slot.shape.format}, {"indices", slot.indices}, {"labels", slot.has_labels}});
  if (slot.has_label_offsets) json["value"]["listed_labels"] = slot.labels;
  if (slot.has_query_ids) json["value"]["query_ids"] = true;
  for (std::size_t i = 0; i < kListFields.size(); ++i) {
    if (slot.list_forms[i] != MVD_ROWS_ALL)
      json[kListFields[i]] = {{"form", slot.list_forms[i]}, {"count", slot.list_counts[i]}};
  }
  return json;
}

SlotRecord slot_from_json(const Json& json) {
  SlotRecord slot{};
  if (json.contains("value")) {
    const Json& value = json.at("value");
    slot.form = MVD_MATRIX_ROW_MAJOR;
    slot.shape = {MVD_CSR, value.at("type"), value.at("rows"), value.at("cols")};
    if (!is_floating(slot.shape.type)) fail(MVD_INVALID, "a value holds neither f32 nor f64");
    if (value.contains("format")) {
      slot.form = MVD_MATRIX_SPARSE;
      slot.shape = SparseShape::checked(value.at("format"), slot.shape.type, slot.shape.rows,
                                        slot.shape.cols);
      slot.indices = value.at("indices");
      slot.has_label_offsets = value.contains("listed_labels");
      slot.has_labels = value.at("labels").get<bool>() || slot.has_label_offsets;
      slot.labels = value.value("listed_labels", slot.has_labels ? slot.shape.rows : 0);
      slot.has_query_ids = value.value("query_ids", false);
    }
  }
  for (std::size_t i = 0; i < kListFields.size(); ++i) {
    if (!json.contains(kListFields[i])) continue;
    slot.list_forms[i] = json.at(kListFields[i]).at("form");
    slot.list_counts[i] = json.at(kListFields[i]).at("count");
    if (slot.list_forms[i] < MVD_ROWS_I32 || slot.list_forms[i] > MVD_ROWS_U64)
      fail(MVD_INVALID, "a list has an unknown form");
  }
  return slot;
}

// Arrays as one stream of bytes.
class ArrayCursor {
 public:
  explicit ArrayCursor(Payload arrays) : arrays_(std::move(arrays)), left_(bytes_in(arrays_)) {}

  [[nodiscard]] std::uint64_t left() const { return left_; }
  // No more than are left.
  Payload take(std::uint64_t bytes) {
    Payload taken;
    for (left_ -= bytes; bytes > 0; next_ += arrays_[next_].empty() ? 1 : 0) {
      taken.push_back(arrays_[next_].first(std::min(bytes, arrays_[next_].size())));
      arrays_[next_] = arrays_[next_].subspan(taken.back().size());
      bytes -= taken.back().size();
    }
    return taken;
  }

 private:
  Payload arrays_;
  std::uint64_t left_;
  std::size_t next_ = 0;
};

// Products trust these.
void check_stored_indices(const Sparse& matrix, const SlotRecord& record) {
  if (const std::uint64_t* const offsets = matrix.labels.offsets;
      offsets != nullptr && (offsets[0] != 0 || offsets[matrix.rows] != record.labels ||
                             !std::is_sorted(offsets, offsets + matrix.rows + 1)))
    fail(MVD_INVALID, "the offsets of a sparse matrix's labels do not rise from 0 to their number");
  const auto check_line = [](const std::uint32_t* begin, const std::uint32_t* end,
                             std::uint64_t bound) {
    if (std::adjacent_find(begin, end, std::greater_equal()) != end ||
        (begin != end && end[-1] >= bound))
      fail(MVD_INVALID, "a sparse matrix's indices are out of order or out of range");
  };
  if (matrix.has_blocks())
    return check_line(matrix.indices, matrix.indices + matrix.lines, matrix.outer());
  if (matrix.starts[0] != 0 || !std::is_sorted(matrix.starts, matrix.starts + matrix.lines + 1))
    fail(MVD_INVALID, "a sparse matrix's offsets do not rise from 0");
  for (std::uint64_t k = 0; k < matrix.lines; ++k)
    check_line(matrix.indices + matrix.starts[k], matrix.indices + matrix.ends[k], matrix.inner());
}

}  // namespace

Payload describe_image(Json& description, const Json& facts, std::span<std::byte> image) {
  if (description.at("object") == kSnapshotObject) {
    Payload parts = snapshot_parts(image);
    description.update({{"version", facts.at("version")}, {"group", facts.at("group")}});
    for (const std::span<std::byte> part : parts) description["parts"].push_back(part.size());
    return parts;
  }
  std::vector<SlotRecord> slots;
  description["slots"] = Json::array();
  for (const BatchSlot& slot : read_image(image))
    description["slots"].push_back(slot_to_json(slots.emplace_back(record_of(slot))));
  return image_arrays(slots, image.data());
}

void write_array_frames(FrameWriter& file, const Payload& arrays) {
  for (ArrayCursor cursor(arrays); cursor.left() > 0;) {
    const std::uint64_t bytes = std::min(kFrameBytes, cursor.left());
    file.write(bytes, cursor.take(bytes));
  }
}

ImagePlan::ImagePlan(const Json& description) {
  const std::string kind = description.at("object");
  if (kind == kSnapshotObject) {
    const std::vector<std::uint64_t> parts = description.at("parts");
    if (parts.size() < 2 || parts.size() > kMaxRanks + 1)
      fail(MVD_INVALID, "a snapshot has {} parts", parts.size());
    snapshot_.emplace(parts);
    facts_ = snapshot_facts(description.at("version"), description.at("group"), parts.size() - 1);
    return;
  }
  if (description.at("slots").size() > kMaxSlots) fail(MVD_INVALID, "a batch has too many slots");
  for (const Json& slot : description.at("slots")) slots_.push_back(slot_from_json(slot));
  if (kind != kBatchObject &&
      (kind != kSparseObject || slots_.size() != 1 || slots_[0].form != MVD_MATRIX_SPARSE))
    fail(MVD_INVALID, "an object is of no known kind");
  facts_ = image_facts(kind, slots_);
}

void ImagePlan::read(FrameReader& file, std::span<std::byte> image) const {
  snapshot_ ? snapshot_->format(image.data()) : format_image(slots_, image.data());
  ArrayCursor cursor(snapshot_ ? snapshot_parts(image) : image_arrays(slots_, image.data()));
  while (const std::uint64_t bytes = file.begin()) {
    if (bytes > cursor.left()) file.reject("a frame does not fit its object");
    file.read_unchecked(cursor.take(bytes));
  }
  if (cursor.left() > 0) file.reject("an object lacks bytes");
  if (snapshot_) return;
  try {
    const std::vector<BatchSlot> slots = read_image(image);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (const auto* matrix = std::get_if<Sparse>(&slots[i].value))
        check_stored_indices(*matrix, slots_[i]);
      check_slot(slots[i]);
    }
  } catch (const Error& error) {
    file.reject(error.what());
  }
}

}  // namespace mvd::core
