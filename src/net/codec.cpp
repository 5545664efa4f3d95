#include "net/codec.h"

#include <boost/align/align_up.hpp>

#include "base/error.h"
#include "base/limits.h"

namespace mvd::core {
namespace {

static_assert(std::endian::native == std::endian::little);

struct RequestHead {
  std::uint64_t sequence;
  Op op;
  std::uint16_t parts;
  std::uint32_t zero;
  std::uint64_t handle;
  double seconds;
  std::array<std::uint64_t, 4> words;
};
static_assert(sizeof(RequestHead) == 64);

struct PartHead {
  std::int32_t form;
  std::uint32_t zero;
  std::uint64_t first;
  std::uint64_t count;
};

struct ReplyHead {
  std::uint64_t sequence;
  mvd_status status;
  std::uint32_t text_bytes;
  std::uint64_t number;
};

using Pieces = boost::container::static_vector<iovec, 2 + Errand::kMostParts>;

void append_parts(const Errand& errand, bool outputs, Pieces& pieces) {
  for (const Part& part : errand.parts) {
    if ((part.form == Part::kOutput) == outputs && part.bytes() > 0)
      pieces.push_back({part.memory().data(), part.bytes()});
  }
}

void place_parts(Errand& errand, bool outputs, Buffer<std::byte>& memory) {
  const auto room_for = [&](const Part& part) {
    return (part.form == Part::kOutput) == outputs ? boost::alignment::align_up(part.bytes(), 64)
                                                   : 0;
  };
  std::uint64_t bytes = 0;
  for (const Part& part : errand.parts) bytes += room_for(part);
  memory.resize(bytes);
  std::byte* next = memory.data();
  for (Part& part : errand.parts) {
    if (room_for(part) > 0) part.data = std::exchange(next, next + room_for(part));
  }
}

}  // namespace

void write_request(Stream& stream, const Request& request, const WaitLimit& limit,
                   const std::function<void()>& take_input) {
  const Errand& errand = request.errand;
  struct {
    RequestHead head;
    std::array<PartHead, Errand::kMostParts> parts;
  } heads{{request.sequence, errand.op, static_cast<std::uint16_t>(errand.parts.size()), 0,
           errand.handle, errand.seconds, errand.words},
          {}};
  for (std::size_t i = 0; i < errand.parts.size(); ++i)
    heads.parts[i] = {errand.parts[i].form, 0, errand.parts[i].first, errand.parts[i].count};
  Pieces pieces = {iovec{&heads, sizeof(RequestHead) + errand.parts.size() * sizeof(PartHead)}};
  append_parts(errand, false, pieces);
  stream.write({pieces.data(), pieces.size()}, limit, take_input);
}

void read_request(Stream& stream, Request& request, Buffer<std::byte>& memory,
                  const WaitLimit& limit) {
  RequestHead head{};
  const std::span head_bytes = std::as_writable_bytes(std::span(&head, 1));
  stream.read(head_bytes.first(1), {MVD_FOREVER, limit.cancelled});
  stream.read(head_bytes.subspan(1), limit);
  request = {head.sequence, {head.op, head.words, {}, head.handle, head.seconds}};
  if (head.parts > Errand::kMostParts || head.zero != 0 || !(head.seconds >= 0))
    fail(MVD_INVALID, "the request's head is malformed");
  Errand& errand = request.errand;
  while (errand.parts.size() < head.parts) {
    const auto part = stream.read_value<PartHead>(limit);
    errand.parts.push_back({part.form, part.first, part.count});
  }
  errand.check_size();
  place_parts(errand, false, memory);
  for (const Part& part : errand.parts) {
    if (part.form != Part::kOutput) stream.read(part.memory(), limit);
  }
}

void place_outputs(Errand& errand, Buffer<std::byte>& memory) { place_parts(errand, true, memory); }

void write_reply(Stream& stream, const Request& request, const Receipt& receipt,
                 const WaitLimit& limit) {
  ReplyHead head{request.sequence, receipt.status, static_cast<std::uint32_t>(receipt.text.size()),
                 receipt.number};
  Pieces pieces = {iovec{&head, sizeof head}};
  if (head.text_bytes > 0)
    pieces.push_back({const_cast<char*>(receipt.text.data()), head.text_bytes});
  if (receipt.status == MVD_OK) append_parts(request.errand, true, pieces);
  stream.write({pieces.data(), pieces.size()}, limit);
}

Receipt read_reply(Stream& stream, const Request& request, const WaitLimit& limit) {
  const auto head = stream.read_value<ReplyHead>(limit);
  if (head.sequence != request.sequence || head.text_bytes > kMaxReplyBytes)
    fail(MVD_MISMATCH, "{} sent a reply that is malformed", stream.peer());
  Receipt receipt{head.status, head.number, std::string(head.text_bytes, '\0')};
  stream.read(std::as_writable_bytes(std::span(receipt.text)), limit);
  for (const Part& part : request.errand.parts) {
    if (head.status == MVD_OK && part.form == Part::kOutput) stream.read(part.memory(), limit);
  }
  return receipt;
}

}  // namespace mvd::core
