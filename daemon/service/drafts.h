#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "service/object.h"

namespace mvd::daemon {

// Objects that clients are still filling, by their serials. Any thread may call it.
class Drafts {
 public:
  struct Draft {
    ObjectPtr object;
    std::string set = {};    // of those that are published together
    std::string owner = {};  // the job that one of a set is for, if any
  };

  // Drafts on their way into a catalog. The journal has them as drafts for as long as this lives.
  class Taken {
   public:
    Taken(Journal& journal, std::vector<Draft> taken);
    Taken(const Taken&) = delete;
    Taken& operator=(const Taken&) = delete;
    ~Taken();

    const std::vector<Draft> drafts;
    // For the journal, when they get their names.
    [[nodiscard]] core::Json erasure() const;

   private:
    Journal& journal_;
  };

  explicit Drafts(Journal& journal) : journal_(journal) {}

  // The object has been lent already, or it would count as abandoned.
  void add(Draft draft);
  Draft find(std::uint64_t serial);
  ObjectPtr find_if_any(std::uint64_t serial);
  // In that order. They differ.
  Taken take(std::span<const std::uint64_t> serials);
  Taken take_set(const std::string& set, std::size_t count);

  // A draft that nobody maps will never be finished, whether its client died or gave up.
  void drop_abandoned();

 private:
  std::vector<Draft> extract_if(const std::function<bool(const Draft&)>& is_wanted);

  Journal& journal_;
  std::mutex dropping_;  // so that no request counts the memory of one that is halfway gone
  std::mutex mutex_;
  std::map<std::uint64_t, Draft> drafts_;
};

}  // namespace mvd::daemon
