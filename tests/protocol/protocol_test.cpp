// The protocol's page has every request that the code has.
#include <gmock/gmock.h>

#include <fstream>
#include <set>
#include <sstream>

#include "ops/optimizers/registry.h"
#include "protocol/control.h"
#include "protocol/operations.h"

namespace mvd::test {
namespace {

std::string protocol_page() {
  std::ostringstream text;
  text << std::ifstream(MVD_TEST_SOURCES "/../docs/protocol.md").rdbuf();
  return text.str();
}

template <class... Alternative>
void for_each_alternative(std::type_identity<std::variant<Alternative...>> /*variant*/,
                          const auto& visit) {
  (visit(Alternative()), ...);
}

TEST(Protocol, EachControlRequestHasANameOfItsOwnAndIsDocumentedWithItsFields) {
  const std::string page = protocol_page();
  std::set<std::string> names;
  for_each_alternative(std::type_identity<core::control::Body>(), [&](const auto& asked) {
    core::Json json = core::control::encode(asked);
    const std::string name = json.at("op");
    EXPECT_TRUE(names.insert(name).second) << name;
    const std::size_t start = page.find("| `" + name + "` |");
    ASSERT_NE(start, std::string::npos) << name;
    const std::string line = page.substr(start, page.find('\n', start) - start);
    json.erase("op");
    for (const auto& field : json.items())
      EXPECT_THAT(line, testing::HasSubstr('`' + field.key() + '`'));
  });
}

TEST(Protocol, EachOperationHasACodeOfItsOwnAndIsDocumented) {
  mvd_table_spec given{};
  given.rows = given.cols = 1;
  const core::Schema table("t", core::checked_spec("t", given));
  const std::string page = protocol_page();
  std::set<core::Op> codes;
  for_each_alternative(std::type_identity<core::Operation>(), [&](const auto& asked) {
    const core::Op code = core::encode(table, asked).request.op;
    EXPECT_TRUE(codes.insert(code).second);
    EXPECT_EQ(core::writes_table(code), asked.writes());
    EXPECT_THAT(page, testing::HasSubstr("| " + std::to_string(static_cast<int>(code)) + " |"));
  });
}

}  // namespace
}  // namespace mvd::test
