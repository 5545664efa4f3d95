// libFuzzer targets for what a daemon is sent: control messages, TCP frames, or the checkpoints
// that it restores, as MVD_FUZZ_INPUT says. Any input must give an error that the daemon reports,
// or a result.
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "gateway/remote_clients.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/manifest.h"
#include "service/service.h"

namespace mvd::daemon {
namespace {

// Cuts the input at the first `separator`, and returns what came before.
std::string take_until(std::string_view& input, char separator) {
  const std::string_view part = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(input.size(), part.size() + 1));
  return std::string(part);
}

Settings settings() {
  return {fmt::format("/fuzz-{}", getpid()), core::Backing::kMemfd, 4 << 20, false};
}

// Each line is a request. One that begins with '{' gets a proper header, and any other is sent as
// it is.
[[maybe_unused]] void take_control(std::string_view input) {
  Service service(settings());
  std::vector<core::Message> replies;  // whose descriptors keep clients and drafts alive
  while (!input.empty() && replies.size() < 16) {
    std::string bytes = take_until(input, '\n');
    const std::array<std::uint32_t, 3> header = {core::kProtocolMagic, core::kProtocolVersion,
                                                 static_cast<std::uint32_t>(bytes.size())};
    if (bytes.starts_with('{'))
      bytes.insert(0, reinterpret_cast<const char*>(header.data()), sizeof header);
    std::array<int, 2> ends{};
    core::checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), "make sockets");
    const core::Descriptor ours(ends[0]);
    const core::Channel channel(core::Descriptor(ends[1]), "the client");
    if (write(ours.get(), bytes.data(), bytes.size()) < 0) std::abort();
    try {
      replies.push_back(service.answer(
          core::control::decode(
              channel.receive(core::kMaxRequestBytes, core::Wait({.seconds = 0})).body),
          &channel));
      static_cast<void>(replies.back().body.dump());
    } catch (const core::Error&) {
    } catch (const core::Json::exception&) {
    }
  }
}

// A client of a daemon, with handles on a matrix, a keyed table and a group of one.
struct Connected {
  Connected() {
    const auto ask = [&](const std::string& text) {
      const core::Frame frame{0, {core::Op::kAsk, {}, {core::Part::text(text)}}};
      handles.push_back(client.run(frame, *service.remote_calls().enrol(0, 0)).number);
      if (handles.back() == 0) std::abort();
    };
    for (const char* kind : {"0", "2"}) {
      ask(fmt::format(
          R"({{"op":"ensure","name":"{0}","spec":{{"kind":{0},"rows":4,"cols":2,"type":0,"locking":0,)"
          R"("lifetime":0,"init":0,"init_a":0,"init_b":0,"seed":0,"workers":0,"optimizer":"adam","parameters":{{}}}}}})",
          kind));
    }
    ask(R"({"op":"join","rank":0,"ranks":1})");
  }

  Service service{settings()};
  MappedTables tables;
  RemoteClient client{service, tables, {.job = "j", .worker = true}, 1};
  std::vector<std::uint64_t> handles = {0};
  int inputs = 0;
};

// Its sizes are kept small so that it can be whole: a byte each for the operation, the handle with
// the flags, the four words and the number of parts; then for each part a byte for its form, its
// first and its count, and its bytes.
void send_request(std::string_view& input, std::uint64_t sequence, const Connected& connected,
                  core::Stream& stream) {
  const auto next = [&]() -> std::uint8_t {
    return input.empty() ? 0 : std::exchange(input, input.substr(1))[0];
  };
  core::Frame frame{sequence, {static_cast<core::Op>(next())}};
  core::Request& request = frame.request;
  const unsigned bits = next();
  request.handle = connected.handles[bits % 4];
  request.is_linked = (bits & 4) != 0;
  frame.has_more = (bits & 8) != 0;
  frame.is_admitted = (bits & 16) != 0;
  frame.elsewhere.resize(bits >> 5, {0, sequence});
  for (std::uint64_t& word : request.words) word = next();
  std::array<std::array<std::uint8_t, 2048>, core::Request::kMostParts> bytes{};
  for (std::size_t parts = next() % (bytes.size() + 1); request.parts.size() < parts;) {
    auto& own = bytes[request.parts.size()];
    const core::Part& part =
        request.parts.emplace_back(core::Part{next(), next(), next(), own.data()});
    if (part.form != core::Part::kOutput) std::generate_n(own.begin(), part.bytes(), next);
  }
  core::write_request(stream, frame, {});
}

// The input is cut into requests. From an operation of 255 on it is sent as it is; and from one of
// 254 on, as a new connection. Setting up takes far longer than an input, so many share a
// daemon, and one that fails may need the state that earlier ones left in the tables.
[[maybe_unused]] void take_frames(std::string_view input) {
  constexpr int kInputsForADaemon = 500;
  static std::optional<Connected>& connected = *new std::optional<Connected>;
  if (!connected || connected->client.has_ended() || ++connected->inputs == kInputsForADaemon)
    connected.emplace();
  std::array<int, 2> ends{};
  core::checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "make sockets");
  core::Stream ours(core::Descriptor(ends[0]), "the daemon", 1);
  core::Stream theirs(core::Descriptor(ends[1]), "the client", 1);
  ReplyCache replies(std::make_shared<Trail>(), connected->service.remote_calls(), 1);
  core::Frame frame;
  core::Buffer<std::byte> memory;
  const auto serve_one = [&] {
    core::read_request(theirs, frame, memory, {.seconds = 0});
    replies.answer(connected->client, frame, theirs, {.seconds = 0});
  };
  try {
    for (std::uint64_t sequence = 1; !input.empty() && static_cast<std::uint8_t>(input[0]) < 254;) {
      send_request(input, sequence++, *connected, ours);
      serve_one();
    }
    if (input.empty()) return;
    ::send(ours.fd(), input.data() + 1, input.size() - 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    shutdown(ours.fd(), SHUT_WR);
    if (input[0] == '\xfe') return RemoteClients(connected->service, "fuzz").handle(theirs);
    for (;;) serve_one();
  } catch (const core::Error&) {
    // A malformed frame or the input's end, which would end the connection.
  }
}

// The input is a manifest, a newline, and frames: a byte each for the count and the size, and the
// payload. They get proper checksums, which a fuzzer would never find. Each @ in the manifest
// stands for a layer, which has the frames up to the next with a count of 0.
[[maybe_unused]] void take_checkpoint(std::string_view input) {
  Service service(settings());
  const std::filesystem::path folder = fmt::format("/dev/shm/mvd-fuzz-{}", getpid());
  core::make_folders(folder);
  core::FrameWriter file(folder / core::kCheckpointFile, 1);
  std::string manifest = take_until(input, '\n');
  const auto write_frames = [&] {
    while (input.size() >= 2) {
      const std::uint64_t count = static_cast<unsigned char>(input[0]);
      std::string payload(input.substr(2, static_cast<unsigned char>(input[1])));
      input.remove_prefix(2 + payload.size());
      if (count == 0) return;
      file.write(count >> 6 << 62 | (count & 63), {std::as_writable_bytes(std::span(payload))});
    }
  };
  for (std::size_t at = 0; (at = manifest.find('@', at)) != std::string::npos;)
    manifest.replace(at, 1, core::Json(file.write_layer(write_frames)).dump());
  file.finish(manifest);
  file.commit();
  std::size_t restored = 0;
  try {
    restored = core::restore(service.own_link(), folder, {}).size();
  } catch (const core::Error&) {
  }
  // What was restored can be saved and restored again; and after a failure there is nothing.
  if (core::checkpoint(service.own_link(), folder, {.is_daemons_own = true}).size() != restored)
    std::abort();
  try {
    core::restore(service.own_link(), folder, {});
  } catch (const core::Error& error) {
    if (error.status() != MVD_NO_MEMORY) std::abort();
  }
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace mvd::daemon

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace mvd::daemon;
  spdlog::set_level(spdlog::level::off);
  MVD_FUZZ_INPUT({reinterpret_cast<const char*>(data), size});
  return 0;
}
