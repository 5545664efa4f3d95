// What `mvd bench` reports, not how fast it finds the machine.
#include <csignal>
#include <deque>
#include <fstream>
#include <set>
#include <thread>

#include "shm/topology.h"
#include "support/sandbox.h"

namespace mvd::test {
namespace {

class Bench : public Sandbox {
 protected:
  // Its daemon leaves by itself.
  ~Bench() override {
    EXPECT_TRUE(eventually([&] { return !std::filesystem::exists(path("bench/socket.lock")); }));
  }

  static Outcome bench(Words flags, const std::function<void()>& prepare = nullptr) {
    flags.insert(flags.begin(), {"bench", "--rows", "3000", "--seconds", "0.005"});
    return run_mvd(flags, prepare);
  }

  static Json bench_json(Words flags) {
    flags.emplace_back("--json");
    const Outcome outcome = bench(flags);
    EXPECT_TRUE(ended(outcome, 0));
    return Json::parse(outcome.out);
  }

  static void expect_consistent(const Json& speed, double cols) {
    EXPECT_GT(speed["rows_per_s"], 0);
    EXPECT_NEAR(speed["gb_per_s"].get<double>() * 1e9 / speed["rows_per_s"].get<double>(), 4 * cols,
                1e-6);
    EXPECT_GT(speed["median_seconds"], 0);
    EXPECT_GE(speed["p99_seconds"], speed["median_seconds"]);
  }

  // A long run, once both of its workers have started.
  static std::vector<pid_t> workers_of(Program& run) {
    const std::string pid = std::to_string(run.child().pid());
    std::vector<pid_t> workers;
    EXPECT_TRUE(eventually([&] {
      std::ifstream children("/proc/" + pid + "/task/" + pid + "/children");
      workers.assign(std::istream_iterator<pid_t>(children), {});
      return run.err().find("[1/") != std::string::npos && !workers.empty();
    }));
    return workers;
  }
};

TEST_F(Bench, MeasuresEveryCombinationOfItsLists) {
  const Json results =
      bench_json({"--cols", "1,21", "--batch", "1,050", "--workers", "3,1,3", "--ids", "zipf",
                  "--transport", "shm,tcp", "--placement", "default", "--threads", "2"});
  std::set<Json> cases;
  for (const Json& row : results["scaling"]) {
    cases.insert(Json::array({row["cols"], row["batch"], row["workers"], row["transport"]}));
    for (const char* verb : {"get", "add"}) {
      expect_consistent(row[verb], row["cols"]);
      expect_consistent(row[verb]["limit"], row["cols"]);
    }
  }
  EXPECT_EQ(results["scaling"].size(), 16);
  EXPECT_EQ(cases.size(), 16);
  EXPECT_TRUE(cases.contains(Json::array({21, 50, 3, "tcp"})));
  EXPECT_GT(results["updates"]["locked"]["made"], 0);
  EXPECT_EQ(results["updates"]["locked"]["lost"], 0);
}

TEST_F(Bench, SaysWhenOthersHaveKeptTheMachineBusy) {
  std::deque<Child> others;
  for (unsigned cpu = 0; cpu < std::thread::hardware_concurrency(); ++cpu) {
    others.emplace_back([] {
      for (;;) getppid();
    });
  }
  const Outcome outcome = run_mvd({"bench", "--rows", "3000", "--seconds", "0.7", "--workers", "1",
                                   "--ids", "uniform", "--placement", "default"});
  EXPECT_THAT(outcome.out, HasSubstr("too busy to trust"));
}

TEST_F(Bench, TheCheckFindsTheUpdatesThatHogwildLoses) {
  EXPECT_TRUE(eventually([] {
    const Outcome outcome =
        run_mvd({"bench", "--json", "--rows", "1", "--seconds", "0.3", "--workers", "4", "--ids",
                 "uniform", "--placement", "default", "--locking", "locked,hogwild"});
    const Json updates = Json::parse(outcome.out)["updates"];
    EXPECT_EQ(updates["locked"]["lost"], 0);
    EXPECT_LT(updates["hogwild"]["lost"], updates["hogwild"]["made"]);
    return updates["hogwild"]["lost"] > 0;
  }));
}

TEST_F(Bench, TwoNodesMakeFourCellsAndAdviceOnPlacement) {
  imagine_machine();
  const Json results = bench_json({"--workers", "2", "--ids", "uniform"});
  std::vector<Json> cells;
  for (const Json& cell : results["matrix"])
    cells.push_back(Json::array({cell["cpu_node"], cell["memory_node"], cell["placement"]}));
  EXPECT_EQ(Json(cells),
            Json::parse(R"([[0,0,"node:0"], [0,1,"node:1"], [1,0,"node:0"], [1,1,"node:1"]])"));
  EXPECT_EQ(results["scaling"].size(), 3);
  EXPECT_THAT(results["advice"][0], HasSubstr("remote memory runs at"));
  EXPECT_THAT(results["notes"][0], HasSubstr("nothing was placed"));
}

TEST_F(Bench, OnOneNodeItSaysSoAndNeedsNeitherPoliciesNorTheUsersDaemon) {
  if (core::Topology().nodes().size() > 1) GTEST_SKIP() << "this needs one node";
  setenv("MVD_ADDRESS", path("nobody").c_str(), 1);
  setenv("MVD_MEMORY", "1", 1);
  const Outcome outcome = bench({"--workers", "1"}, refuse_memory_policies);
  EXPECT_TRUE(ended(outcome, 0, {"[1/3]", "[3/3]"}));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("no remote memory to measure"),
                                 HasSubstr("Lost updates in locked tables: 0 of"),
                                 HasSubstr("With 1 worker, Add moves")));
  EXPECT_TRUE(ended(bench({"--placement", "interleaved"}, refuse_memory_policies), 1, {"refuses"}));
}

TEST_F(Bench, TheReportStandsAloneAndKeepsTextAsText) {
  imagine_machine();
  const std::string name = "<script>&\".html";
  EXPECT_TRUE(ended(bench({"--workers", "1,2", "--ids", "zipf", "--report", path(name)}), 0));
  const std::string page = read_file(name);
  EXPECT_THAT(page, AllOf(HasSubstr("&lt;script&gt;&amp;&quot;.html"), HasSubstr("memory 1"),
                          HasSubstr("<polyline"), testing::EndsWith("</html>\n")));
  for (const char* unwanted : {"<script", "src=", "href=", "url(", "nan", "inf"})
    EXPECT_EQ(page.substr(0, page.find("<code>")).find(unwanted), std::string::npos) << unwanted;
}

TEST_F(Bench, BadFlagsAreRefusedBeforeAnythingRuns) {
  std::string many = "1";
  for (int i = 2; i < 200; ++i) many += "," + std::to_string(i);
  for (const auto& [flags, cause] : std::vector<std::pair<Words, std::string>>{
           {{"--workers", "0"}, "--workers"},
           {{"--cols", "-1"}, "--cols"},
           {{"--batch", "1,many"}, "many"},
           {{"--batch", ""}, "--batch"},
           {{"--seconds", "nan"}, "not a number"},
           {{"--ids", "normal"}, "zipf"},
           {{"--placement", "node:900"}, "node 900"},
           {{"--placement", "near"}, "interleaved"},
           {{"--cols", many, "--batch", many}, "the limit is 10000"}}) {
    const Outcome outcome = bench(flags);
    EXPECT_TRUE(ended(outcome, 2, {cause}));
    EXPECT_THAT(outcome.err, testing::Not(HasSubstr("[1/")));
  }
  const Outcome unwritable = bench({"--report", path("absent/page.html")});
  EXPECT_TRUE(ended(unwritable, 1, {"absent/page.html"}));
  EXPECT_THAT(unwritable.err, testing::Not(HasSubstr("[1/")));
  const Outcome huge = run_mvd({"bench", "--rows", "10,4000000000", "--cols", "1024"});
  EXPECT_TRUE(ended(huge, 1, {"two such tables", "available"}));
  EXPECT_THAT(huge.err, testing::Not(HasSubstr("[1/")));
}

TEST_F(Bench, SeesEveryCoreWhateverOpenMpIsTold) {
  const auto machine = [] {
    return Json::parse(bench({"--workers", "1", "--json"}).out).at("machine").at("cores");
  };
  const Json usual = machine();
  setenv("OMP_PROC_BIND", "true", 1);
  EXPECT_EQ(machine(), usual);
}

TEST_F(Bench, AKilledWorkerEndsTheRunAndAKilledRunItsWorkers) {
  const Words command = {built("mvd"), "bench", "--rows", "100", "--seconds", "600"};
  Program first(command);
  kill(workers_of(first).at(0), SIGKILL);
  EXPECT_TRUE(ended(first.finish(), 1, {"a worker was ended by a signal"}));

  Program second(command);
  ASSERT_THAT(workers_of(second), testing::Not(IsEmpty()));
  second.child().kill();  // the daemon leaves only when every worker has
}

}  // namespace
}  // namespace mvd::test
