#include "cluster/followed_table.h"

#include "cluster/fan_out.h"
#include "cluster/lifecycle.h"

namespace mvd::core {

bool FollowedTable::may_go_in_pieces(const Operation& operation) const {
  if (cluster_.plain() != nullptr || writes(operation)) return false;
  if (const auto* const move = std::get_if<op::Move>(&operation)) {
    // With each row may go its id, and whether it was found.
    const std::uint64_t rows = move->call.count / spec_.cols;
    return rows * (layout_.row_bytes + 2 * sizeof(std::uint64_t)) > ByRows::kPieceBytes / 2;
  }
  return std::holds_alternative<op::MoveState>(operation) ||
         std::holds_alternative<op::MoveRecords>(operation) ||
         std::holds_alternative<op::GetColumns>(operation) ||
         std::holds_alternative<op::Reduce>(operation);
}

std::uint64_t FollowedTable::run(const Operation& operation) const {
  return may_go_in_pieces(operation) ? pin("")->run(operation) : live_->run(operation);
}

void FollowedTable::post(Exchange& exchange, const Operation& operation, Done done) const {
  if (!may_go_in_pieces(operation)) return live_->post(exchange, operation, std::move(done));
  exchange.await_all();  // so that it comes after what has been posted
  const std::uint64_t number = run(operation);
  if (done) done(number);
}

TablePtr FollowedTable::pin(const std::string& hold) const {
  TablePtr pinned;
  try {
    pinned = open_table(cluster_, {.name = name_, .owner = "", .pinned = true, .hold = hold});
  } catch (const Error& error) {
    if (error.status() != MVD_NOT_FOUND && error.status() != MVD_MISMATCH) throw;
  }
  if (!pinned || !same_table(pinned->spec(), spec_))
    fail(MVD_STALE, "table '{}' is stale: it was removed or replaced", name_);
  return pinned;
}

}  // namespace mvd::core
