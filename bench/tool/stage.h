// The tables on which cases run, and the processes that run them.
#pragma once

#include <mvd/session.hpp>

#include <memory>
#include <span>

#include "plan.h"
#include "results.h"

namespace mvd::bench {

// Makes this process and its children use a daemon apart from the user's, which leaves with them.
Session connect_privately();

class Stage {
 public:
  Stage(Session session, const Subject& subject);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  [[nodiscard]] Outcome run(const Case& trial, const core::Topology& topology,
                            double seconds) const;

  // Compares every element with what the workers say they have added.
  [[nodiscard]] Audit audit() const;

 private:
  const Session session_;
  const Table measured_;
  const std::shared_ptr<std::uint32_t> added_;  // by row
};

}  // namespace mvd::bench
