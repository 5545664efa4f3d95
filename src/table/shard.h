#pragma once

#include <mvd/mvd.h>

#include <memory>
#include <string>

#include "memory/mapping.h"
#include "memory/stripes.h"
#include "table/layout.h"
#include "table/row_loops.h"

namespace mvd::core {

// The arguments of a get, set or add. Set and add only read `values`.
struct Call {
  Verb verb;
  mvd_rows rows;
  mvd_type type;
  std::byte* values;
  std::size_t count;
};

// The ids of a selection that has some; for a range, none.
Ids ids_of(const mvd_rows& rows);

// A table's rows in shared memory, and the engine that every process runs on them.
// All members may be called from any thread.
class Shard {
 public:
  // Writes the header and the initial values into a new segment of Layout(spec).segment_bytes.
  static void format(const Mapping& mapping, const Spec& spec, unsigned threads);

  Shard(std::string name, const Spec& spec, Mapping mapping);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  // Throws if any argument is wrong; touches no row.
  void check(const Call& call) const;

  // Whether a checked call is large enough to gain from more threads.
  [[nodiscard]] bool is_large(const Call& call) const {
    return call.count * element_bytes(spec_.type) >= kParallelBytes;
  }

  // Carries out a checked call.
  void run(const Call& call, const Caller& caller, unsigned threads = 1) const;

  void mark_removed() const { header_->removed = 1; }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Spec& spec() const { return spec_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Stripes& stripes() const { return stripes_; }
  [[nodiscard]] const Mapping& mapping() const { return mapping_; }
  [[nodiscard]] const char* simd_target() const { return loops_.target; }

 private:
  // Measured: waking a thread costs about what moving 1 MiB does.
  static constexpr std::size_t kParallelBytes = 2 << 20;

  [[nodiscard]] std::uint64_t checked_row_count(const mvd_rows& rows) const;
  [[noreturn]] void reject_ids(const mvd_rows& rows) const;

  void run_range(const Call& call, const Caller& caller, unsigned threads) const;
  void run_bytes(const Call& call, const Caller& caller, std::uint64_t begin, std::uint64_t end,
                 std::byte* values) const;
  void run_batch(const Call& call, const Caller& caller, const Batch& batch) const;
  void run_share(const Call& call, const Caller& caller, unsigned part, unsigned parts) const;

  const std::string name_;
  const Spec spec_;
  const Layout layout_;
  const Mapping mapping_;
  TableHeader* const header_;
  const Stripes stripes_;
  const RowLoops loops_;
};

}  // namespace mvd::core
