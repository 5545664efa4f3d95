// The exported functions for groups.
#include "c_api/boundary.h"

using namespace mvd::client;

mvd_status mvd_launched_ranks(int32_t* ranks) {
  return guarded([&] {
    const mvd::core::Launch launch = mvd::core::read_launch();
    required(ranks, "place for the number") = launch.is_launched ? launch.ranks : 0;
  });
}

mvd_status mvd_launched_rank(int32_t* rank) {
  return guarded([&] { required(rank, "place for the rank") = mvd::core::read_launch().rank; });
}

mvd_status mvd_join(mvd_session* session, const mvd_join_options* options, mvd_group** group) {
  return create(group, [&] {
    const mvd_join_options chosen = read_struct(options, "mvd_join_options");
    return new mvd_group(required(session, "session").session, chosen.rank, chosen.ranks);
  });
}

void mvd_group_close(mvd_group* group) { delete group; }

void mvd_group_abandon(mvd_group* group) {
  if (group != nullptr) group->mark_failed();
  delete group;
}

int32_t mvd_group_rank(const mvd_group* group) {
  return group != nullptr ? group->member().rank() : -1;
}

int32_t mvd_group_size(const mvd_group* group) {
  return group != nullptr ? group->member().ranks() : 0;
}

uint64_t mvd_group_id(const mvd_group* group) {
  return group != nullptr ? group->member().place().group : 0;
}

mvd_status mvd_barrier(mvd_group* group, double timeout) {
  return guarded([&] {
    const Group::Turn turn = required(group, "group").take_turn(checked_timeout(timeout));
    turn.member.barrier(turn.limit);
  });
}

mvd_status mvd_clock_tick(mvd_group* group, int32_t clock) {
  return guarded([&] { required(group, "group").tick(clock); });
}

mvd_status mvd_clock_wait(mvd_group* group, int32_t clock, int64_t staleness, double timeout) {
  return guarded(
      [&] { required(group, "group").await(clock, staleness, checked_timeout(timeout)); });
}

mvd_status mvd_clock_retire(mvd_group* group, int32_t clock) {
  return guarded([&] { required(group, "group").retire(clock); });
}

mvd_status mvd_clock_ticks(const mvd_group* group, int32_t clock, int32_t rank, uint64_t* ticks) {
  return guarded([&] {
    required(ticks, "place for the ticks") = required(group, "group").member().ticks(clock, rank);
  });
}

mvd_status mvd_allreduce(mvd_group* group, mvd_reduction reduction, mvd_type type, void* values,
                         size_t count, double timeout) {
  return in_turn(group, timeout, [&](const Group::Turn& turn) {
    turn.member.allreduce(reduction, type, values, count, turn.limit);
  });
}

mvd_status mvd_broadcast(mvd_group* group, int32_t root, void* data, size_t bytes, double timeout) {
  return in_turn(group, timeout, [&](const Group::Turn& turn) {
    turn.member.broadcast(root, data, bytes, turn.limit);
  });
}

mvd_status mvd_allgather(mvd_group* group, void* data, size_t bytes, size_t first, size_t own_bytes,
                         double timeout) {
  return in_turn(group, timeout, [&](const Group::Turn& turn) {
    turn.member.allgather(data, bytes, first, own_bytes, turn.limit,
                          mvd::core::Collective::kAllgather);
  });
}

mvd_status mvd_save_snapshot(mvd_group* group, const mvd_snapshot* snapshot, double timeout) {
  return in_turn(group, timeout, [&](const Group::Turn& turn) {
    mvd_snapshot parts{};
    try {
      parts = read_struct(&required(snapshot, "snapshot"), "mvd_snapshot");
    } catch (const mvd::core::Error& error) {
      turn.member.refuse(error, turn.limit);
    }
    turn.snapshots.save(parts, turn.limit);
  });
}

mvd_status mvd_load_snapshot(mvd_group* group, mvd_snapshot* snapshot) {
  return in_turn(group, 0, [&](const Group::Turn& turn) {
    write_struct(turn.snapshots.load(), snapshot, "mvd_snapshot");
  });
}
