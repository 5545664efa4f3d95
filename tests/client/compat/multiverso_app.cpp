// A C++11 program that uses Multiverso in the manner of its word-embedding application. Each rank
// adds argv[1] to some rows, and prints what all ranks did together.
#include <multiverso/table/kv_table.h>
#include <multiverso/table/matrix_table.h>
#include <multiverso/updater/updater.h>

#include <cmath>

int main(int argc, char* argv[]) {
  using multiverso::Log;
  constexpr int kRows = 50;
  constexpr int kCols = 8;
  multiverso::MV_Init(&argc, argv);
  CHECK(argc == 2)
  const float amount = std::stof(argv[1]);

  auto* input = new multiverso::MatrixWorkerTable<float>(kRows, kCols);
  auto* output = new multiverso::MatrixWorkerTable<float>(kRows, kCols);
  auto* input_server = new multiverso::MatrixServerTable<float>(kRows, kCols, -0.25F, 0.25F);
  auto* output_server = new multiverso::MatrixServerTable<float>(kRows, kCols);
  auto* words = multiverso::MV_CreateTable(multiverso::KVTableOption<int, long long>());

  const std::vector<multiverso::integer_t> ids = {41, 3};
  std::vector<float> first(kCols);
  std::vector<float> second(kCols);
  const std::vector<float*> rows = {first.data(), second.data()};
  const multiverso::AddOption option;
  for (int block = 0; block < 100; ++block) {
    input->Get(ids, rows, kCols);
    CHECK(first[0] != second[0] && std::abs(first[0]) <= 0.25F);
    first.assign(kCols, amount);
    second.assign(kCols, 0);
    output->Add(ids, rows, kCols, &option);
    words->Add(4, 10);
  }
  multiverso::MV_Barrier();
  output->Get(ids, rows, kCols);
  words->Get(4);
  Log::Debug("not shown\n");
  Log::Info("rank %d of %d: %g %g %lld\n", multiverso::MV_Rank(), multiverso::MV_Size(),
            first[kCols - 1], second[0], words->raw()[4]);

  multiverso::MV_ShutDown();
  delete input;
  delete output;
  delete input_server;
  delete output_server;
  delete words;
}
