// What the store allows that no table of the public API asks of it: extents of any size.
#include <gmock/gmock.h>

#include "support/local_tables.h"
#include "support/process.h"

namespace mvd::test {
namespace {

TEST(Repair, FinishesExtentsOfAnySizeAtAnyOffset) {
  const core::Control control = new_control();
  for (std::size_t bytes = 1; bytes <= 17; ++bytes) {
    for (std::uint64_t offset = 0; offset < 8; ++offset) {
      mvd_table_spec given{};
      given.rows = 1;
      given.cols = 32;
      const auto shard = new_shard(core::checked_spec("t", given));
      const std::array<core::Extent, 2> extents = {{{offset, bytes}, {64 + bytes, offset + 1}}};
      Child([&] {
        const core::Caller doomed{2, &control, {}};
        core::Writer writer(shard->stripes(), doomed);
        writer.lock(0);
        std::fill_n(writer.redo(), 128, std::byte{7});
        writer.commit(extents);
        _exit(0);
      }).wait();

      std::vector<std::byte> expected(128);
      for (const core::Extent& extent : extents)
        std::fill_n(&expected[extent.offset], extent.bytes, std::byte{7});
      std::vector<std::byte> found(128);
      shard->get(core::Run{0, 128}, found.data(), {1, &control, {}});
      ASSERT_EQ(found, expected) << bytes << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace mvd::test
