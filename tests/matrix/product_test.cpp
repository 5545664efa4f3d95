// Every product of a sparse and a dense matrix, against plain loops.
#include <sys/mman.h>

#include <cmath>
#include <numeric>

#include "matrix/entries.h"
#include "matrix/product.h"
#include "support/matrices.h"
#include "support/targets.h"

namespace mvd::test {
namespace {

class SparseProduct : public OnEachTarget {
 protected:
  ProductOptions some_options() {
    return {.alpha = std::array{1, 1, -2, 0}[random() % 7 % 4] * 1.0,
            .beta = std::array{0, 1, 3}[random() % 3] * 1.0,
            .threads = static_cast<unsigned>(1 + random() % 3)};
  }

  // With the sparse operand on the left, or everything transposed.
  template <class T>
  void expect_product(const Plain& a, const Plain& b, bool on_left) {
    const ProductOptions options = some_options();
    Plain c = Plain::random(a.rows, b.cols, 1, random);
    const Plain wanted = product(a, b, options.alpha, options.beta, &c);
    if (options.beta == 0) std::ranges::fill(c.values, NAN);
    const Sparse sparse = disguised(on_left ? a : a.t(), kTypeOf<T>, random);
    Laid<T> dense(on_left ? b : b.t(), random);
    Laid<T> result(on_left ? c : c.t(), random);
    on_left ? multiply(sparse, dense.matrix(), result.matrix(), options)
            : multiply(dense.matrix(), sparse, result.matrix(), options);
    ASSERT_EQ(result.plain(), on_left ? wanted : wanted.t());

    const Sparse blocks = on_left ? multiply_blocks(sparse, dense.matrix(), 2)
                                  : multiply_blocks(dense.matrix(), sparse, 2);
    ASSERT_EQ(blocks.format(), on_left ? SparseFormat::block_rows : SparseFormat::block_columns);
    ASSERT_EQ(Plain::of(on_left ? blocks : blocks.t()), product(a, b, 2));
  }

  // Of a matrix too large for a Plain: `per_line` entries in each line, and `hub` in one of them.
  void expect_large_product(int side, int per_line, int hub, std::size_t width,
                            SparseFormat format) {
    Ints offsets = {0};
    Ints indices;
    for (int line = 0; line < side; ++line) {
      for (int i = 0; i < (line == 5 ? hub : per_line); ++i)
        indices.push_back(static_cast<int>(random() % side));
      offsets.push_back(static_cast<int>(indices.size()));
    }
    const auto count = static_cast<std::uint64_t>(side);
    const Sparse a = Sparse::create({format, count, count}, offsets, indices);
    Floats b(count * width);
    for (std::size_t i = 0; i < b.size(); ++i) b[i] = static_cast<float>(i * 7 % 11);
    Floats wanted(b.size(), 3);
    for (int line = 0; line < side; ++line) {
      for (int at = offsets[line]; at < offsets[line + 1]; ++at) {
        float* const to = &wanted[(format == SparseFormat::csr ? line : indices[at]) * width];
        const float* const from = &b[(format == SparseFormat::csr ? indices[at] : line) * width];
        for (std::size_t j = 0; j < width; ++j) to[j] += 2 * from[j];
      }
    }
    for (const unsigned threads : {1, 2, 5}) {
      Floats c(b.size(), 1);
      multiply(a, row_major(b, count, width), row_major(c, count, width), {2, 3, threads});
      ASSERT_TRUE(c == wanted) << side << " lines, " << width << " wide, " << threads << " threads";
    }
  }

  std::mt19937 random{7};
};

TEST_P(SparseProduct, AgreesInEveryFormatLayoutAndSide) {
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const Plain a = Plain::random(random() % 14, random() % 30,
                                  std::array{0.02, 0.3, 0.9}[random() % 3], random);
    const Plain b = Plain::random(
        a.cols, std::array<std::size_t, 3>{1, random() % 9, random() % 70}[random() % 3], 1,
        random);
    ASSERT_NO_FATAL_FAILURE(round % 2 == 0 ? expect_product<float>(a, b, round % 4 < 2)
                                           : expect_product<double>(a, b, round % 4 < 2));
  }
}

TEST_P(SparseProduct, AgreesAtEveryWidth) {
  const Plain a = Plain::random(4, 5, 0.6, random);
  for (std::size_t width = 1; width <= 530; width += width < 70 ? 1 : 1 + random() % 12) {
    const Plain b = Plain::random(a.cols, width, 1, random);
    for (const SparseFormat format : {SparseFormat::csr, SparseFormat::csc}) {
      const auto check = [&]<class T>(T) {
        Laid<T> c(Plain(a.rows, width), true, 1);
        multiply(a.sparse(format, kTypeOf<T>), Laid<T>(b, true, 0).matrix(), c.matrix());
        EXPECT_EQ(c.plain(), product(a, b)) << width;
      };
      check(0.0F);
      check(0.0);
    }
  }
}

TEST_P(SparseProduct, AgreesWhenSlicesAreSplitAmongThreads) {
  for (int round = 0; round < 12; ++round) {
    const Plain a = Plain::random(20 + random() % 200, 200, 0.4, random);
    const Plain b = Plain::random(a.cols, std::array{1, 16, 70}[round % 3], 1, random);
    ASSERT_NO_FATAL_FAILURE(expect_product<float>(a, b, round % 2 == 0));
  }
}

// These sizes reach each way of sharing out the work, with and without prefetching.
TEST_P(SparseProduct, AgreesOnLargeAndSkewedMatrices) {
  for (const SparseFormat format : {SparseFormat::csr, SparseFormat::csc}) {
    expect_large_product(600'000, 1, 300'000, 1, format);
    expect_large_product(40'000, 2, 200, 17, format);
    expect_large_product(3'000, 1, 20'000, 256, format);
    expect_large_product(2'500, 8, 8, 64, format);
    expect_large_product(300, 200, 200, 16, format);
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, SparseProduct, OnEachTarget::targets(), OnEachTarget::name);

TEST(SparseProducts, MaterialiseOnlyTheRowsThatAreTouched) {
  const Floats ones = {1, 1};
  const Sparse x = Sparse::create({.rows = 2, .cols = 3}, {0, 2, 3}, {0, 2, 1}, Floats{1, 2, 3});
  EXPECT_EQ(Plain::of(multiply_blocks(x.t(), row_major(ones, 2, 1))), Plain(3, 1, {1, 3, 2}));
  for (const std::int64_t cols : {1'000'000LL, 0xffffffffLL}) {
    const Sparse wide = Sparse::create({.rows = 2, .cols = static_cast<std::uint64_t>(cols)},
                                       {0, 2, 4}, {0, cols - 1, 7, cols - 1}, Floats{1, 2, 3, 4});
    const Sparse gradient = multiply_blocks(wide.t(), row_major(ones, 2, 1));
    const mvd_sparse_arrays arrays = gradient.arrays();
    EXPECT_THAT(std::span(arrays.indices, arrays.lines), ElementsAre(0, 7, cols - 1));
    EXPECT_THAT(std::span(static_cast<const float*>(arrays.values), 3), ElementsAre(1, 3, 6));
  }
}

// Only the last pages of the arrays are touched, so this costs no memory.
TEST(SparseProducts, ReachEntriesPastTwoToTheThirtyTwo) {
  constexpr std::uint64_t kSkipped = (std::uint64_t{1} << 32) - 1;
  constexpr std::size_t kBytes = (kSkipped + 3) * 4;
  void* const area = mmap(nullptr, 2 * kBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED) GTEST_SKIP() << "the address space is limited";
  auto* const indices = static_cast<std::uint32_t*>(area);
  auto* const values = static_cast<float*>(area) + kSkipped + 3;
  std::ranges::copy(std::array{0U, 1U, 1U}, indices + kSkipped);
  std::ranges::copy(Floats{1, 2, 3}, values + kSkipped);
  const std::array<std::uint64_t, 4> offsets = {0, kSkipped, kSkipped + 2, kSkipped + 3};
  const core::Sparse whole = core::packed_view({MVD_CSR, MVD_F32, 3, 2}, offsets.data(), 0, indices,
                                               reinterpret_cast<std::byte*>(values), {});
  const core::Sparse a = core::slice(whole, mvd_range(1, 2), mvd_all_rows()).view;
  const Floats b = {10, 100};
  Floats c(2);
  const auto column = [](const Floats& all) {
    return core::Dense::row_major(MVD_F32, all.data(), 2, 1);
  };
  core::multiply(1, a, column(b), 0, column(c), 1);
  EXPECT_THAT(c, ElementsAre(210, 300));
  core::multiply(1, a.t(), column(b), 0, column(c), 1);
  EXPECT_THAT(c, ElementsAre(10, 320));
  EXPECT_EQ(core::total(a, MVD_TOTAL_SUM), 6);
  munmap(area, 2 * kBytes);
}

TEST(SparseProducts, RefuseOperandsThatDoNotFitAndChangeNothing) {
  const Sparse a = Plain(2, 3, {1, 0, 2, 0, 3, 0}).sparse(SparseFormat::csr);
  const Floats b(6, 1);
  Floats c(4, 9);
  const auto refused = [&](const Matrix& right, const MutableMatrix& result, const Words& parts) {
    return fails([&] { multiply(a, right, result, {.beta = 2}); }, MVD_INVALID, parts);
  };
  EXPECT_TRUE(refused(row_major(b, 2, 3), row_major(c, 2, 2), {"2 x 3 by 2 x 3"}));
  EXPECT_TRUE(refused(row_major(b, 3, 2), row_major(c, 1, 4), {"must be 2 x 2", "is 1 x 4"}));
  EXPECT_TRUE(refused(row_major(b, 3, 3), row_major(c, 2, 2), {"3 x 3", "6 elements"}));
  EXPECT_TRUE(refused(row_major(b, 3, 2, 1), row_major(c, 2, 2), {"stride of 1"}));
  EXPECT_TRUE(refused(row_major(b, 3, 2, 3), row_major(c, 2, 2), {"stride of 3", "6 elements"}));
  EXPECT_TRUE(refused(row_major(b, 3, 2, 1ULL << 63), row_major(c, 2, 2), {"6 elements"}));
  EXPECT_TRUE(refused(row_major(Doubles(6), 3, 2), row_major(c, 2, 2), {"f32", "f64"}));
  EXPECT_TRUE(refused(row_major(Ints(6), 3, 2), row_major(c, 2, 2), {"i32"}));
  EXPECT_TRUE(refused(Matrix(mvd_row_major(MVD_F32, nullptr, 3, 2)), row_major(c, 2, 2), {"null"}));
  EXPECT_TRUE(refused(Matrix(mvd_matrix{}), row_major(c, 2, 2), {"no matrix"}));
  EXPECT_TRUE(refused(Matrix(mvd_of_sparse(nullptr)), row_major(c, 2, 2), {"NULL"}));
  EXPECT_TRUE(refused(a.t(), row_major(c, 2, 2), {"must be dense"}));
  EXPECT_TRUE(refused(row_major(std::span(c).first(3), 3, 1), row_major(std::span(c).last(2), 2, 1),
                      {"overlaps"}));
  EXPECT_THAT(c, Each(9));
}

}  // namespace
}  // namespace mvd::test
