#include <cstdlib>

#include "arrays.h"
#include "bindings.h"
#include "group.h"

namespace mvd::python {

Group::Group(mvd_group* group) {
  seat_.owner.reset(group, [&seat = seat_](mvd_group* done) {
    (seat.has_failed ? mvd_group_abandon : mvd_group_close)(done);
  });
  // Python's own atexit is not told the status.
  on_exit(
      [](int status, void* seat) {
        if (status == 0) static_cast<Seat*>(seat)->owner.reset();
      },
      &seat_);
}

InUse<mvd_group> Group::use() const {
  if (is_closed()) throw nb::value_error("the group is closed");
  return {seat_.owner};
}

void Group::abandon() {
  if (!is_closed()) seat_.has_failed = true;
  close();
}

namespace {

Group join(const Session& session, std::int32_t rank, std::int32_t ranks) {
  const mvd_join_options options = {sizeof options, rank, ranks};
  mvd_group* group = nullptr;
  try {
    wait_for_ranks(mvd_join, session.use(), &options, &group);
  } catch (...) {
    mvd_group_abandon(group);  // a signal's handler may have raised as it succeeded
    throw;
  }
  return Group(group);
}

void save_snapshot(const Group& group, std::uint64_t version, const nb::bytes& shared,
                   const nb::bytes& own, double timeout) {
  const mvd_snapshot snapshot = {sizeof snapshot, version,    shared.data(),
                                 shared.size(),   own.data(), own.size()};
  call(mvd_save_snapshot, group.use(), &snapshot, timeout);
}

nb::tuple load_snapshot(const Group& group) {
  const InUse<mvd_group> used = group.use();
  mvd_snapshot snapshot = {};
  snapshot.size = sizeof snapshot;
  call(mvd_load_snapshot, used, &snapshot);
  return nb::make_tuple(snapshot.version, nb::bytes(snapshot.global, snapshot.global_bytes),
                        nb::bytes(snapshot.local, snapshot.local_bytes));
}

void bind_collectives(nb::class_<Group>& groups) {
  groups
      .def("barrier", [](const Group& group,
                         double timeout) { wait_for_ranks(mvd_barrier, group.use(), timeout); })
      .def("allreduce",
           [](const Group& group, nb::handle values, mvd_reduction reduction, double timeout) {
             const Array all = array_of(values);
             wait_for_ranks(mvd_allreduce, group.use(), reduction, all.type, all.data, all.count,
                            timeout);
           })
      .def("broadcast",
           [](const Group& group, nb::handle values, std::int32_t root, double timeout) {
             const Array all = array_of(values);
             wait_for_ranks(mvd_broadcast, group.use(), root, all.data, all.bytes, timeout);
           })
      .def("allgather",
           [](const Group& group, nb::handle values, std::size_t first, std::size_t own,
              double timeout) {
             const Array all = array_of(values);
             wait_for_ranks(mvd_allgather, group.use(), all.data, all.bytes, first, own, timeout);
           })
      .def("save_snapshot", save_snapshot)
      .def("load_snapshot", load_snapshot);
}

void bind_clocks(nb::class_<Group>& groups) {
  groups
      .def("tick",
           [](const Group& group, std::int32_t clock) { call(mvd_clock_tick, group.use(), clock); })
      .def("wait",
           [](const Group& group, std::int32_t clock, std::int64_t staleness, double timeout) {
             wait_for_ranks(mvd_clock_wait, group.use(), clock, staleness, timeout);
           })
      .def("retire", [](const Group& group,
                        std::int32_t clock) { call(mvd_clock_retire, group.use(), clock); })
      .def("ticks", [](const Group& group, std::int32_t clock, std::int32_t rank) {
        std::uint64_t ticks = 0;
        call(mvd_clock_ticks, group.use(), clock, rank, &ticks);
        return ticks;
      });
}

}  // namespace

void bind_groups(nb::module_& module) {
  module.def("join", join).def("launched", [] {
    std::int32_t rank = 0;
    std::int32_t ranks = 0;
    call(mvd_launched_rank, &rank);
    call(mvd_launched_ranks, &ranks);
    return nb::make_tuple(rank, ranks);
  });
  nb::class_<Group> groups = bind_handle<Group>(module, "Group");
  groups.def("abandon", &Group::abandon).def("describe", [](const Group& group) {
    const InUse<mvd_group> used = group.use();
    return nb::make_tuple(mvd_group_rank(used), mvd_group_size(used), mvd_group_id(used));
  });
  bind_collectives(groups);
  bind_clocks(groups);
}

}  // namespace mvd::python
