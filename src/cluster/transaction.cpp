#include "cluster/transaction.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/publish.h"

namespace mvd::core {

void Transaction::check_vacant(const std::string& name) const {
  if (std::ranges::any_of(objects_, [&](const Drafted& each) { return each.to.name == name; }))
    fail(MVD_EXISTS, "the transaction has '{}' already", name);
}

void Transaction::add(Drafted object) {
  check_vacant(object.to.name);
  objects_.push_back(std::move(object));
}

void Transaction::add(Transaction&& other) {
  for (const Drafted& object : other.objects_) check_vacant(object.to.name);
  objects_.splice(objects_.end(), std::move(other.objects_));
}

// The first daemon last, since a table is looked for there.
void Transaction::commit(const DaemonLink& link) {
  const std::list<Drafted> objects = std::exchange(objects_, {});
  const std::vector<Peer>& peers = link.cluster.peers();
  for (const Drafted& object : objects) {
    link.note_use(object.to.name);
    // Else the other daemons would have published what the first then refuses.
    if (peers.size() > 1) link.ask(control::Vacancy{object.to});
  }
  for (std::size_t shard = peers.size(); shard-- > 0;) {
    control::Publish request;
    for (const auto& [to, is_from_file, table, lent_image, image] : objects) {
      if (table.table) request.drafts.push_back({to, table.numbers[shard], is_from_file});
      if (image && shard == 0)
        request.drafts.push_back({to, lent_image.body.at("draft"), is_from_file});
    }
    if (request.drafts.empty()) continue;
    static_cast<void>(shard > 0 ? peers[shard].ask(request, link.limit()) : link.ask(request));
  }
  for (const Drafted& object : objects) {
    if (object.image && object.to.replace) link.cluster.drop_shards(object.to.name, std::nullopt);
  }
}

}  // namespace mvd::core
