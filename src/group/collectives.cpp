#include "group/collectives.h"

#include <sched.h>

#include <boost/align/align_up.hpp>

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <vector>

#include "group/arguments.h"
#include "simd/prefetch.h"
#include "store/spec.h"

namespace mvd::core {
namespace {

// Up to this much from all the others together, reading it all beats a second round.
constexpr std::size_t kOneRoundBytes = 1024;
constexpr std::size_t kLeastPieceBytes = 1024;

// The part of `all` from `first` on, of at most `most` bytes.
std::span<std::byte> clipped(std::span<std::byte> all, std::size_t first, std::size_t most) {
  first = std::min(first, all.size());
  return all.subspan(first, std::min(most, all.size() - first));
}

}  // namespace

Collectives::Collectives(Member& member)
    : member_(member), roster_(member.roster()), rank_(member.rank()), ranks_(member.ranks()) {}

void Collectives::await_posts(std::uint16_t cpu, const WaitLimit& limit) {
  std::size_t seen = 0;
  bool shares_cpu = false;
  const auto all_posted = [&] {
    for (; seen < ranks_; ++seen) {
      if (seen == rank_) continue;
      const std::uint64_t round = latest(seen).round.load(std::memory_order_acquire);
      assert(round <= round_);
      if (round != round_) return false;
      shares_cpu |= latest(seen).cpu == cpu;
    }
    return true;
  };
  // Spinning only delays a rank that needs this CPU. After the fence, the last to post sees all the
  // posts and any sleeper; so those who slept need wake nobody.
  const bool soon = !shares_cpu_ && spin_until(all_posted);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (soon || yield_until(all_posted)) {
    roster_.announce();
  } else {
    member_.await_round(round_, limit);
    all_posted();
  }
  shares_cpu_ = shares_cpu;
}

// The post is written in one burst and not read again: a rank that polls it takes its line away.
void Collectives::exchange(const WaitLimit& limit, const Signature& signature,
                           std::span<const std::byte> note) {
  const auto cpu = static_cast<std::uint16_t>(sched_getcpu());
  std::array<std::byte, sizeof(Post::note)> padded{};
  std::ranges::copy(note, padded.begin());
  Post& post = next();
  std::memcpy(&post.note, &padded, sizeof padded);
  post.signature = signature;
  post.cpu = cpu;
  post.round.store(++round_, std::memory_order_release);
  try {
    await_posts(cpu, limit);
  } catch (const Error& error) {
    broken_.emplace(error.status(),
                    std::string("an earlier collective ended halfway: ") + error.what());
    member_.quit_collectives();
    throw;
  }
}

void Collectives::agree(const Signature& signature, const WaitLimit& limit,
                        std::span<const std::byte> note) {
  exchange(limit, signature, note);
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    if (rank == rank_ || latest(rank).signature == signature) continue;
    report_disagreement(rank, latest(rank).signature, rank_, signature);
  }
}

void Collectives::send(const Signature& signature, std::span<const std::byte> data,
                       const WaitLimit& limit) {
  if (data.size() <= sizeof(Post::note)) return agree(signature, limit, data);
  std::ranges::copy(data, next().mailbox());
  agree(signature, limit);
}

void Collectives::decline(const WaitLimit& limit) {
  try {
    if (ranks_ > 1 && !member_.has_quit_collectives()) agree({}, limit);
  } catch (const Error&) {
    // The caller's own fault is the one to report.
  }
}

template <class Check>
Signature Collectives::begin(const WaitLimit& limit, const Check& check) {
  if (broken_) throw Error(*broken_);
  if (member_.has_quit_collectives())
    fail(MVD_MISMATCH, "the ranks have been out of step since an earlier barrier");
  try {
    return check();
  } catch (const Error&) {
    decline(limit);
    throw;
  }
}

// A long allreduce. In each round a chunk of the values is cut into pieces, and each piece has a
// rank that combines it, in the others' mailboxes. Two rounds later, a rank takes the results out
// of its mailbox as it puts the next chunk in; so a cache line carries data each way that it
// travels.
class Collectives::Pipeline {
 public:
  Pipeline(Collectives& group, std::span<std::byte> values)
      : group_(group),
        values_(values),
        pieces_(std::min(group.ranks_, group.roster_.mailbox_bytes() / kLeastPieceBytes)) {
    const std::size_t most = group.roster_.mailbox_bytes() / pieces_ / kCacheLine * kCacheLine;
    chunks_ = (values.size() - 1) / (most * pieces_) + 1;
    piece_bytes_ =
        boost::alignment::align_up((values.size() - 1) / (chunks_ * pieces_) + 1, kCacheLine);
  }

  void run(const Signature& signature, Combiner combine, const WaitLimit& limit) {
    refill(0);
    group_.agree(signature, limit);
    for (std::size_t chunk = 0; chunk < chunks_; ++chunk) {
      if (const std::size_t own = own_piece(chunk); own < pieces_) {
        const std::span<std::byte> mine = piece(chunk, own);
        combine({group_.latest(0).mailbox() + own * piece_bytes_, group_.roster_.post_stride(),
                 group_.ranks_, group_.rank_, mine.data(), mine.size(), true});
      }
      refill(chunk + 1);
      group_.exchange(limit);
    }
    refill(chunks_ + 1);
  }

 private:
  // With more ranks than pieces, they take turns.
  [[nodiscard]] std::size_t own_piece(std::size_t chunk) const {
    return (group_.rank_ + chunk * pieces_) % group_.ranks_;
  }
  [[nodiscard]] std::span<std::byte> piece(std::size_t chunk, std::size_t number) const {
    return clipped(values_, (chunk * pieces_ + number) * piece_bytes_, piece_bytes_);
  }
  [[nodiscard]] std::span<std::byte> sent(std::size_t chunk, std::size_t number) const {
    return number != own_piece(chunk) ? piece(chunk, number) : values_.first(0);
  }

  void refill(std::size_t chunk) const {
    for (std::size_t number = 0; number < pieces_; ++number) {
      group_.combiners_.swap(group_.next().mailbox() + number * piece_bytes_,
                             chunk >= 2 ? sent(chunk - 2, number) : values_.first(0),
                             sent(chunk, number));
    }
  }

  Collectives& group_;
  const std::span<std::byte> values_;
  const std::size_t pieces_;
  std::size_t chunks_;
  std::size_t piece_bytes_;
};

void Collectives::allreduce(mvd_reduction reduction, mvd_type type, void* values, std::size_t count,
                            const WaitLimit& limit) {
  const Signature signature =
      begin(limit, [&] { return checked_allreduce(reduction, type, values, count); });
  if (ranks_ == 1) return;
  const Combiner combine = combiners_.of(type, reduction);
  const std::span bytes(static_cast<std::byte*>(values), count * number_bytes(type));
  if (bytes.size() > roster_.mailbox_bytes() ||
      bytes.size() > std::max(kOneRoundBytes / (ranks_ - 1), kCacheLine)) {
    return Pipeline(*this, bytes).run(signature, combine, limit);
  }
  send(signature, bytes, limit);
  combine({latest(0).place_for(bytes.size()), roster_.post_stride(), ranks_, rank_, bytes.data(),
           bytes.size(), false});
}

void Collectives::broadcast(int root, void* data, std::size_t bytes, const WaitLimit& limit) {
  const Signature signature =
      begin(limit, [&] { return checked_broadcast(root, member_.ranks(), data, bytes); });
  if (ranks_ == 1) return;
  const std::size_t step = roster_.mailbox_bytes();
  for (std::size_t first = 0; first == 0 || first < bytes; first += step) {
    const std::span part = clipped({static_cast<std::byte*>(data), bytes}, first, step);
    send(signature, root == member_.rank() ? part : part.first(0), limit);
    if (root != member_.rank())
      std::copy_n(latest(root).place_for(part.size()), part.size(), part.data());
  }
}

void Collectives::allgather(void* data, std::size_t bytes, std::size_t first, std::size_t own_bytes,
                            const WaitLimit& limit, Collective purpose) {
  std::vector<std::span<std::byte>> shares;
  const Signature signature = begin(limit, [&] {
    shares.reserve(ranks_);
    return checked_allgather(member_.ranks(), data, bytes, first, own_bytes, purpose);
  });
  if (ranks_ == 1) return;
  const std::span all(static_cast<std::byte*>(data), bytes);
  const std::size_t step = roster_.mailbox_bytes();
  std::ranges::copy(clipped(all.subspan(first, own_bytes), 0, step), next().mailbox());
  const std::array<std::uint64_t, 2> own = {first, own_bytes};
  agree(signature, limit, std::as_bytes(std::span(own)));

  ShareCheck check;
  std::size_t longest = 0;
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    const std::uint64_t start = latest(rank).note[0];
    shares.push_back(clipped(all, start, latest(rank).note[1]));
    check.take(rank, start, shares.back().size());
    longest = std::max(longest, shares.back().size());
  }
  check.finish(bytes);

  for (std::size_t done = 0; done < longest; done += step) {
    if (done > 0) {
      std::ranges::copy(clipped(shares[rank_], done, step), next().mailbox());
      exchange(limit);
    }
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      const std::span part = clipped(shares[rank], done, rank != rank_ ? step : 0);
      std::copy_n(latest(rank).mailbox(), part.size(), part.data());
    }
  }
}

}  // namespace mvd::core
