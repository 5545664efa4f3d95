#include "matrix/batch.h"

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <functional>
#include <optional>

#include "base/error.h"
#include "base/limits.h"
#include "store/ids.h"
#include "store/lists.h"

namespace mvd::core {
namespace {

constexpr std::array kListNames = {"the ids", "the sequence starts", "the subsequence starts"};

// Where a slot's arrays start in the image.
struct SlotPlaces {
  std::uint64_t values;
  std::uint64_t indices;
  std::uint64_t offsets;
  std::uint64_t labels;
  std::uint64_t label_offsets;
  std::uint64_t query_ids;
  std::array<std::uint64_t, BatchSlot::kLists> lists;
};

class ImageLayout {
 public:
  explicit ImageLayout(std::uint64_t slots) { take(slots, sizeof(SlotRecord)); }

  SlotPlaces place(const SlotRecord& record) {
    const SparseShape& shape = record.shape;
    const bool is_sparse = record.form == MVD_MATRIX_SPARSE;
    SlotPlaces places{};
    places.values =
        take(!is_sparse           ? checked_bytes(shape.type, shape.rows, shape.cols)
             : shape.has_blocks() ? checked_bytes(shape.type, record.indices, shape.inner())
                                  : checked_bytes(shape.type, record.indices, 1),
             1);
    places.indices = take(record.indices, sizeof(std::uint32_t));
    places.offsets = take(is_sparse && !shape.has_blocks() ? shape.outer() + 1 : 0, 8);
    places.labels = take(record.labels, sizeof(double));
    places.label_offsets = take(record.has_label_offsets ? shape.rows + 1 : 0, 8);
    places.query_ids = take(record.has_query_ids ? shape.rows : 0, 8);
    for (std::size_t i = 0; i < BatchSlot::kLists; ++i)
      places.lists[i] =
          take(record.list_counts[i], ids_of({record.list_forms[i], 0, 0, nullptr}).stride());
    return places;
  }
  [[nodiscard]] std::uint64_t bytes() const { return end_; }

  std::function<void(std::uint64_t start, std::uint64_t bytes)> on_array;

 private:
  std::uint64_t take(std::uint64_t count, std::size_t size) {
    if (count > kMaxTableBytes || end_ > kMaxTableBytes)
      fail(MVD_LIMIT, "the batch is past the limit of 64 TiB");
    if (on_array) on_array(end_, count * size);
    return std::exchange(end_, boost::alignment::align_up(end_ + count * size, 64));
  }

  std::uint64_t end_ = sizeof(ImageHeader);
};

void write_sparse_arrays(const Sparse& from, const SlotPlaces& places, std::byte* image) {
  auto* const indices = reinterpret_cast<std::uint32_t*>(image + places.indices);
  const auto from_zero = [base = from.base](std::uint32_t index) { return index - base; };
  const LabelData labels = LabelData::copy_of(from.labels, from.rows);
  std::ranges::copy(labels.values, reinterpret_cast<double*>(image + places.labels));
  std::ranges::copy(labels.offsets, reinterpret_cast<std::uint64_t*>(image + places.label_offsets));
  std::ranges::copy(labels.query_ids, reinterpret_cast<std::int64_t*>(image + places.query_ids));
  if (from.has_blocks()) {
    std::transform(from.indices, from.indices + from.lines, indices, from_zero);
    return copy(from.blocks(),
                Dense::row_major(from.type, image + places.values, from.lines, from.inner()));
  }
  auto* const offsets = reinterpret_cast<std::uint64_t*>(image + places.offsets);
  const std::size_t size = element_bytes(from.type);
  const auto write_entries = [&](std::uint64_t first, std::uint64_t count, std::uint64_t at) {
    std::transform(from.indices + first, from.indices + first + count, indices + at, from_zero);
    std::copy_n(from.values + first * size, count * size, image + places.values + at * size);
  };
  offsets[0] = 0;
  for (std::uint64_t k = 0; k < from.lines; ++k) {
    const std::uint64_t count = from.ends[k] - from.starts[k];
    if (!from.is_packed()) write_entries(from.starts[k], count, offsets[k]);
    offsets[k + 1] = offsets[k] + count;
  }
  if (from.is_packed()) write_entries(from.starts[0], from.entries, 0);
}

[[noreturn]] void report_damaged_image() { fail(MVD_MISMATCH, "the segment's header is damaged"); }

BatchSlot slot_at(const SlotRecord& record, const SlotPlaces& places, std::byte* image) {
  BatchSlot slot;
  const SparseShape& shape = record.shape;
  if (record.form == MVD_MATRIX_ROW_MAJOR) {
    slot.value = Dense::row_major(shape.type, image + places.values, shape.rows, shape.cols);
  } else if (record.form == MVD_MATRIX_SPARSE) {
    const Sparse view = packed_view(
        SparseShape::checked(shape.format, shape.type, shape.rows, shape.cols),
        reinterpret_cast<std::uint64_t*>(image + places.offsets), record.indices,
        reinterpret_cast<std::uint32_t*>(image + places.indices), image + places.values,
        {record.has_labels ? reinterpret_cast<double*>(image + places.labels) : nullptr,
         record.has_label_offsets ? reinterpret_cast<std::uint64_t*>(image + places.label_offsets)
                                  : nullptr,
         record.has_query_ids ? reinterpret_cast<std::int64_t*>(image + places.query_ids)
                              : nullptr});
    if (!shape.has_blocks() && view.entries != record.indices) report_damaged_image();
    slot.value = view;
  }
  for (std::size_t i = 0; i < BatchSlot::kLists; ++i) {
    if (record.list_forms[i] != MVD_ROWS_ALL)
      slot.lists[i] = {record.list_forms[i], record.list_counts[i], 0, image + places.lists[i]};
  }
  return slot;
}

void check_nesting(const Ids& outer, const Ids& inner) {
  for (std::size_t at = 0, within = 0; at < outer.count; ++at) {
    while (inner[within] < outer[at]) ++within;
    if (inner[within] != outer[at])
      fail(MVD_INVALID, "sequence {} starts at item {}, where no subsequence does", at, outer[at]);
  }
}

}  // namespace

void check_slot(const BatchSlot& slot) {
  for (std::size_t i = 0; i < BatchSlot::kLists; ++i)
    check_optional_list(slot.lists[i], kListNames[i]);
  const auto& [ids, sequences, subsequences] = slot.lists;
  std::optional<std::uint64_t> items;
  if (const SlotRecord record = record_of(slot); record.form != MVD_MATRIX_NONE)
    items = record.shape.rows;
  if (has_ids(ids) && items.value_or(ids.count) != ids.count)
    fail(MVD_INVALID, "the value has {} rows, but there are {} ids", *items, ids.count);
  if (has_ids(ids)) items = ids.count;
  if (has_ids(subsequences) && !has_ids(sequences))
    fail(MVD_INVALID, "there are subsequence starts, but no sequence starts");
  if (!items && sequences.count > 0) items = ids_of(sequences)[sequences.count - 1];
  for (const BatchSlot::List level : {BatchSlot::kSequences, BatchSlot::kSubsequences}) {
    if (has_ids(slot.lists[level]))
      check_offsets(slot.lists[level], items.value_or(0), kListNames[level], "items");
  }
  if (has_ids(subsequences)) check_nesting(ids_of(sequences), ids_of(subsequences));
}

SlotRecord record_of(const BatchSlot& slot) {
  SlotRecord record{};
  if (const auto* dense = std::get_if<Dense>(&slot.value)) {
    record.form = MVD_MATRIX_ROW_MAJOR;
    record.shape = {MVD_CSR, dense->type, dense->rows, dense->cols};
  } else if (const auto* sparse = std::get_if<Sparse>(&slot.value)) {
    record.form = MVD_MATRIX_SPARSE;
    record.has_labels = sparse->labels.exist();
    record.has_label_offsets = sparse->labels.offsets != nullptr;
    record.has_query_ids = sparse->labels.query_ids != nullptr;
    record.labels = sparse->labels.of(0, sparse->rows).size();
    record.shape = static_cast<const SparseShape&>(*sparse);
    record.indices = sparse->has_blocks() ? sparse->lines : sparse->entries;
  }
  for (std::size_t i = 0; i < BatchSlot::kLists; ++i) {
    record.list_forms[i] = slot.lists[i].form;
    record.list_counts[i] = slot.lists[i].count;
  }
  return record;
}

std::vector<SlotRecord> records_of(std::span<const BatchSlot> slots) {
  std::vector<SlotRecord> records(slots.size());
  std::ranges::transform(slots, records.begin(), record_of);
  return records;
}

std::uint64_t image_bytes(std::span<const SlotRecord> slots) {
  ImageLayout layout(slots.size());
  for (const SlotRecord& slot : slots) layout.place(slot);
  return layout.bytes();
}

void format_image(std::span<const SlotRecord> slots, std::byte* image) {
  new (image) ImageHeader{.slots = slots.size()};
  std::ranges::copy(slots, reinterpret_cast<SlotRecord*>(image + sizeof(ImageHeader)));
}

std::vector<std::span<std::byte>> image_arrays(std::span<const SlotRecord> slots,
                                               std::byte* image) {
  ImageLayout layout(slots.size());
  std::vector<std::span<std::byte>> arrays;
  layout.on_array = [&](std::uint64_t start, std::uint64_t bytes) {
    arrays.emplace_back(image + start, bytes);
  };
  for (const SlotRecord& slot : slots) layout.place(slot);
  return arrays;
}

void write_image(std::span<const BatchSlot> slots, std::byte* image) {
  format_image(records_of(slots), image);
  ImageLayout layout(slots.size());
  for (const BatchSlot& slot : slots) {
    const SlotPlaces places = layout.place(record_of(slot));
    if (const auto* dense = std::get_if<Dense>(&slot.value))
      copy(*dense, Dense::row_major(dense->type, image + places.values, dense->rows, dense->cols));
    if (const auto* sparse = std::get_if<Sparse>(&slot.value))
      write_sparse_arrays(*sparse, places, image);
    for (std::size_t i = 0; i < BatchSlot::kLists; ++i) {
      const Ids list = ids_of(slot.lists[i]);
      std::copy_n(static_cast<const std::byte*>(list.data), list.count * list.stride(),
                  image + places.lists[i]);
    }
  }
}

std::vector<BatchSlot> read_image(std::span<std::byte> image) {
  const auto& header = *reinterpret_cast<const ImageHeader*>(image.data());
  header.segment.check(SegmentKind::kBatch);
  ImageLayout layout(header.slots);
  if (layout.bytes() > image.size()) report_damaged_image();
  std::vector<BatchSlot> slots;
  for (const SlotRecord& record :
       std::span(reinterpret_cast<const SlotRecord*>(&header + 1), header.slots)) {
    const SlotPlaces places = layout.place(record);
    if (layout.bytes() > image.size()) report_damaged_image();
    slots.push_back(slot_at(record, places, image.data()));
  }
  return slots;
}

}  // namespace mvd::core
