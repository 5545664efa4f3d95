#include "mpi/bridged.h"

#include <boost/align/align_up.hpp>

#include <cstring>
#include <optional>

#include "group/arguments.h"
#include "group/combine.h"
#include "store/spec.h"

namespace mvd::client {
namespace {

using boost::alignment::align_up;
using core::Signature;
using core::WaitLimit;

// What a rank may take in, from its machine or from all leaders, in a call's first round. Open MPI
// sends less than 64 KiB without asking first.
constexpr std::size_t kFirstRoundBytes = 60 << 10;
// What each leader combines at a time: it stays in the cache between the two exchanges.
constexpr std::size_t kLeaderPieceBytes = 1 << 20;

// A call's first round carries this, and then values if they fit. Its size must be the same on all
// ranks even if their calls differ, so the room is what the call before needed.
struct alignas(64) Proposal {
  [[nodiscard]] std::byte* values() { return reinterpret_cast<std::byte*>(this + 1); }

  Signature call;
  std::int32_t rank;
  std::int32_t other_rank = -1;  // one that disagrees
  Signature other_call = {};
};

class BridgedParticipant final : public core::Participant {
 public:
  BridgedParticipant(MpiJob& job, std::unique_ptr<Participant> whole,
                     std::unique_ptr<Participant> machine)
      : job_(job), whole_(std::move(whole)), machine_(std::move(machine)) {
    job_.group = this;
  }
  ~BridgedParticipant() override { job_.group = nullptr; }

  [[nodiscard]] Place place() const override { return whole_->place(); }
  void await_group(const WaitLimit& limit) override { whole_->await_group(limit); }
  void barrier(const WaitLimit& limit) override { whole_->barrier(limit); }
  void leave(core::SeatState parting) noexcept override {
    whole_->leave(parting);
    machine_->leave(parting);
  }

  void tick(int clock) override { whole_->tick(clock); }
  void retire(int clock) override { whole_->retire(clock); }
  void await_ticks(int clock, std::int64_t staleness, const WaitLimit& limit) override {
    whole_->await_ticks(clock, staleness, limit);
  }
  [[nodiscard]] std::uint64_t ticks(int clock, int rank) const override {
    return whole_->ticks(clock, rank);
  }
  void count_outside_calls(std::uint64_t finished) override {
    whole_->count_outside_calls(finished);
  }
  void check_present() const override { whole_->check_present(); }

  void allreduce(mvd_reduction reduction, mvd_type type, void* values, std::size_t count,
                 const WaitLimit& limit) override {
    const Signature call =
        checked(limit, [&] { return core::checked_allreduce(reduction, type, values, count); });
    const std::span bytes(static_cast<std::byte*>(values), count * core::number_bytes(type));
    collective([&] {
      if (!agree(call, bytes, limit)) reduce(call, bytes, limit);
    });
  }

  void broadcast(int root, void* data, std::size_t bytes, const WaitLimit& limit) override {
    const Signature call =
        checked(limit, [&] { return core::checked_broadcast(root, ranks(), data, bytes); });
    collective([&] {
      agree(call, {}, limit);
      spread_from(job_.site_of(root), {static_cast<std::byte*>(data), bytes}, limit);
    });
  }

  // The shares do not overlap, so with zeros around each, a bitwise or puts them together.
  void allgather(void* data, std::size_t bytes, std::size_t first, std::size_t own_bytes,
                 const WaitLimit& limit, core::Collective purpose) override {
    const Signature call = checked(limit, [&] {
      return core::checked_allgather(ranks(), data, bytes, first, own_bytes, purpose);
    });
    const auto unite = [&](std::span<std::byte> all) {
      reduce(core::checked_allreduce(MVD_REDUCE_OR, MVD_U8, all.data(), all.size()), all, limit);
    };
    collective([&] {
      agree(call, {}, limit);
      std::vector<std::array<std::uint64_t, 2>> shares(ranks());
      shares[rank()] = {first, own_bytes};
      unite(std::as_writable_bytes(std::span(shares)));
      core::ShareCheck check;
      for (std::size_t rank = 0; rank < shares.size(); ++rank)
        check.take(rank, shares[rank][0], shares[rank][1]);
      check.finish(bytes);
      const std::span all(static_cast<std::byte*>(data), bytes);
      std::ranges::fill(all.first(first), std::byte{0});
      std::ranges::fill(all.subspan(first + own_bytes), std::byte{0});
      unite(all);
    });
  }

  void decline(const WaitLimit& limit) override {
    collective([&] { agree({}, {}, limit); });
  }

 private:
  [[nodiscard]] bool leads() const { return job_.place().local_rank == 0; }
  [[nodiscard]] bool is_alone() const { return job_.place().local_ranks == 1; }

  [[nodiscard]] std::size_t own_machine() const { return job_.site_of(job_.place().rank).machine; }

  template <class Check>
  Signature checked(const WaitLimit& limit, const Check& check) {
    try {
      return check();
    } catch (const core::Error& error) {
      refuse(error, limit);
    }
  }

  // After a disagreement the ranks are still in step. After anything else they are not, and this
  // machine's other ranks must not wait for us.
  template <class Run>
  void collective(const Run& run) {
    if (broken_) throw core::Error(*broken_);
    try {
      run();
      whole_->count_outside_calls(++finished_);
    } catch (const core::Error& error) {
      if (error.status() == MVD_MISMATCH && !is_out_of_step_) {
        whole_->count_outside_calls(++finished_);
        throw;
      }
      broken_.emplace(error.status(),
                      std::string("an earlier collective ended halfway: ") + error.what());
      machine_->leave(core::SeatState::kFailed);
      if (error.status() == MVD_PEER_DIED) whole_->check_present();  // which knows the rank's name
      throw;
    }
  }

  void await_leaders(const WaitLimit& limit) {
    is_out_of_step_ = true;
    job_.await(limit, [this] { whole_->check_present(); });
    is_out_of_step_ = false;
  }

  [[nodiscard]] core::Combiner combiner_for(const Signature& call) const {
    return combiners_.of(call.type, call.choice);
  }

  // Into the first of so many, which lie `stride` apart.
  void merge(std::byte* proposals, std::size_t count, std::size_t stride) const {
    auto& first = *reinterpret_cast<Proposal*>(proposals);
    for (std::size_t i = 1; i < count && first.other_rank < 0; ++i) {
      const auto& next = *reinterpret_cast<const Proposal*>(proposals + i * stride);
      const bool differs = next.call != first.call;
      first.other_rank = differs ? next.rank : next.other_rank;
      first.other_call = differs ? next.call : next.other_call;
    }
    if (first.other_rank >= 0 || first.call.collective != core::Collective::kAllreduce) return;
    const std::size_t bytes = first.call.count * core::number_bytes(first.call.type);
    if (bytes <= room_ && count > 1)
      combiner_for(first.call)({first.values(), stride, count, 0, first.values(), bytes, false});
  }

  // Throws unless all ranks make that call. True if it has also reduced the values.
  bool agree(const Signature& call, std::span<std::byte> values, const WaitLimit& limit) {
    const std::size_t stride = sizeof(Proposal) + room_;
    const bool has_room = values.size() <= room_;
    const auto local_ranks = static_cast<std::size_t>(job_.place().local_ranks);
    std::byte* const ours = job_.scratch((local_ranks + job_.machines()) * stride);
    std::byte* const all = ours + local_ranks * stride;
    auto* const own =
        new (ours + job_.place().local_rank * stride) Proposal{call, job_.place().rank};
    if (has_room) std::ranges::copy(values, own->values());
    if (!is_alone())
      machine_->allgather(ours, local_ranks * stride, job_.place().local_rank * stride, stride,
                          limit, core::Collective::kAllgather);
    if (leads()) {
      merge(ours, local_ranks, stride);
      job_.bridge().start_swap(ours, 0, all, static_cast<int>(stride));
      std::copy_n(ours, stride, all + own_machine() * stride);
      await_leaders(limit);
      merge(all, job_.machines(), stride);
    }
    if (!is_alone()) machine_->broadcast(0, all, stride, limit);

    auto& outcome = *reinterpret_cast<Proposal*>(all);
    if (outcome.other_rank >= 0)
      core::report_disagreement(outcome.rank, outcome.call, outcome.other_rank, outcome.other_call);
    if (has_room) std::copy_n(outcome.values(), values.size(), values.data());
    const std::size_t most =
        kFirstRoundBytes / std::max(job_.machines() - 1, job_.most_local_ranks());
    room_ = std::max<std::size_t>(64, values.size() <= most ? align_up(values.size(), 64) : 0);
    return has_room;
  }

  // Each combines one piece of everybody's values, in order of machine, and all get all pieces.
  void reduce_among_leaders(const Signature& call, std::span<std::byte> values,
                            const WaitLimit& limit) {
    const std::size_t machines = job_.machines();
    const std::size_t own = own_machine();
    const std::size_t piece = align_up((values.size() - 1) / machines + 1, 64);
    std::byte* const given = job_.scratch(2 * machines * piece);
    std::byte* const taken = given + machines * piece;
    const auto piece_of = [&](std::size_t machine) {
      const std::size_t first = std::min(machine * piece, values.size());
      return values.subspan(first, std::min(piece, values.size() - first));
    };
    const auto copy_in = [&](std::size_t machine) {
      std::byte* const to = given + machine * piece;
      std::fill(std::ranges::copy(piece_of(machine), to).out, to + piece, std::byte{0});
    };
    const auto copy_out = [&](std::size_t machine) {
      std::copy_n(given + machine * piece, piece_of(machine).size(), piece_of(machine).data());
    };
    // Our own piece is copied while the others are on their way.
    for (std::size_t other = 1; other < machines; ++other) copy_in((own + other) % machines);
    job_.bridge().start_swap(given, piece, taken, static_cast<int>(piece));
    copy_in(own);
    await_leaders(limit);
    combiner_for(call)({taken, piece, machines, own, given + own * piece, piece, false});
    job_.bridge().start_swap(given + own * piece, 0, given, static_cast<int>(piece));
    copy_out(own);
    await_leaders(limit);
    for (std::size_t other = 1; other < machines; ++other) copy_out((own + other) % machines);
  }

  void reduce(const Signature& call, std::span<std::byte> values, const WaitLimit& limit) {
    const std::size_t machines = job_.machines();
    const std::size_t step = machines * kLeaderPieceBytes;
    for (std::size_t first = 0; first < values.size(); first += step) {
      const std::span part = values.subspan(first, std::min(step, values.size() - first));
      if (!is_alone())
        machine_->allreduce(call.choice, call.type, part.data(),
                            part.size() / core::number_bytes(call.type), limit);
      if (leads()) reduce_among_leaders(call, part, limit);
      if (!is_alone()) machine_->broadcast(0, part.data(), part.size(), limit);
    }
  }

  void spread_from(const Meeting::Site& root, std::span<std::byte> data, const WaitLimit& limit) {
    const bool is_home = root.machine == job_.site_of(job_.place().rank).machine;
    for (std::size_t first = 0; first < data.size(); first += 4 * kLeaderPieceBytes) {
      const std::span part =
          data.subspan(first, std::min(4 * kLeaderPieceBytes, data.size() - first));
      if (is_home) machine_->broadcast(root.local_rank, part.data(), part.size(), limit);
      if (leads()) {
        std::byte* const copy = job_.scratch(part.size());
        if (is_home) std::ranges::copy(part, copy);
        job_.bridge().start_broadcast(root.machine, copy, static_cast<int>(part.size()));
        await_leaders(limit);
        if (!is_home) std::copy_n(copy, part.size(), part.data());
      }
      if (!is_home) machine_->broadcast(0, part.data(), part.size(), limit);
    }
  }

  MpiJob& job_;
  const std::unique_ptr<Participant> whole_;
  const std::unique_ptr<Participant> machine_;
  const core::Combiners combiners_ = core::combiners_for_this_cpu();
  std::size_t room_ = 64;  // for values, in the next first round
  std::uint64_t finished_ = 0;
  bool is_out_of_step_ = false;
  std::optional<core::Error> broken_;
};

}  // namespace

std::unique_ptr<core::Participant> make_bridged(MpiJob& job,
                                                std::unique_ptr<core::Participant> whole,
                                                std::unique_ptr<core::Participant> machine) {
  return std::make_unique<BridgedParticipant>(job, std::move(whole), std::move(machine));
}

}  // namespace mvd::client
