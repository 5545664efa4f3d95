#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recovery/leftover.h"

namespace mvd::daemon {

// What the last daemon at a socket left, and this process alone may now adopt.
class Remains {
 public:
  // Nothing if there is nothing to adopt. Throws MVD_CONFLICT if that daemon lives, and
  // MVD_BAD_FILE if its memory cannot be read. Segments that are no part of it are logged.
  static std::optional<Remains> claim(const std::string& socket, Leftover::Search search);

  [[nodiscard]] const std::string& stem() const { return leftover_.stem(); }
  [[nodiscard]] const Journal::Contents& journal() const { return journal_; }

  // Throws if it is missing.
  [[nodiscard]] core::Descriptor take(const std::string& id);
  void remove(const std::string& id) { leftover_.remove(id); }
  // Gives a segment that was taken, and is of no use, a name that no daemon adopts or removes.
  // Returns that, or nothing if it has no name.
  [[nodiscard]] std::string set_aside(const std::string& id) const;
  // Those that were not taken were being made or removed. Whoever maps one finds it removed.
  void remove_the_rest();
  void free() { leftover_.free(); }

 private:
  Remains(Leftover leftover, Journal::Contents journal)
      : leftover_(std::move(leftover)), journal_(std::move(journal)) {}

  Leftover leftover_;
  Journal::Contents journal_;
};

// Removes all that the daemons at a socket have left. Throws MVD_CONFLICT if one lives.
// Returns what that was.
std::vector<std::string> free_remains(const std::string& socket);

// The same for every job of this user's that has ended along with its daemon and its keeper.
void free_ended_jobs();

// The names of the objects in a journal's records, and how a message lists names.
std::vector<std::string> object_names(const core::Json& records);
std::string listed_names(const std::vector<std::string>& names);

// The two commands that deal with what is left at a socket, as part of a message.
std::string resume_or_free(const std::string& socket);

}  // namespace mvd::daemon
