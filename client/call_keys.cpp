#include "call_keys.h"

#include "base/error.h"

namespace mvd::client {

mvd_rows CallKeys::take(const mvd_rows& given) {
  if (!state_) state_ = std::make_unique<State>();
  if (!core::is_same_selection(given, state_->given)) {
    state_->taken = state_->strings.take(given);
    state_->given = given;
  }
  return state_->taken;
}

mvd_bags CallKeys::operator()(const core::Schema& table, mvd_bags given) {
  const bool has_strings = table.spec().has_strings();
  if (has_strings ? given.padding != nullptr : given.padding_string != nullptr) {
    core::fail(MVD_INVALID, "table '{}': the padding must be {}, as its keys are", table.name(),
               has_strings ? "a string" : "an integer");
  }
  given.ids = (*this)(given.ids);
  if (given.padding_string != nullptr && state_) {
    const mvd_rows one = state_->strings.take(mvd_strings(given.padding_string, 1));
    state_->padding = static_cast<std::int64_t>(core::id_at(one, 0));
    given.padding = &state_->padding;
  }
  return given;
}

}  // namespace mvd::client
