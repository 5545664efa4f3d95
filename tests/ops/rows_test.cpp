// The engine beside a plain loop, on every SIMD target of this CPU.
#include "ops/shard.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <span>

#include "base/error.h"
#include "base/limits.h"
#include "support/local_tables.h"

namespace mvd::core {
namespace {

using test::new_control;
using test::new_shard;

Spec spec_of(mvd_kind kind, std::uint64_t rows, std::uint64_t cols, mvd_type type,
             mvd_locking locking = MVD_LOCKED) {
  mvd_table_spec spec{};
  spec.kind = kind;
  spec.rows = rows;
  spec.cols = cols;
  spec.type = type;
  spec.locking = locking;
  return checked_spec("t", spec);
}

template <class T>
void call(const Shard& shard, Verb verb, const mvd_rows& rows, std::span<T> values,
          unsigned threads = 1) {
  const Call made{verb, rows, shard.spec().type, std::as_writable_bytes(values).data(),
                  values.size()};
  shard.check(made);
  static const Control kControl = new_control();
  shard.run(made, {.id = 1, .control = &kControl, .limit = {}}, threads);
}

// Makes random calls on a shard and on a vector, and compares all that they hold and return.
// For integers T is unsigned, and so wraps as the table must.
template <class T>
class Comparison {
 public:
  Comparison(const Spec& spec, unsigned threads)
      : owner_(new_shard(spec)), threads_(threads), model_(spec.rows * spec.cols) {}

  void run(int rounds, std::size_t most_ids) {
    for (int round = 0; round < rounds; ++round) {
      for (const Verb verb : {Verb::kSet, Verb::kAdd, Verb::kGet}) {
        ASSERT_TRUE(agree(verb, choose_rows(round, most_ids)))
            << describe(shard_.spec()) << ", verb " << static_cast<int>(verb) << ", round "
            << round;
      }
    }
  }

 private:
  mvd_rows choose_rows(int round, std::size_t most_ids) {
    const std::uint64_t rows = shard_.spec().rows;
    if (round % 4 < 2) {
      const std::uint64_t first = round % 4 == 0 ? 0 : random_() % rows;
      ids_.resize(round % 4 == 0 ? rows : 1 + random_() % (rows - first));
      std::iota(ids_.begin(), ids_.end(), first);
      return round % 4 == 0 ? mvd_all_rows() : mvd_range(first, ids_.size());
    }
    ids_.resize(1 + random_() % most_ids);
    for (std::int64_t& id : ids_) id = static_cast<std::int64_t>(random_() % rows);
    narrow_ids_.assign(ids_.begin(), ids_.end());
    return round % 4 == 2 ? mvd_ids64(ids_.data(), ids_.size())
                          : mvd_ids32(narrow_ids_.data(), narrow_ids_.size());
  }

  bool agree(Verb verb, const mvd_rows& rows) {
    constexpr std::size_t kMargin = 16;  // on both sides, where no kernel may write
    const std::size_t cols = shard_.spec().cols;
    const std::size_t start = kMargin + random_() % 16;
    const std::size_t count = ids_.size() * cols;
    std::vector<T> buffer(start + count + kMargin);
    std::uint64_t bits = random_();
    for (T& value : buffer) value = static_cast<T>(bits = bits * 6364136223846793005 + 1);
    std::vector<T> expected = buffer;

    T* value = expected.data() + start;
    for (const std::int64_t id : ids_) {
      for (T *stored = &model_[id * cols], *end = stored + cols; stored < end; ++stored, ++value) {
        if (verb == Verb::kGet) *value = *stored;
        if (verb == Verb::kSet) *stored = *value;
        if (verb == Verb::kAdd) *stored += *value;
      }
    }
    call(shard_, verb, rows, std::span(buffer).subspan(start, count), threads_);
    return std::memcmp(buffer.data(), expected.data(), buffer.size() * sizeof(T)) == 0 &&
           std::memcmp(shard_.stripes().data, model_.data(), model_.size() * sizeof(T)) == 0;
  }

  const std::shared_ptr<const Shard> owner_;
  const Shard& shard_ = *owner_;
  const unsigned threads_;
  std::vector<T> model_;
  std::vector<std::int64_t> ids_;
  std::vector<std::int32_t> narrow_ids_;
  std::mt19937_64 random_{shard_.spec().rows * 1000 + shard_.spec().cols};
};

void compare(const Spec& spec, int rounds, std::size_t most_ids, unsigned threads = 1) {
  if (spec.type == MVD_F32) Comparison<float>(spec, threads).run(rounds, most_ids);
  if (spec.type == MVD_F64) Comparison<double>(spec, threads).run(rounds, most_ids);
  if (spec.type == MVD_I32) Comparison<std::uint32_t>(spec, threads).run(rounds, most_ids);
  if (spec.type == MVD_I64) Comparison<std::uint64_t>(spec, threads).run(rounds, most_ids);
}

class Target : public testing::TestWithParam<std::int64_t> {
 protected:
  Target() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~Target() override { hwy::SetSupportedTargetsForTest(0); }

  static void for_each_variant(const std::function<void(mvd_type, mvd_locking)>& test) {
    for (const mvd_type type : {MVD_F32, MVD_F64, MVD_I32, MVD_I64}) {
      for (const mvd_locking locking : {MVD_LOCKED, MVD_HOGWILD}) test(type, locking);
    }
  }
};

TEST_P(Target, IsTheOneThatRuns) {
  EXPECT_STREQ(new_shard(spec_of(MVD_KIND_MATRIX, 1, 1, MVD_F32))->simd_target(),
               hwy::TargetName(GetParam()));
}

TEST_P(Target, AgreesAtEveryWidth) {
  for_each_variant([](mvd_type type, mvd_locking locking) {
    for (std::uint64_t cols = 1; cols <= 146; ++cols) {
      compare(spec_of(MVD_KIND_MATRIX, 23, cols, type, locking), 4, 90);
    }
    for (const std::uint64_t cols : {255, 256, 257, 1000}) {
      compare(spec_of(MVD_KIND_MATRIX, 7, cols, type, locking), 8, 12);
    }
  });
}

TEST_P(Target, AgreesOnArrays) {
  for_each_variant([](mvd_type type, mvd_locking locking) {
    for (const std::uint64_t length :
         {1, 2, 3, 15, 17, 127, 128, 129, 255, 256, 257, 20011, 70001}) {
      compare(spec_of(MVD_KIND_ARRAY, length, 1, type, locking), 12, 200);
    }
  });
}

TEST_P(Target, AgreesOnRowsAroundTheLargestRecord) {
  for_each_variant([](mvd_type type, mvd_locking locking) {
    const std::uint64_t widest = kMaxRecordBytes / element_bytes(type);
    for (const std::uint64_t cols : {widest, widest + 1}) {
      compare(spec_of(MVD_KIND_MATRIX, 3, cols, type, locking), 4, 4);
    }
  });
}

// Float sums depend on their order, so these also show that repeats of an id stay in order.
TEST_P(Target, AgreesWithSeveralThreads) {
  compare(spec_of(MVD_KIND_MATRIX, 3000, 100, MVD_F32), 4, 9000, 3);
  compare(spec_of(MVD_KIND_MATRIX, 50, 3, MVD_F64, MVD_HOGWILD), 4, 40000, 4);
  compare(spec_of(MVD_KIND_MATRIX, 9, 20001, MVD_F32), 4, 20, 3);
  compare(spec_of(MVD_KIND_ARRAY, 300007, 1, MVD_F32), 4, 100000, 2);
}

// With hundreds of rows, ids also collide in the hash that finds their repeats.
TEST_P(Target, AgreesWhenRepeatsAreMerged) {
  for (const mvd_type type : {MVD_F32, MVD_F64, MVD_I32, MVD_I64}) {
    for (const std::uint64_t cols : {1, 3, 8, 13, 64, 67}) {
      for (const std::uint64_t rows : {1, 9, 400})
        compare(spec_of(MVD_KIND_MATRIX, rows, cols, type), 8, 2500);
    }
  }
}

TEST_P(Target, AgreesOnResultsThatBypassTheCache) {
  compare(spec_of(MVD_KIND_MATRIX, 21001, 101, MVD_I64), 1, 1);
}

INSTANTIATE_TEST_SUITE_P(, Target, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

TEST(Shard, ReachesElementsPastTwoToThe32) {
  for (const std::uint64_t cols : {1, 64}) {
    const std::int64_t far = (std::int64_t{1} << 32) / static_cast<std::int64_t>(cols) + 5;
    const auto owner =
        new_shard(spec_of(cols == 1 ? MVD_KIND_ARRAY : MVD_KIND_MATRIX, far + 1, cols, MVD_F32));
    const Shard& shard = *owner;
    std::vector<float> values(cols, 2);
    std::vector<float> small(cols * 256, 1.0F / 128);
    call(shard, Verb::kAdd, mvd_ids64(std::vector(256, far).data(), 256), std::span(small));
    call(shard, Verb::kAdd, mvd_range(far, 1), std::span(values));
    EXPECT_EQ(reinterpret_cast<const float*>(shard.stripes().data)[far * cols], 4);
    call(shard, Verb::kGet, mvd_ids64(&far, 1), std::span(values));
    EXPECT_EQ(values, std::vector<float>(cols, 4));
    call(shard, Verb::kGet, mvd_range(5, 1), std::span(values));
    EXPECT_EQ(values, std::vector<float>(cols, 0)) << "the index wrapped";

    const std::int32_t negative = -1;  // as an unsigned number, a row of the array
    EXPECT_THROW(call(shard, Verb::kGet, mvd_ids32(&negative, 1), std::span(values)), Error);
  }
}

TEST(Layout, CostsAtMostFivePercentForRowsOf64Floats) {
  for (std::uint64_t rows = 4096; rows < std::uint64_t{1} << 34; rows += rows / 7) {
    const Layout layout(spec_of(MVD_KIND_MATRIX, rows, 64, MVD_F32));
    EXPECT_LE(layout.segment_bytes, rows * 256 * 105 / 100) << rows << " rows";
  }
}

}  // namespace
}  // namespace mvd::core
