// Adds 1 to a table of its job and to one of its daemon, and to the version of its snapshot, and
// prints all three. It then runs its arguments as a shell command, and ends as that does.
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <mvd/mvd.hpp>
#include <vector>

int main(int argc, char** argv) try {
  const mvd::Session session = mvd::connect();
  const mvd::Group group = session.join();
  const auto count = [&](const char* name, mvd::Lifetime lifetime) {
    const mvd::Table table = session.ensure(name, {.rows = 1, .cols = 1, .lifetime = lifetime});
    std::vector<float> value = {1};
    table.add(value);
    table.get(value);
    return static_cast<int>(value[0]);
  };
  const int own = count("own", mvd::Lifetime::job);
  const int shared = count("shared", mvd::Lifetime::daemon);
  const std::uint64_t version = group.load_snapshot().version + 1;
  group.save_snapshot({version});
  std::printf("%d %d %d\n", own, shared, static_cast<int>(version));
  std::fflush(stdout);
  const int status = argc > 1 ? std::system(argv[1]) : 0;
  return WEXITSTATUS(status);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
