// The exported functions for files and checkpoints.
#include "c_api/boundary.h"
#include "io/checkpoint/checkpoint.h"
#include "io/formats/transfer.h"

using namespace mvd::client;
namespace core = mvd::core;

namespace {

// Here and below, `session` may be null.
core::Progress progress_of(const auto& options, const Session* session) {
  return [report = options.progress, context = options.context, session](double done) {
    if ((session != nullptr && *session->limit().cancelled) ||
        (report != nullptr && report(context, done) != 0))
      fail(MVD_CANCELLED, "the call was cancelled");
  };
}

core::FileOptions file_options(const mvd_file_options* options, const Session* session) {
  const mvd_file_options given = read_struct(options, "mvd_file_options");
  const auto text = [](const char* chars) { return chars != nullptr ? chars : ""; };
  const auto number = [](const std::int32_t* value) {
    return value != nullptr ? std::optional(*value) : std::nullopt;
  };
  return {.format = text(given.format),
          .type = number(given.type),
          .index_base = number(given.index_base),
          .tensor = text(given.tensor),
          .keys = text(given.keys),
          .capacity = given.capacity,
          .optimizer = text(given.optimizer),
          .placement = {given.placement, given.node},
          .threads = threads_for(given.threads, session),
          .progress = progress_of(given, session),
          .eviction = {given.evict, given.max_keys, given.ttl},
          .admit_after = given.admit_after,
          .grows = given.grows != 0,
          .member = text(given.member),
          .cols = given.cols,
          .key_type = number(given.key_type),
          .header = given.header != nullptr ? std::optional(*given.header != 0) : std::nullopt,
          .all_tensors = given.all_tensors != 0,
          .summary = [tell = given.summary, context = given.context](const std::string& line) {
            if (tell != nullptr) tell(context, line.c_str());
          }};
}

mvd_status run_on_folder(decltype(core::checkpoint)* action, core::Collective purpose,
                         mvd_session* session, const char* folder,
                         const mvd_checkpoint_options* options) {
  return guarded([&] {
    const mvd_checkpoint_options given = read_struct(options, "mvd_checkpoint_options");
    const auto run = [&] {
      Session& connected = *required(session, "session").session;
      core::CheckpointOptions chosen{.job = connected.launch().job,
                                     .only_used = true,
                                     .known_used = connected.used_names(),
                                     .progress = progress_of(given, &connected),
                                     .threads = threads_for(0, &connected)};
      for (std::size_t i = 0; i < given.name_count; ++i) {
        chosen.names.push_back(object_name((&required(given.names, "pointer to the names"))[i]));
        if (given.saved_names != nullptr)
          chosen.saved_names[chosen.names.back()] = object_name(given.saved_names[i]);
      }
      action(connected.link(), &required(folder, "folder"), chosen);
    };
    if (given.group == nullptr) return run();
    const Group::Turn turn = given.group->take_turn(MVD_FOREVER);
    turn.member.allgather(nullptr, 0, 0, 0, turn.limit, purpose);
    turn.member.together(purpose == core::Collective::kRestore ? "restore" : "save a checkpoint",
                         turn.limit, [&] {
                           if (turn.member.rank() == 0) run();
                         });
  });
}

}  // namespace

mvd_status mvd_load(mvd_session* session, const char* name, const char* path,
                    const mvd_file_options* options, const mvd_publish_options* publish) {
  return guarded([&] {
    const Publishing to(session, publish);
    core::load(to.link, object_name(name), &required(path, "path"),
               file_options(options, session->session.get()), to.options);
  });
}

mvd_status mvd_save(mvd_session* session, const char* name, const char* path,
                    const mvd_file_options* options) {
  return guarded([&] {
    Session& connected = *required(session, "session").session;
    core::save(connected.link(), object_name(name), &required(path, "path"),
               file_options(options, &connected));
  });
}

mvd_status mvd_sparse_read(const char* path, const mvd_file_options* options, mvd_sparse** sparse) {
  return create(sparse, [&] {
    return new mvd_sparse{
        Sparse(core::read_sparse(&required(path, "path"), file_options(options, nullptr)))};
  });
}

mvd_status mvd_sparse_write(const mvd_sparse* sparse, const char* path,
                            const mvd_file_options* options) {
  return guarded([&] {
    const Sparse& matrix = sparse_of(sparse);
    core::write_sparse(matrix.view(), &required(path, "path"),
                       file_options(options, matrix.session().get()));
  });
}

mvd_status mvd_checkpoint(mvd_session* session, const char* folder,
                          const mvd_checkpoint_options* options) {
  return run_on_folder(core::checkpoint, core::Collective::kCheckpoint, session, folder, options);
}

mvd_status mvd_restore(mvd_session* session, const char* folder,
                       const mvd_checkpoint_options* options) {
  return run_on_folder(core::restore, core::Collective::kRestore, session, folder, options);
}
