// A program as Rabit's users write them, in C++11. Each round depends on all before it.
// Arguments: the number of rounds, and then Rabit's.
#include <rabit/internal/timer.h>
#include <rabit/rabit.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <numeric>

namespace {

struct Model : rabit::Serializable {
  void Load(rabit::Stream* from) override {
    rabit::utils::Check(from->Read(&weights) && from->Read(&history), "the model is cut short");
  }
  void Save(rabit::Stream* to) const override {
    to->Write(weights);
    to->Write(history);
  }

  std::vector<float> weights = std::vector<float>(50000);
  std::vector<std::string> history;
};

void run_round(int round, Model& global, Model& local) {
  const int rank = rabit::GetRank();
  const int ranks = rabit::GetWorldSize();
  std::vector<float> steps(global.weights.size());
  rabit::Allreduce<rabit::op::Sum>(steps.data(), steps.size(), [&] {
    for (std::size_t i = 0; i < steps.size(); ++i)
      steps[i] = local.weights[i] =
          local.weights[i] / 3 - global.weights[i] / 7 + static_cast<float>(i % 13 + rank);
  });
  global.weights = steps;

  std::string word = rank == round % ranks ? std::to_string(local.weights[5]) : "";
  rabit::Broadcast(&word, round % ranks);
  global.history.push_back(word);
  std::vector<double> each(ranks);
  each[rank] = local.weights[1];
  rabit::Allgather(each.data(), each.size(), rank, 1, 1);
  auto present = static_cast<unsigned char>(1U << rank % 8);
  rabit::Allreduce<rabit::op::BitOR>(&present, 1);
  global.weights[0] += static_cast<float>(each.back() + present);
}

}  // namespace

int main(int argc, char** argv) try {
  if (!rabit::Init(argc, argv)) return 1;
  Model global;
  Model local;
  const int first = rabit::LoadCheckPoint(&global, &local);
  std::fprintf(stderr, "process %d has version %d at %.0f\n", getpid(), first,
               rabit::utils::GetTime());
  for (int round = first; round < std::stoi(argv[1]); ++round) {
    run_round(round, global, local);
    rabit::CheckPoint(&global, &local);
    rabit::utils::Check(rabit::VersionNumber() == round + 1, "the version is %d",
                        rabit::VersionNumber());
  }
  std::string all = std::accumulate(global.history.begin(), global.history.end(), std::string());
  all.append(reinterpret_cast<const char*>(global.weights.data()),
             global.weights.size() * sizeof(float));
  if (rabit::GetRank() == 0)
    rabit::TrackerPrintf("%d ranks: %zx\n", rabit::GetWorldSize(), std::hash<std::string>()(all));
  return rabit::Finalize() ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
