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
    std::shared_ptr<void> claim = {};
    bool is_staged = false;  // so that it stays though nobody maps it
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
  Taken take(std::span<const std::uint64_t> serials, bool are_staged = false);
  // Throws, with nothing changed, if one is missing or is so already.
  void set_staged(std::span<const std::uint64_t> serials, bool is_staged);

  // Null while an earlier result for that key is kept.
  [[nodiscard]] std::shared_ptr<void> claim(const std::string& key);

  // A draft that nobody maps will never be finished, whether its client died or gave up.
  void drop_abandoned();

 private:
  Journal& journal_;
  std::mutex dropping_;  // so that no request counts the memory of one that is halfway gone
  std::mutex mutex_;
  std::map<std::uint64_t, Draft> drafts_;
  std::map<std::string, std::weak_ptr<void>> claims_;
};

}  // namespace mvd::daemon
