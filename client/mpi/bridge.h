// What libmvd asks of libmvd_mpi, which alone links MPI. The two come from one build.
#pragma once

#include <cstddef>

namespace mvd::client {

// How a launcher lets the ranks find each other: as Open MPI needs it, or as MPICH does.
enum class Wiring : bool { kPmix, kPmi };

class Bridge {
 public:
  struct Place {
    int rank;
    int ranks;
    int local_rank;  // on this machine, whose rank 0 is its leader
    int local_ranks;
  };

  // Opening the bridge starts a collective. Once that has finished, all ranks call this.
  virtual Place find_place() = 0;

  // Each starts a collective, of which one is under way at a time. Leaders count in order of rank.
  virtual void start_allgather(const void* own, void* all, int bytes_each) = 0;  // of all ranks
  // Each other leader n gets the bytes at `given + n * stride`, and its own come to the nth place
  // in `taken`. Our place there is left alone.
  virtual void start_swap(const std::byte* given, std::size_t stride, std::byte* taken,
                          int bytes_each) = 0;
  virtual void start_broadcast(int leader, void* data, int bytes) = 0;
  virtual bool has_finished() = 0;

  // Null unless one of those has failed.
  [[nodiscard]] virtual const char* fault() const = 0;

  // Finalizes MPI, if it was not the program that initialized it.
  virtual void finish() = 0;

 protected:
  ~Bridge() = default;
};

// Every rank calls it, once.
extern "C" [[gnu::visibility("default")]] Bridge* mvd_open_bridge(Wiring wiring);

}  // namespace mvd::client
