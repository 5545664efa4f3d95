#include <csignal>
#include <fstream>
#include <random>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Kmeans : public WithDaemon {
 protected:
  static Words command(Words flags) {
    flags.insert(flags.begin(),
                 {built("mvd"), "run", "-n", "3", "--restart", "0", "--", built("mvd-kmeans")});
    return flags;
  }

  std::string points_file(const Floats& values, std::uint64_t cols) {
    session.ensure("points", {.rows = values.size() / cols, .cols = cols}).set(values);
    save(session, "points", path("points.npy"));
    session.remove("points");
    return path("points.npy");
  }

  Floats sorted_centres(const Words& flags) {
    EXPECT_TRUE(ended(Program(command(flags)).finish(), 0));
    load(session, "centres", path("out.npy"), {}, {.replace = true});
    Floats centres = all_of(session.open("centres"));
    std::ranges::sort(centres);
    return centres;
  }
};

TEST_F(Kmeans, FindsTheMeansOfClearClustersWhereProductsLoseTheirDigits) {
  Floats values = {-5e6};
  for (int i = 0; i < 3000; ++i)
    values.push_back(static_cast<float>(1'000'000 + i % 3 * 100 + i % 2));
  EXPECT_THAT(
      sorted_centres({"--data", points_file(values, 1), "-k", "04", "--out", path("out.npy")}),
      ElementsAre(-5e6, 1'000'000.5, 1'000'100.5, 1'000'200.5));
}

TEST_F(Kmeans, ReadsImagesAndSaysWhatIsWrong) {
  const std::string images = std::string("\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02", 16) +
                             std::string("\0\x33\xff\xff", 4);
  EXPECT_THAT(sorted_centres(
                  {"--data", write_file("two-ubyte", images), "-k", "2", "--out", path("out.npy")}),
              ElementsAre(0, 0.2F, 1, 1));
  const auto refuses = [](const std::string& file, const std::string& part) {
    EXPECT_TRUE(ended(Program(command({"--data", file, "-k", "3"})).finish(), 1, {part}));
  };
  refuses(path("two-ubyte"), "only 2 points");
  refuses(write_file("cut-ubyte", images.substr(0, 19)), "truncated");
  refuses(write_file("text-ubyte", "not images, but some text"), "no IDX file");
  refuses(path("absent.npy"), "No such file");
  refuses(points_file({1, 1, 2, 2}, 1), "only 2 different points");
  refuses(points_file({1, NAN, 2, 3}, 1), "nan");
}

TEST_F(Kmeans, ANamedJobThatFailedCanBeRunAgain) {
  const std::string points = points_file({1, 2, 10, 11}, 1);
  start_daemon({"--state-dir", path("state")});
  const auto run_job = [&](const char* clusters) {
    return run_mvd(
        {"run", "--job", "k", "--", built("mvd-kmeans"), "--data", points, "-k", clusters});
  };
  ASSERT_TRUE(ended(run_job("5"), 1, {"only 4 points"}));
  ASSERT_TRUE(ended(run_mvd({"stat", "kmeans.points"}), 0));
  EXPECT_TRUE(ended(run_job("2"), 0));
}

TEST_F(Kmeans, ARunThatIsKilledEndsWithTheSameFile) {
  std::mt19937 random(1);
  Floats values(40'000 * 9UL);
  for (float& value : values) value = static_cast<float>(random() % 1000) / 7;
  Words flags = command(
      {"--data", points_file(values, 9), "-k", "7", "--iterations", "60", "--out", path("a.npy")});
  const Outcome undisturbed = Program(flags).finish();
  EXPECT_THAT(undisturbed.out, testing::StartsWith("60 iterations, inertia "));

  flags.back() = path("b.npy");
  *std::ranges::find(flags, "0") = "1";
  Program job(flags);
  ASSERT_TRUE(eventually([&] { return job.err().find("iteration 3:") != std::string::npos; }));
  const std::string launcher = std::to_string(job.child().pid());
  pid_t rank = 0;
  ASSERT_TRUE(std::ifstream("/proc/" + launcher + "/task/" + launcher + "/children") >> rank);
  kill(rank, SIGKILL);
  EXPECT_TRUE(ended(job.finish(), 0, {"going on after iteration"}));
  EXPECT_EQ(read_file("b.npy"), read_file("a.npy"));
}

}  // namespace
}  // namespace mvd::test
