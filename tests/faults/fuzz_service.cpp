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

// Each line is a request. One that begins with '{' gets a proper header, and any other is sent as
// it is.
[[maybe_unused]] void take_control(Service& service, std::string_view input) {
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

// The input follows frames that give handle 1 to a matrix, 2 to a keyed table and 3 to a group of
// one. It is cut into requests, whose sizes are kept small so that they can be whole: a byte each
// for the operation, the handle with the flags, the four words and the number of parts; then for
// each part a byte for its form, its first and its count, and its bytes. From an operation of 255
// on, it is sent as it is.
[[maybe_unused]] void take_frames(Service& service, std::string_view input) {
  std::array<int, 2> ends{};
  core::checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "make sockets");
  core::Stream ours(core::Descriptor(ends[0]), "the daemon", 1);
  core::Stream theirs(core::Descriptor(ends[1]), "the client", 1);
  RemoteClients clients(service, "fuzz");
  const std::jthread daemon([&] {
    clients.handle(theirs);
    shutdown(theirs.fd(), SHUT_RDWR);
  });
  std::uint64_t sequence = 0;
  const auto send = [&](const core::Request& request, unsigned flags = 0) {
    core::Frame frame{sequence++, request, (flags & 1) != 0, (flags & 2) != 0};
    frame.request.is_linked = (flags & 4) != 0;
    frame.elsewhere.resize(flags >> 3, {0, sequence});
    core::write_request(ours, frame, {});
    return core::read_reply(ours, frame, {}).number;
  };
  std::vector<std::uint64_t> handles = {0};
  send({core::Op::kHello,
        {},
        {core::Part::text(R"({"job":"j","worker":true,"connection":0,"parent":0})")}});
  for (const char* kind : {"0", "2"}) {
    const std::string request = fmt::format(
        R"({{"op":"ensure","name":"{0}","spec":{{"kind":{0},"rows":4,"cols":2,"type":0,"locking":0,)"
        R"("lifetime":0,"init":0,"init_a":0,"init_b":0,"seed":0,"workers":0,"optimizer":"adam","parameters":{{}}}}}})",
        kind);
    handles.push_back(send({core::Op::kAsk, {}, {core::Part::text(request)}}));
  }
  handles.push_back(
      send({core::Op::kAsk, {}, {core::Part::text(R"({"op":"join","rank":0,"ranks":1})")}}));
  const auto next = [&]() -> std::uint8_t {
    return input.empty() ? 0 : std::exchange(input, input.substr(1))[0];
  };
  while (!input.empty() && input[0] != '\xff') {
    core::Request request{static_cast<core::Op>(next())};
    const unsigned handle_and_flags = next();
    request.handle = handles[handle_and_flags % handles.size()];
    for (std::uint64_t& word : request.words) word = next();
    std::array<std::array<std::uint8_t, 2048>, core::Request::kMostParts> bytes{};
    for (std::size_t parts = next() % (bytes.size() + 1); request.parts.size() < parts;) {
      auto& own = bytes[request.parts.size()];
      const core::Part& part =
          request.parts.emplace_back(core::Part{next(), next(), next(), own.data()});
      if (part.form != core::Part::kOutput) std::generate_n(own.begin(), part.bytes(), next);
    }
    send(request, handle_and_flags / 4);
  }
  next();
  ::send(ours.fd(), input.data(), input.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  shutdown(ours.fd(), SHUT_RDWR);
}

// The input is a manifest, a newline, and frames: a byte each for the count and the size, and the
// payload. They get proper checksums, which a fuzzer would never find. Each @ in the manifest
// stands for a layer, which has the frames up to the next with a count of 0.
[[maybe_unused]] void take_checkpoint(Service& service, std::string_view input) {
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
  Service service({fmt::format("/fuzz-{}", getpid()), mvd::core::Backing::kMemfd, 4 << 20, false});
  MVD_FUZZ_INPUT(service, {reinterpret_cast<const char*>(data), size});
  return 0;
}
