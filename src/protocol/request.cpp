#include "protocol/request.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace mvd::core {
namespace {

const Part& part_between(const Request& request, std::size_t at, std::int32_t least_form,
                         std::int32_t last_form) {
  if (at >= request.parts.size() || request.parts[at].form < least_form ||
      request.parts[at].form > last_form) {
    fail(MVD_INVALID, "part {} of request {} is missing or of the wrong form", at,
         static_cast<int>(request.op));
  }
  return request.parts[at];
}

}  // namespace

std::uint64_t Part::bytes() const {
  const std::uint64_t size = form == kInput || form == kOutput || form == MVD_ROWS_STRINGS ? 1
                             : form == MVD_ROWS_I32 || form == MVD_ROWS_U32                ? 4
                             : form == MVD_ROWS_I64 || form == MVD_ROWS_U64                ? 8
                                                                                           : 0;
  return std::min(count, kMaxTableBytes) * size;
}

mvd_rows Request::rows(std::size_t at) const {
  const Part& part = part_between(*this, at, MVD_ROWS_ALL, MVD_ROWS_U64);
  return {part.form, part.count, part.first, part.data};
}

std::span<std::byte> Request::input(std::size_t at) const {
  return part_between(*this, at, Part::kInput, Part::kInput).memory();
}

std::span<std::byte> Request::output(std::size_t at) const {
  return part_between(*this, at, Part::kOutput, Part::kOutput).memory();
}

std::string_view Request::text(std::size_t at) const {
  const std::span<std::byte> bytes = input(at);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void Request::check_size() const {
  std::uint64_t sent = 0;
  std::uint64_t returned = 0;
  for (const Part& part : parts) (part.form == Part::kOutput ? returned : sent) += part.bytes();
  check_frame_bytes(std::max(sent, returned));
}

void check_frame_bytes(std::uint64_t bytes) {
  if (bytes > kMaxFrameBytes) {
    fail(MVD_LIMIT, "the call moves {} to or from one daemon, and the limit over TCP is {}",
         exact_size(bytes), rounded_size(kMaxFrameBytes));
  }
}

}  // namespace mvd::core
