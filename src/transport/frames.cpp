#include "transport/frames.h"

#include <boost/align/align_up.hpp>

#include "base/error.h"
#include "base/limits.h"

namespace mvd::core {
namespace {

static_assert(std::endian::native == std::endian::little);

enum Flag : std::uint16_t { kIsLinked = 1, kHasMore = 2, kIsAdmitted = 4, kAllFlags = 7 };

struct RequestHead {
  std::uint64_t sequence;
  Op op;
  std::uint16_t parts;
  std::uint16_t flags;
  std::uint16_t milestones;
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

constexpr std::uint64_t kFarewellSequence = UINT64_MAX;

using Pieces = boost::container::static_vector<iovec, 2 + Request::kMostParts>;

void append_parts(const Request& request, bool outputs, Pieces& pieces) {
  for (const Part& part : request.parts) {
    if ((part.form == Part::kOutput) == outputs && part.bytes() > 0)
      pieces.push_back({part.memory().data(), part.bytes()});
  }
}

void place_parts(Request& request, bool outputs, Buffer<std::byte>& memory) {
  const auto room_for = [&](const Part& part) {
    return (part.form == Part::kOutput) == outputs ? boost::alignment::align_up(part.bytes(), 64)
                                                   : 0;
  };
  std::uint64_t bytes = 0;
  for (const Part& part : request.parts) bytes += room_for(part);
  memory.resize(bytes);
  std::byte* next = memory.data();
  for (Part& part : request.parts) {
    if (room_for(part) > 0) part.data = std::exchange(next, next + room_for(part));
  }
}

}  // namespace

void write_request(Stream& stream, const Frame& frame, const WaitLimit& limit,
                   const std::function<void()>& take_input) {
  const Request& request = frame.request;
  const auto flags = static_cast<std::uint16_t>((request.is_linked ? kIsLinked : 0) |
                                                (frame.has_more ? kHasMore : 0) |
                                                (frame.is_admitted ? kIsAdmitted : 0));
  const std::span milestones = std::as_bytes(std::span(frame.elsewhere));
  struct {
    RequestHead head;
    std::array<PartHead, Request::kMostParts> parts;
  } heads{{frame.sequence, request.op, static_cast<std::uint16_t>(request.parts.size()), flags,
           static_cast<std::uint16_t>(frame.elsewhere.size()), request.handle, request.seconds,
           request.words},
          {}};
  for (std::size_t i = 0; i < request.parts.size(); ++i)
    heads.parts[i] = {request.parts[i].form, 0, request.parts[i].first, request.parts[i].count};
  Pieces pieces = {iovec{&heads, sizeof(RequestHead) + request.parts.size() * sizeof(PartHead)}};
  if (!milestones.empty())
    pieces.push_back({const_cast<std::byte*>(milestones.data()), milestones.size()});
  append_parts(request, false, pieces);
  stream.write({pieces.data(), pieces.size()}, limit, take_input);
}

void read_request(Stream& stream, Frame& frame, Buffer<std::byte>& memory, const WaitLimit& limit) {
  RequestHead head{};
  const std::span head_bytes = std::as_writable_bytes(std::span(&head, 1));
  stream.read(head_bytes.first(1), {MVD_FOREVER, limit.cancelled});
  stream.read(head_bytes.subspan(1), limit);
  frame = {head.sequence,
           {head.op, head.words, {}, head.handle, head.seconds, (head.flags & kIsLinked) != 0},
           (head.flags & kHasMore) != 0,
           (head.flags & kIsAdmitted) != 0};
  if (head.parts > Request::kMostParts || head.flags > kAllFlags || !(head.seconds >= 0))
    fail(MVD_INVALID, "the request's head is malformed");
  Request& request = frame.request;
  while (request.parts.size() < head.parts) {
    const auto part = stream.read_value<PartHead>(limit);
    request.parts.push_back({part.form, part.first, part.count});
  }
  while (frame.elsewhere.size() < head.milestones)
    frame.elsewhere.push_back(stream.read_value<control::Milestone>(limit));
  request.check_size();
  place_parts(request, false, memory);
  for (const Part& part : request.parts) {
    if (part.form != Part::kOutput) stream.read(part.memory(), limit);
  }
}

void place_outputs(Request& request, Buffer<std::byte>& memory) {
  place_parts(request, true, memory);
}

void write_reply(Stream& stream, const Frame& frame, const Reply& reply, const WaitLimit& limit) {
  ReplyHead head{frame.sequence, reply.status, static_cast<std::uint32_t>(reply.text.size()),
                 reply.number};
  Pieces pieces = {iovec{&head, sizeof head}};
  if (head.text_bytes > 0)
    pieces.push_back({const_cast<char*>(reply.text.data()), head.text_bytes});
  if (reply.status == MVD_OK) append_parts(frame.request, true, pieces);
  stream.write({pieces.data(), pieces.size()}, limit);
}

void write_farewell(Stream& stream) {
  write_reply(stream, {kFarewellSequence}, {MVD_UNAVAILABLE}, {.seconds = 0});
}

Reply read_reply(Stream& stream, const Frame& frame, const WaitLimit& limit) {
  const auto head = stream.read_value<ReplyHead>(limit);
  if (head.sequence == kFarewellSequence)
    throw Farewell(MVD_UNAVAILABLE, stream.peer() + " has stopped");
  if (head.sequence != frame.sequence || head.text_bytes > kMaxReplyBytes)
    fail(MVD_MISMATCH, "{} sent a reply that is malformed", stream.peer());
  Reply reply{head.status, head.number, std::string(head.text_bytes, '\0')};
  stream.read(std::as_writable_bytes(std::span(reply.text)), limit);
  for (const Part& part : frame.request.parts) {
    if (head.status == MVD_OK && part.form == Part::kOutput) stream.read(part.memory(), limit);
  }
  return reply;
}

}  // namespace mvd::core
