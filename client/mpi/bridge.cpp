#include "mpi/bridge.h"

#include <mpi.h>

#include <array>

namespace mvd::client {
namespace {

// On communicators of its own, so that none of the program's messages can meet ours.
class MpiBridge final : public Bridge {
 public:
  MpiBridge() {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (is_finalized()) return;
    int level = 0;
    owns_mpi_ = initialized == 0;
    if (owns_mpi_ && !check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level)))
      return;
    check(MPI_Comm_idup(MPI_COMM_WORLD, &all_, &request_));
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
    return place;
  }

  void start_allgather(Scope scope, const void* own, void* all, int bytes_each) override {
    if (is_finalized()) return;
    check(MPI_Iallgather(own, bytes_each, MPI_BYTE, all, bytes_each, MPI_BYTE,
                         scope == Scope::kLeaders ? leaders_ : all_, &request_));
  }
  void start_alltoall(const void* given, void* taken, int bytes_each) override {
    check(MPI_Ialltoall(given, bytes_each, MPI_BYTE, taken, bytes_each, MPI_BYTE, leaders_,
                        &request_));
  }
  void start_broadcast(int leader, void* data, int bytes) override {
    check(MPI_Ibcast(data, bytes, MPI_BYTE, leader, leaders_, &request_));
  }
  bool has_finished() override {
    int finished = 0;
    return fault_ != nullptr || !check(MPI_Test(&request_, &finished, MPI_STATUS_IGNORE)) ||
           finished != 0;
  }

  [[nodiscard]] const char* fault() const override { return fault_; }

  void finish() override {
    if (owns_mpi_ && !is_finalized()) MPI_Finalize();
  }

 private:
  bool is_finalized() {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized != 0) fault_ = "the program has called MPI_Finalize";
    return finalized != 0;
  }

  bool check(int status) {
    if (status == MPI_SUCCESS) return true;
    int length = 0;
    MPI_Error_string(status, message_.data(), &length);
    fault_ = message_.data();
    return false;
  }

  bool owns_mpi_ = false;
  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Comm leaders_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
  const char* fault_ = nullptr;
  std::array<char, MPI_MAX_ERROR_STRING> message_{};
};

}  // namespace

Bridge* mvd_open_bridge() {
  static MpiBridge bridge;
  return &bridge;
}

}  // namespace mvd::client
