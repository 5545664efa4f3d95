#pragma once

#include <string>

namespace multiverso::detail {

// They last from one MV_Init to the next.
struct Flags {
  bool sync = false;
  bool ma = false;
  bool logtostderr = false;
  bool check_finite = true;
  bool is_worker = true;
  bool is_server = true;
  unsigned omp_threads = 0;  // mvd's own choice
  std::string updater_type = "default";
};

Flags& flags();

// Sets the flags that it knows, and takes them out of the arguments.
void take_flags(int& argc, char** argv);

}  // namespace multiverso::detail
