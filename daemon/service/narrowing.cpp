#include "service/narrowing.h"

#include <algorithm>

#include "base/error.h"
#include "store/key_index.h"
#include "store/record_format.h"

namespace mvd::daemon {

std::optional<core::Spec> narrowed(core::Spec spec, std::optional<mvd_type> type) {
  if (!type || spec.type != MVD_F32 || spec.kind == MVD_KIND_ARRAY) return std::nullopt;
  const std::uint64_t row_bytes = spec.cols * sizeof(float);
  const core::Codec codec(*type, spec.cols);
  if ((codec.has_scales() && row_bytes > core::kMaxRecordBytes) ||
      codec.stored_bytes(row_bytes) >= spec.codec().stored_bytes(row_bytes))
    return std::nullopt;
  spec.stored = *type;
  spec.parameters = core::Parameters(nullptr);
  spec.workers = 0;
  return spec;
}

std::span<const std::byte> Narrowing::convert(std::uint64_t block,
                                              std::span<const std::byte> contents) {
  if (contents.empty()) return contents;
  const core::Layout& layout = table_.layout();
  const core::Run run = layout.run_of_block(block);
  const std::byte* values = contents.data();
  if (layout.codec.converts()) {
    decoded_.resize(run.bytes());
    layout.codec.decode(values, 0, run.bytes(), decoded_.data());
    values = decoded_.data();
  }
  const auto* const floats = reinterpret_cast<const float*>(values);
  if (const auto at = copy_.codec.find_misfit(floats, run.bytes() / sizeof(float))) {
    core::fail(MVD_INVALID, "table '{}' holds {}, for which {} has no room", table_.name(),
               floats[*at], core::type_name(copy_.codec.stored()));
  }
  // Between the values and the usage are the counts of roundings, if any.
  const std::uint64_t usage = layout.has_usage ? sizeof(core::Usage) : 0;
  converted_.clear();
  converted_.resize(core::RecordFormat(copy_).bytes_of(run) - usage, std::byte{0});
  copy_.codec.encode(values, run.bytes(), converted_.data());
  converted_.append(contents.subspan(core::RecordFormat(layout).bytes_of(run) - usage));
  return converted_;
}

}  // namespace mvd::daemon
