#include "base/error.h"

#include <cerrno>
#include <new>
#include <system_error>

namespace mvd::core {

void fail_system(int error_number, std::string_view action) {
  mvd_status status = MVD_SYSTEM;
  if (error_number == ENOMEM || error_number == ENOSPC) status = MVD_NO_MEMORY;
  if (error_number == EMFILE || error_number == ENFILE) status = MVD_LIMIT;
  fail(status, "cannot {}: {}", action, std::generic_category().message(error_number));
}

int checked(int result, std::string_view action) {
  if (result < 0) fail_system(errno, action);
  return result;
}

mvd_status status_of(const std::exception& error) {
  if (const auto* ours = dynamic_cast<const Error*>(&error)) return ours->status();
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? MVD_NO_MEMORY : MVD_SYSTEM;
}

}  // namespace mvd::core
