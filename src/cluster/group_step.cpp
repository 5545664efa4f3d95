#include "cluster/group_step.h"

#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/golden_ratio.h"

namespace mvd::core {
namespace {

constexpr const char* kTask = "step";

// What a rank tells the others of its gradient for one table.
struct Counts {
  std::uint64_t id_bytes;  // packed
  std::uint64_t bags;
  std::uint64_t weights;
};

// The ids, offsets, weights and gradients, each at a multiple of eight bytes.
struct Packing {
  Packing(const Counts& told, const Spec& spec) {
    const std::size_t size = element_bytes(spec.type);
    sizes = {told.id_bytes, (told.bags + 1) * sizeof(std::uint32_t), told.weights * size,
             told.bags * spec.cols * size};
    for (std::size_t part = 0; part < sizes.size(); ++part)
      starts[part + 1] = starts[part] + (sizes[part] + 7) / 8 * 8;
  }
  [[nodiscard]] std::size_t bytes() const { return starts.back(); }

  std::array<std::size_t, 4> sizes;
  std::array<std::size_t, 5> starts = {};
};

void pack(const JoinedBags& joined, const void* ids, const Packing& packing, std::byte* to) {
  const Bags bags = joined.bags();
  const std::array<const void*, 4> parts = {ids, bags.offsets.data(), bags.weights,
                                            joined.gradients()};
  for (std::size_t part = 0; part < parts.size(); ++part) {
    if (packing.sizes[part] > 0)
      std::memcpy(to + packing.starts[part], parts[part], packing.sizes[part]);
  }
}

Feature unpacked(Feature feature, const Counts& told, std::byte* from, StringKeys& strings) {
  const Packing packing(told, feature.table->spec());
  const mvd_rows ids = feature.table->spec().has_strings()
                           ? strings.unpack({from, told.id_bytes})
                           : mvd_unsigned_ids64(reinterpret_cast<std::uint64_t*>(from),
                                                told.id_bytes / sizeof(std::uint64_t));
  feature.bags = {
      .pooling = MVD_POOL_SUM,
      .given_ids = ids,
      .ids = ids_of(ids),
      .offsets = {reinterpret_cast<std::uint32_t*>(from + packing.starts[1]), told.bags + 1},
      .positions = nullptr,
      .weights = told.weights > 0 ? from + packing.starts[2] : nullptr,
      .winners = nullptr};
  feature.values = from + packing.starts[3];
  return feature;
}

// Each row is stepped by its owner's options, so they must be everybody's.
void check_agreement(Participant& member, std::span<const Feature> tables, const WaitLimit& limit) {
  std::uint64_t digest = 0;
  const auto mix = [&](std::uint64_t value) {
    digest = (std::rotl(digest, 5) ^ value) * kGoldenRatio;
  };
  for (const Feature& feature : tables) {
    mix(std::hash<std::string>()(feature.table->name()));
    mix(feature.table->spec().rows);
    mix(feature.table->spec().cols * 2 + feature.table->spec().key_type);
    mix(feature.table->spec().type * 2 + (feature.method.merge ? 1 : 0));
    for (const mvd_parameter& parameter : feature.method.parameters.list())
      mix(std::bit_cast<std::uint64_t>(parameter.value));
  }
  std::array<std::uint64_t, 2> extremes = {digest, ~digest};
  member.allreduce(MVD_REDUCE_MAX, MVD_U64, extremes.data(), extremes.size(), limit);
  if (extremes[0] != ~extremes[1])
    fail(MVD_MISMATCH,
         "the ranks of a step differ in their tables, the order of those, or their options");
}

// Every rank's gradients for `tables`, in the order of the ranks. They lie in `memory` and
// `strings`.
std::vector<Feature> gather(Participant& member, std::span<const Feature> tables,
                            const std::deque<JoinedBags>& own, Buffer<std::byte>& memory,
                            StringKeys& strings, const WaitLimit& limit) {
  std::vector<Counts> counts(member.ranks() * tables.size());
  const std::size_t first = member.rank() * tables.size();
  std::vector<PackedKeys> texts(tables.size());
  for (std::size_t at = 0; at < tables.size(); ++at) {
    const Bags bags = own[at].bags();
    const Spec& spec = tables[at].table->spec();
    if (spec.has_strings()) texts[at] = pack_keys(spec, bags.ids);
    counts[first + at] = {
        spec.has_strings() ? texts[at].size() : bags.ids.count * sizeof(std::uint64_t),
        bags.count(), bags.weights != nullptr ? bags.ids.count : 0};
  }
  member.allgather(counts.data(), counts.size() * sizeof(Counts), first * sizeof(Counts),
                   tables.size() * sizeof(Counts), limit, Collective::kAllgather);

  const auto packing = [&](std::size_t at) {
    return Packing(counts[at], tables[at % tables.size()].table->spec());
  };
  std::vector<std::size_t> starts(counts.size() + 1);
  for (std::size_t at = 0; at < counts.size(); ++at)
    starts[at + 1] = starts[at] + packing(at).bytes();
  member.together(kTask, limit, [&] { memory.resize(starts.back()); });
  for (std::size_t at = 0; at < tables.size(); ++at)
    pack(own[at], texts[at].empty() ? own[at].bags().ids.data : texts[at].data(),
         packing(first + at), &memory[starts[first + at]]);
  member.allgather(memory.data(), memory.size(), starts[first],
                   starts[first + tables.size()] - starts[first], limit, Collective::kAllgather);

  std::vector<Feature> all;
  all.reserve(counts.size());
  for (std::size_t at = 0; at < counts.size(); ++at)
    all.push_back(unpacked(tables[at % tables.size()], counts[at], &memory[starts[at]], strings));
  return all;
}

}  // namespace

void step_as_group(Participant& member, Given given,
                   const std::function<std::vector<Feature>()>& features,
                   const ThreadBudget& threads, const WaitLimit& limit) {
  const Ownership rows = {static_cast<std::uint32_t>(member.rank()),
                          static_cast<std::uint32_t>(member.ranks())};
  std::optional<FeatureStep> step;
  std::vector<Feature> tables;
  std::deque<JoinedBags> own;
  member.together(kTask, limit, [&] {
    step.emplace(features(), threads, given == Given::kOwn ? Ownership() : rows);
    tables.assign(step->tables().begin(), step->tables().end());
    if (given != Given::kOwn) return;
    for (Feature& table : tables) {
      own.emplace_back(table.table->spec()).append(table.bags, table.values);
      const mvd_parameter scale = {"grad_scale",
                                   table.method.parameters["grad_scale"] / rows.owners};
      table.method.parameters.assign(table.table->name(), table.table->spec().type, &scale, 1);
    }
  });
  check_agreement(member, tables, limit);

  Buffer<std::byte> memory;
  StringKeys strings;
  if (given == Given::kOwn && !tables.empty())
    tables = gather(member, tables, own, memory, strings, limit);
  // No rank steps until all have read the rows, and none reads again until all have stepped.
  member.together(kTask, limit, [&] {
    if (given == Given::kOwn) step.emplace(tables, threads, rows);
    step->check();
  });
  member.together(kTask, limit, [&] { step->run(); });
}

}  // namespace mvd::core
