#pragma once

#include <multiverso/detail.h>
#include <mvd/mvd.hpp>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gates.h"
#include "updaters.h"

namespace multiverso::detail {

// A process's part in the job, from MV_Init to MV_ShutDown. Multiverso has one in each process, so
// here alone there is a global.
class World {
 public:
  static void init(int* argc, char** argv);
  static void shut_down();
  // Throws before MV_Init.
  static World& current();
  static bool exists();

  // It is still known after MV_ShutDown.
  struct Place {
    int rank;
    int size;
  };
  static Place place();

  [[nodiscard]] const mvd::Group& group() const { return group_; }
  [[nodiscard]] Updater updater() const { return updater_; }
  [[nodiscard]] Gates* gates() { return gates_ ? &*gates_ : nullptr; }

  // The ranks that have a role, in order.
  struct Role {
    const char* name;
    std::vector<int> ranks = {};
    int own_id = -1;
    int tables = 0;  // made so far by this process

    [[nodiscard]] int count() const { return static_cast<int>(ranks.size()); }
    [[nodiscard]] int rank_of(int id) const;
  };
  [[nodiscard]] const Role& workers() const { return workers_; }
  [[nodiscard]] const Role& servers() const { return servers_; }

  void barrier();

  // Runs a blocking call, at once unless sync mode holds it.
  void run(Call call, const Gates::Action& action) {
    gates_ ? gates_->run(call, action) : action();
  }

  // Which table of which MV_Init a worker table belongs to.
  struct Number {
    std::uint64_t world;
    int table;
  };
  Number next_worker_table();
  // Creates the next server table, with a spec that may depend on its number.
  void serve(const std::function<mvd::TableSpec(int table)>& spec_of);
  // The current world. Throws unless it is the table's.
  static World& of(Number number);

  // Waits for the servers to create the table, and checks its shape.
  [[nodiscard]] mvd::Table open(int table, const mvd::TableSpec& wanted);
  // `part` is a table's number, and what follows it for the tables that go with that one.
  mvd::Table ensure(const std::string& part, mvd::TableSpec spec);

  // Until MV_ShutDown.
  void keep(std::shared_ptr<void> handle);

 private:
  World();
  void remove_earlier_tables() const;
  void exchange_flags();
  int next_table(Role& role) const;
  [[nodiscard]] std::string name_of(const std::string& part) const;

  const std::uint64_t serial_;
  const bool has_tables_;
  const Updater updater_;
  const mvd::Session session_;
  const mvd::Group group_;
  std::mutex mutex_;
  std::set<std::string> names_;
  Role workers_{"worker"};
  Role servers_{"server"};
  std::optional<Gates> gates_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace multiverso::detail
