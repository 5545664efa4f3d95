#include "cluster/transaction.h"

#include "base/error.h"
#include "cluster/commit.h"
#include "cluster/publish.h"

namespace mvd::core {

void Transaction::check_vacant(const control::Destination& to) const {
  if (objects_.contains({to.name, to.restored_to}))
    fail(MVD_EXISTS, "the transaction has '{}' already", to.name);
}

void Transaction::add(Drafted object) {
  check_vacant(object.to);
  std::pair key(object.to.name, object.to.restored_to);
  objects_.emplace(std::move(key), std::move(object));
}

void Transaction::add(Transaction&& other) {
  for (const auto& [key, object] : other.objects_) check_vacant(object.to);
  objects_.merge(std::move(other.objects_));
}

void Transaction::commit(const DaemonLink& link, std::uint64_t bytes) {
  const auto objects = std::exchange(objects_, {});
  if (objects.empty()) return;
  std::vector<control::Request> requests;
  for (std::size_t shard = 0; shard < link.cluster.peers().size(); ++shard) {
    control::Publish publish;
    for (const auto& [key, object] : objects) {
      const auto& [to, is_from_file, table, lent_image, image] = object;
      if (table.table) {
        publish.drafts.push_back({to, table.numbers[shard], is_from_file});
      } else if (shard == 0) {
        publish.drafts.push_back({to, lent_image.body.at("draft"), is_from_file});
      } else if (to.replace) {
        publish.drafts.push_back({to});
      }
    }
    if (publish.drafts.empty()) break;
    control::Request& request = requests.emplace_back(std::move(publish));
    if (!link.job.empty()) request.job = link.job;
  }
  core::commit(link.cluster, std::move(requests), stretched(link.limit(), bytes));
  for (const auto& [key, object] : objects) link.note_use(object.to.name);
}

}  // namespace mvd::core
