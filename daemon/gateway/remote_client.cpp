#include "gateway/remote_client.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "base/resources.h"
#include "cluster/lifecycle.h"
#include "protocol/operations.h"
#include "recovery/records.h"
#include "transport/attach.h"

namespace mvd::daemon {

using core::fail;
using core::Json;
using core::Op;

std::shared_ptr<const core::Shard> MappedTables::attach(const core::Message& lent,
                                                        core::Pinning pinning, Service& service) {
  struct stat file {};
  core::checked(fstat(lent.descriptors.at(0).get(), &file), "inspect a table's segment");
  const std::lock_guard lock(mutex_);
  std::erase_if(tables_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const core::Shard>& known = tables_[{file.st_ino, pinning}];
  std::shared_ptr<const core::Shard> table = known.lock();
  const auto grow = [&service](const control::Grow& request, const core::WaitLimit& /*limit*/) {
    service.answer_unless_stale(request, nullptr);
  };
  if (!table)
    known = table = core::attach_table(lent.body.at("name"), lent, true, pinning, true, grow);
  return table;
}

RemoteClient::RemoteClient(Service& service, MappedTables& tables, control::Hello hello,
                           std::uint64_t id)
    : service_(service),
      tables_(tables),
      id_(id),
      job_(hello.job),
      is_worker_(hello.worker),
      daemon_(service.own_caller()) {
  std::array<int, 2> ends{};
  core::checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "create sockets");
  enrolment_.emplace_back(ends[0]);
  const core::Channel channel(core::Descriptor(ends[1]), "the client");
  hello.remote = true;
  hello.cpus.clear();  // which are not this machine's
  core::Message reply = service.answer_unless_stale(std::move(hello), &channel);
  client_ = reply.body.at("client");
  enrolment_.insert(enrolment_.begin(), std::move(reply.descriptors.at(0)));
  service.journal().note(change_of(key_of(id), {{"daemon", service.instance()}}));
}

// It dies before its seats go, or they would count as given up.
void RemoteClient::end(Fate fate) {
  std::map<std::uint64_t, Held> held;
  {
    const std::lock_guard lock(mutex_);
    if (!ended_.exchange(true) && fate == Fate::kForgotten) forget();
    enrolment_.clear();
    held.swap(held_);
  }
  service_.sweep(Clients::Suspects::kHungUp);
  for (const auto& [handle, thing] : held) {
    if (const auto* seat = std::get_if<std::shared_ptr<RemoteSeat>>(&thing))
      (*seat)->interrupt(true);
  }
}

template <class Kind>
Kind RemoteClient::find(std::uint64_t handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = held_.find(handle);
  if (found == held_.end() || !std::holds_alternative<Kind>(found->second))
    fail(MVD_STALE, "the handle is stale: the daemon no longer has it");
  return std::get<Kind>(found->second);
}

RemoteClient::Held RemoteClient::take_over(const control::Request& request, core::Message& lent) {
  if (const auto* join = request.as<control::Join>()) {
    auto seat = std::make_shared<RemoteSeat>(lent.descriptors.at(0), join->rank, join->ranks,
                                             *daemon_.control, join->where);
    lent.body = {{"group", seat->place().group}, {"ordinal", seat->place().ordinal}};
    return seat;
  }
  const bool is_draft = lent.body.contains("draft") || request.as<control::OpenDraft>() != nullptr;
  if (lent.body.at("object") != core::kTableObject) {
    return HeldImage{std::make_shared<core::Mapping>(lent.descriptors.at(0).get(),
                                                     lent.body.at("bytes"), is_draft),
                     is_draft};
  }
  const auto* const open = request.as<control::Open>();
  const auto pinning =
      open != nullptr && open->pinned ? core::Pinning::kPinned : core::Pinning::kNone;
  if (const core::Cluster& own = service_.own_link().cluster; lent.body.contains("followed")) {
    if (pinning == core::Pinning::kPinned)
      return HeldTable{core::pin_lent(own, own.home(), *open, lent), false, false, true};
    return HeldTable{nullptr, true, false, true, own.replicas_of(own.home(), lent)};
  }
  return HeldTable{tables_.attach(lent, pinning, service_), open == nullptr || open->writable,
                   is_draft};
}

core::Message RemoteClient::answer(const control::Request& request) {
  control::Request own = request;
  if (!own.job) own.job = job_;
  if (is_worker_) own.user = job_;
  if (auto* join = own.as<control::Join>()) {
    join->client = client_;
    join->remote = id_;
  }
  if (auto* open = own.as<control::Open>()) open->writable = true;  // all share our mapping
  return service_.answer_unless_stale(own, nullptr);
}

core::Reply RemoteClient::ask(std::string_view text) {
  if (text.size() > core::kMaxRequestBytes)
    fail(MVD_LIMIT, "a message of {} bytes is past the limit of {}", text.size(),
         core::kMaxRequestBytes);
  const control::Request request = control::decode(Json::parse(text));
  core::Message lent = answer(request);
  core::Reply reply;
  if (!lent.descriptors.empty()) {
    Held thing = take_over(request, lent);
    const std::lock_guard lock(mutex_);
    if (ended_) fail(MVD_STALE, "the session has ended");
    if (held_.size() >= core::kMaxRemoteHandles)
      fail(MVD_LIMIT, "the session has {} handles open, which is the limit over TCP", held_.size());
    // So that a number from a parent, or from an earlier daemon, never names something else.
    held_.emplace(reply.number = service_.new_number(), std::move(thing));
    record(reply.number, how_to_reopen(request, lent.body));
  }
  reply.text = lent.body.dump(-1, ' ', false, Json::error_handler_t::replace);
  return reply;
}

void RemoteClient::move_image_bytes(const core::Request& request) const {
  const auto [image, is_draft] = find<HeldImage>(request.handle);
  const bool writes = request.op == Op::kWriteImage;
  const std::span bytes = writes ? request.input(0) : request.output(0);
  const std::uint64_t offset = request.words[0];
  if (offset > image->size() || bytes.size() > image->size() - offset)
    fail(MVD_INVALID, "the bytes are outside the object");
  if (writes && !is_draft) fail(MVD_READ_ONLY, "a published object never changes");
  writes ? std::ranges::copy(bytes, image->data() + offset).out
         : std::copy_n(image->data() + offset, bytes.size(), bytes.data());
}

std::uint64_t RemoteClient::run_on_table(const core::Frame& frame, ConnectionCalls& calls) const {
  const core::Request& request = frame.request;
  static const core::ThreadBudget threads{[most = core::unshared_threads()] { return most; }};
  const auto table = find<HeldTable>(request.handle);
  const core::Schema& schema =
      table.replicas ? *table.replicas : static_cast<const core::Schema&>(*table.shard);
  const core::Operation operation = core::decode(schema, request);
  const bool is_for_drafts = std::holds_alternative<core::op::MoveRecords>(operation) ||
                             std::holds_alternative<core::op::MoveWaiting>(operation);
  if (core::writes(operation) && !(is_for_drafts ? table.is_draft : table.is_writable))
    fail(MVD_READ_ONLY, "table '{}' was opened for reading only", schema.name());
  core::Caller caller{daemon_.id, daemon_.control, {request.seconds, &ended_}};
  if (table.is_followed) caller = caller.only_reading();
  if (table.replicas) return table.replicas->run(operation, caller, threads);
  if (core::writes(operation)) {
    table.shard->check_current(*caller.control);
    calls.take_seat(frame, table.shard, caller);
    caller = caller.admitted();
  }
  return std::visit(
      [&](const auto& asked) {
        return core::execute(asked, {*table.shard, caller, threads});
      },
      operation);
}

std::uint64_t RemoteClient::perform(const core::Frame& frame, ConnectionCalls& calls) {
  const core::Request& request = frame.request;
  if (core::reads_table(request.op) || core::writes_table(request.op))
    return run_on_table(frame, calls);
  if (request.op == Op::kReadImage || request.op == Op::kWriteImage) {
    move_image_bytes(request);
  } else if (request.op == Op::kFarewell) {
    end();
  } else if (request.op == Op::kRelease) {
    std::unique_lock lock(mutex_);
    const auto released = held_.extract(request.handle);  // outlives the lock: unmapping is slow
    if (released) record(request.handle, nullptr);
    lock.unlock();
  } else {
    return find<std::shared_ptr<RemoteSeat>>(request.handle)->perform(request);
  }
  return 0;
}

core::Reply RemoteClient::run(const core::Frame& frame, ConnectionCalls& calls) {
  const core::Request& request = frame.request;
  try {
    if (ended_) fail(MVD_STALE, "the session has ended");
    return request.op == Op::kAsk ? ask(request.text(0))
                                  : core::Reply{.number = perform(frame, calls)};
  } catch (const Json::exception& error) {
    return {MVD_INVALID, 0, std::string("the request is malformed: ") + error.what()};
  } catch (const std::exception& error) {
    // Only its end cuts a client's waits short without its asking.
    if (ended_)
      return {MVD_STALE, 0,
              "the session is stale: the daemon is stopping, or has lost touch with it"};
    return {core::status_of(error), 0, error.what()};
  }
}

}  // namespace mvd::daemon
