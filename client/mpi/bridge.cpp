#include "mpi/bridge.h"

#include <mpi.h>

#include <array>
#include <thread>
#include <vector>

namespace mvd::client {
namespace {

#ifdef OPEN_MPI
constexpr Wiring kWiring = Wiring::kPmix;
#else
constexpr Wiring kWiring = Wiring::kPmi;
#endif

// On communicators of its own, so that none of the program's messages can meet ours.
class MpiBridge final : public Bridge {
 public:
  explicit MpiBridge(Wiring wiring) {
    if (wiring != kWiring) {
      fault_ = "mvd was built with another MPI than the launcher's; build it with that one";
      return;
    }
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (is_finalized()) return;
    owns_mpi_ = initialized == 0;
    if (!check(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level_)
                         : MPI_Query_thread(&level_)) ||
        !may_call())
      return;
    check(MPI_Comm_idup(MPI_COMM_WORLD, &all_, next_request()));
  }

  Place find_place() override {
    Place place{};
    MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(all_, &place.rank);
    MPI_Comm_size(all_, &place.ranks);
    MPI_Comm machine = MPI_COMM_NULL;
    if (!check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)))
      return place;
    MPI_Comm_rank(machine, &place.local_rank);
    MPI_Comm_size(machine, &place.local_ranks);
    MPI_Comm_free(&machine);
    check(MPI_Comm_split(all_, place.local_rank == 0 ? 0 : MPI_UNDEFINED, 0, &leaders_));
    if (leaders_ == MPI_COMM_NULL) return place;
    MPI_Comm_rank(leaders_, &leader_);
    MPI_Comm_size(leaders_, &leader_count_);
    return place;
  }

  void start_allgather(const void* own, void* all, int bytes_each) override {
    if (!may_call()) return;
    check(
        MPI_Iallgather(own, bytes_each, MPI_BYTE, all, bytes_each, MPI_BYTE, all_, next_request()));
  }

  // By hand, since MPI's nonblocking collectives spend microseconds on a schedule for each call.
  void start_swap(const std::byte* given, std::size_t stride, std::byte* taken,
                  int bytes_each) override {
    if (!may_call()) return;
    for (int step = 1; step < leader_count_; ++step) {
      const int to = (leader_ + step) % leader_count_;
      const int from = (leader_ + leader_count_ - step) % leader_count_;
      if (!check(MPI_Isend(given + to * stride, bytes_each, MPI_BYTE, to, 0, leaders_,
                           next_request())) ||
          !check(MPI_Irecv(taken + from * static_cast<std::size_t>(bytes_each), bytes_each,
                           MPI_BYTE, from, 0, leaders_, next_request())))
        return;
    }
  }

  void start_broadcast(int leader, void* data, int bytes) override {
    if (may_call()) check(MPI_Ibcast(data, bytes, MPI_BYTE, leader, leaders_, next_request()));
  }

  bool has_finished() override {
    int finished = 0;
    if (fault_ != nullptr || !check(MPI_Testall(static_cast<int>(requests_.size()),
                                                requests_.data(), &finished, MPI_STATUSES_IGNORE)))
      return true;
    if (finished != 0) requests_.clear();
    return finished != 0;
  }

  [[nodiscard]] const char* fault() const override { return fault_; }

  void finish() override {
    if (!owns_mpi_ || is_finalized()) return;
    if (kWiring == Wiring::kPmi) come_to_rest();
    MPI_Finalize();
  }

 private:
  // MPICH 4.0 over TCP hangs if a rank gets through MPI_Finalize while another is in a call before.
  void come_to_rest() const {
    MPI_Request barrier = MPI_REQUEST_NULL;
    int finished = MPI_Ibarrier(all_, &barrier) == MPI_SUCCESS ? 0 : 1;
    while (finished == 0 && MPI_Test(&barrier, &finished, MPI_STATUS_IGNORE) == MPI_SUCCESS)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }

  MPI_Request* next_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  bool is_finalized() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) fault_ = "the program has called MPI_Finalize";
    return finalized != 0;
  }

  bool may_call() {
    if (is_finalized()) return false;
    int is_main = 1;
    if (level_ < MPI_THREAD_SERIALIZED) MPI_Is_thread_main(&is_main);
    if (is_main == 0) {
      fault_ =
          "only the thread that initialized it may call it; use MPI_Init_thread with "
          "MPI_THREAD_SERIALIZED or more, or connect and make collectives on that thread";
    }
    return is_main != 0;
  }

  bool check(int status) {
    if (status == MPI_SUCCESS) return true;
    int length = 0;
    MPI_Error_string(status, message_.data(), &length);
    fault_ = message_.data();
    return false;
  }

  bool owns_mpi_ = false;
  int level_ = MPI_THREAD_SINGLE;
  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Comm leaders_ = MPI_COMM_NULL;
  int leader_ = 0;
  int leader_count_ = 0;
  std::vector<MPI_Request> requests_;
  const char* fault_ = nullptr;
  std::array<char, MPI_MAX_ERROR_STRING> message_{};
};

}  // namespace

Bridge* mvd_open_bridge(Wiring wiring) {
  static MpiBridge bridge(wiring);
  return &bridge;
}

}  // namespace mvd::client
