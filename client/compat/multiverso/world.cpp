#include "world.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "errors.h"
#include "flags.h"
#include "meeting.h"

namespace multiverso::detail {
namespace {

// Never destroyed at exit: a rank that fails must look dead to the others, not as if it had left.
World* the_world = nullptr;
std::uint64_t worlds_made = 0;
std::optional<World::Place> latest_place;

std::string name_in(std::uint64_t group, const std::string& part) {
  return fmt::format("multiverso.{}.{}", group, part);
}

bool was_restarted() {
  return std::ranges::any_of(std::array{"MVD_ATTEMPT", "TORCHELASTIC_RESTART_COUNT"},
                             [](const char* variable) {
                               const char* const count = std::getenv(variable);
                               return count != nullptr && std::atoi(count) > 0;
                             });
}

}  // namespace

void World::init(int* argc, char** argv) {
  if (the_world != nullptr) refuse("it was called before, with no MV_ShutDown since");
  if (argc != nullptr && argv != nullptr) take_flags(*argc, argv);
  the_world = new World;
  latest_place = {the_world->group_.rank(), the_world->group_.size()};
}

void World::shut_down() {
  World& world = current();
  if (world.gates_) world.gates_->close();
  for (const ClockUse use : {kBarriers, kServerTables}) world.group_.clock(use).retire();
  world.group_.barrier();
  for (const std::string& name : world.names_) {
    mvd_remove(world.session_.handle(), name.c_str());  // another rank may have been first
  }
  delete std::exchange(the_world, nullptr);
}

World& World::current() {
  if (the_world == nullptr)
    refuse("{}", worlds_made > 0 ? "MV_ShutDown has been called" : "MV_Init has not been called");
  return *the_world;
}

bool World::exists() { return the_world != nullptr; }

World::Place World::place() {
  if (!latest_place) current();
  return *latest_place;
}

World& World::of(Number number) {
  if (current().serial_ != number.world) refuse("the table is from before MV_ShutDown");
  return *the_world;
}

World::World()
    : serial_(++worlds_made),
      has_tables_(!flags().ma),
      updater_(updater_named(flags().updater_type)),
      session_(mvd::connect({.threads = flags().omp_threads})),
      group_(session_.join()) {
  if (serial_ == 1 && group_.rank() == 0 && was_restarted()) remove_earlier_tables();
  exchange_flags();
  if (has_tables_ && (workers_.count() == 0 || servers_.count() == 0)) {
    refuse("by -ps_role there are {} workers and {} servers, and there must be one of each",
           workers_.count(), servers_.count());
  }
  if (servers_.own_id < 0) group_.clock(kServerTables).retire();
  if (!flags().sync) return;
  gates_.emplace(group_);
  if (workers_.own_id < 0) gates_->close();
}

// A job's tables last through a restart, but Multiverso's start afresh under a new group's id.
void World::remove_earlier_tables() const {
  for (std::uint64_t group = 1; group < group_.id(); ++group) {
    const auto remove = [&](const std::string& part) {
      return mvd_remove(session_.handle(), name_in(group, part).c_str()) == MVD_OK;
    };
    for (int table = 0; remove(std::to_string(table)); ++table) {
      remove(fmt::format("{}.versions", table));
      for (int level = 0; remove(fmt::format("{}.{}", table, level));) ++level;
    }
  }
}

void World::exchange_flags() {
  struct Said {
    bool is_worker, is_server, sync, ma;
    Updater updater;
  };
  std::vector<Said> all(group_.size());
  const Said own = all[group_.rank()] = {flags().is_worker, flags().is_server, flags().sync,
                                         flags().ma, updater_};
  group_.allgather(all, group_.rank(), 1);
  for (int rank = 0; rank < group_.size(); ++rank) {
    const auto agree = [&](auto flag, const char* name) {
      if (all[rank].*flag != own.*flag)
        refuse("ranks {} and {} differ in -{}", group_.rank(), rank, name);
    };
    agree(&Said::sync, "sync");
    agree(&Said::ma, "ma");
    agree(&Said::updater, "updater_type");
    const auto enlist = [&](Role& role) {
      if (rank == group_.rank()) role.own_id = role.count();
      role.ranks.push_back(rank);
    };
    if (all[rank].is_worker) enlist(workers_);
    if (all[rank].is_server) enlist(servers_);
  }
}

int World::Role::rank_of(int id) const {
  if (id < 0 || id >= count()) refuse("there is no {} {}; there are {}", name, id, count());
  return ranks[id];
}

// Only after a barrier is it settled which held Adds can pass.
void World::barrier() {
  meet(group_);
  if (!gates_) return;
  gates_->flush();
  meet(group_);
}

int World::next_table(Role& role) const {
  if (!has_tables_) refuse("with -ma=true there are no tables");
  return role.tables++;
}

World::Number World::next_worker_table() { return {serial_, next_table(workers_)}; }

void World::serve(const std::function<mvd::TableSpec(int table)>& spec_of) {
  const int table = next_table(servers_);
  ensure(std::to_string(table), spec_of(table));
  if (servers_.own_id >= 0) group_.clock(kServerTables).tick();
}

std::string World::name_of(const std::string& part) const { return name_in(group_.id(), part); }

mvd::Table World::ensure(const std::string& part, mvd::TableSpec spec) {
  spec.lifetime = mvd::Lifetime::job;
  mvd::Table table = session_.ensure(name_of(part), spec);
  const std::lock_guard lock(mutex_);
  names_.insert(name_of(part));
  return table;
}

void World::keep(std::shared_ptr<void> handle) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(std::move(handle));
}

mvd::Table World::open(int table, const mvd::TableSpec& wanted) {
  if (workers_.own_id < 0) refuse("by -ps_role this process is no worker");
  if (servers_.own_id < 0) {
    // With no barrier between them, a rank that is only a worker may be ahead of the servers.
    const mvd::Clock made = group_.clock(kServerTables);
    const std::lock_guard lock(mutex_);
    while (made.ticks() <= static_cast<std::uint64_t>(table)) made.tick();
    made.wait();
  }
  try {
    mvd::Table opened = session_.open(name_of(std::to_string(table)));
    const mvd::TableSpec found = opened.spec();
    if (found.kind != wanted.kind || found.rows != wanted.rows || found.cols != wanted.cols ||
        found.type != wanted.type) {
      refuse(
          "worker table {} ({} x {}) differs in kind, shape or type from its server table ({} x "
          "{})",
          table, wanted.rows, wanted.cols, found.rows, found.cols);
    }
    return opened;
  } catch (const mvd::Error& error) {
    if (error.status() != MVD_NOT_FOUND) throw;
    refuse("no server table has been made for worker table {}", table);
  }
}

}  // namespace multiverso::detail
