// The exported functions for batches, and for publishing them and sparse matrices.
#include <optional>

#include "base/limits.h"
#include "c_api/operand.h"
#include "cluster/hold.h"

using namespace mvd::client;
namespace core = mvd::core;

struct mvd_batch {
  mvd_batch(std::shared_ptr<const core::Image> whole, std::shared_ptr<Session> from)
      : image(std::move(whole)), session(std::move(from)), matrices(image->slots().size()) {
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      if (const auto* view = std::get_if<core::Sparse>(&image->slots()[i].value))
        matrices[i] = mvd_sparse{{*view, image, session}};
    }
  }

  const std::shared_ptr<const core::Image> image;
  const std::shared_ptr<Session> session;           // null for a private one
  std::vector<std::optional<mvd_sparse>> matrices;  // the handles that slots point to
};

namespace {

core::BatchSlot checked_slot(const mvd_slot& given) {
  core::BatchSlot slot{.lists = {given.ids, given.sequence_starts, given.subsequence_starts}};
  if (given.value.form != MVD_MATRIX_NONE) {
    const Operand value = operand_of(given.value, "the value");
    if (value.table != nullptr) fail(MVD_INVALID, "the value must be sparse or dense, not a table");
    value.is_dense() ? slot.value = value.dense : slot.value = value.sparse_view();
  }
  core::check_slot(slot);
  return slot;
}

std::vector<core::BatchSlot> checked_slots(const mvd_slot* slots, std::size_t count) {
  if (count > core::kMaxSlots)
    fail(MVD_LIMIT, "{} slots are past the limit of {}", count, core::kMaxSlots);
  std::vector<core::BatchSlot> checked;
  // The caller's header says how far apart they are.
  for (const mvd_slot* slot = slots; checked.size() < count;
       slot =
           reinterpret_cast<const mvd_slot*>(reinterpret_cast<const char*>(slot) + slots->size)) {
    try {
      checked.push_back(
          checked_slot(read_struct(&required(slot, "pointer to the slots"), "mvd_slot")));
    } catch (const core::Error& error) {
      fail(error.status(), "slot {}: {}", checked.size(), error.what());
    }
  }
  return checked;
}

void publish(mvd_session* session, const char* name, const char* kind,
             std::span<const core::BatchSlot> slots, const mvd_publish_options* options) {
  const Publishing to(session, options);
  core::Publication publication(to.link, object_name(name), to.options);
  publication.draft_image(kind, slots);
  publication.commit();
}

std::shared_ptr<const core::Image> open_image(const Session& session, const std::string& name,
                                              const char* kind, core::Image::Entries entries,
                                              const std::string& hold) {
  const core::control::Open request{.name = name, .object = kind, .hold = hold};
  return std::make_shared<core::Image>(session.ask(request, session.limit()), session.limit(),
                                       entries);
}

mvd_sparse* open_sparse(const std::shared_ptr<Session>& session, const std::string& name,
                        const std::string& hold = "") {
  const auto image =
      open_image(*session, name, core::kSparseObject, core::Image::Entries::kLater, hold);
  return new mvd_sparse{{image->matrix(), image, session}};
}

mvd_batch* open_batch(const std::shared_ptr<Session>& session, const std::string& name,
                      const std::string& hold = "") {
  return new mvd_batch(
      open_image(*session, name, core::kBatchObject, core::Image::Entries::kNow, hold), session);
}

// An mvd_opened that owns its handle.
struct PinnedObject {
  PinnedObject(const std::shared_ptr<Session>& session, const std::string& name,
               const std::string& hold) {
    const auto is_of_kind = [](const auto& open) {
      try {
        open();
        return true;
      } catch (const core::Error& error) {
        if (error.status() != MVD_MISMATCH) throw;
        return false;
      }
    };
    const auto open_table = [&] {
      // NOLINTNEXTLINE(modernize-make-unique): Clang 14 cannot make an aggregate so
      table.reset(new mvd_table{TableHandle::open(session, name, MVD_ACCESS_PINNED, hold)});
    };
    if (!is_of_kind(open_table) &&
        !is_of_kind([&] { sparse.reset(open_sparse(session, name, hold)); }))
      batch.reset(open_batch(session, name, hold));
  }

  [[nodiscard]] bool is_outdated() const {
    return mvd_table_outdated(table.get()) + mvd_sparse_outdated(sparse.get()) +
               mvd_batch_outdated(batch.get()) >
           0;
  }

  std::unique_ptr<mvd_table> table;
  std::unique_ptr<mvd_sparse> sparse;
  std::unique_ptr<mvd_batch> batch;
};

}  // namespace

mvd_status mvd_batch_create(const mvd_slot* slots, size_t count, mvd_batch** batch) {
  return create(batch, [&] {
    const std::vector<core::BatchSlot> checked = checked_slots(slots, count);
    return new mvd_batch(std::make_shared<core::Image>(std::span(checked)), nullptr);
  });
}

mvd_status mvd_batch_share(const mvd_batch* batch, mvd_batch** same) {
  return create(same, [&] {
    const mvd_batch& given = required(batch, "batch");
    return new mvd_batch(given.image, given.session);
  });
}

void mvd_batch_close(mvd_batch* batch) { delete batch; }

size_t mvd_batch_size(const mvd_batch* batch) {
  return batch != nullptr ? batch->matrices.size() : 0;
}

int mvd_batch_outdated(const mvd_batch* batch) {
  return batch != nullptr && batch->image->outdated() ? 1 : 0;
}

mvd_status mvd_batch_get_slot(const mvd_batch* batch, size_t index, mvd_slot* slot) {
  return guarded([&] {
    const std::vector<core::BatchSlot>& slots = required(batch, "batch").image->slots();
    if (index >= slots.size())
      fail(MVD_INVALID, "there is no slot {} in a batch of {}", index, slots.size());
    const auto& [ids, sequences, subsequences] = slots[index].lists;
    mvd_matrix value{};
    if (batch->matrices[index]) value = mvd_of_sparse(&*batch->matrices[index]);
    if (const auto* dense = std::get_if<core::Dense>(&slots[index].value))
      value = mvd_row_major(dense->type, dense->data, dense->rows, dense->cols);
    write_struct({0, value, ids, sequences, subsequences}, slot, "mvd_slot");
  });
}

mvd_status mvd_sparse_publish(mvd_session* session, const char* name, const mvd_sparse* sparse,
                              const mvd_publish_options* options) {
  return guarded([&] {
    const core::BatchSlot slot{sparse_of(sparse).view()};
    publish(session, name, core::kSparseObject, {&slot, 1}, options);
  });
}

mvd_status mvd_batch_publish(mvd_session* session, const char* name, const mvd_batch* batch,
                             const mvd_publish_options* options) {
  return guarded([&] {
    publish(session, name, core::kBatchObject, required(batch, "batch").image->slots(), options);
  });
}

mvd_status mvd_sparse_open(mvd_session* session, const char* name, mvd_sparse** sparse) {
  return create(
      sparse, [&] { return open_sparse(required(session, "session").session, object_name(name)); });
}

int mvd_sparse_outdated(const mvd_sparse* sparse) {
  return sparse != nullptr && sparse_of(sparse).outdated() ? 1 : 0;
}

mvd_status mvd_batch_open(mvd_session* session, const char* name, mvd_batch** batch) {
  return create(
      batch, [&] { return open_batch(required(session, "session").session, object_name(name)); });
}

mvd_status mvd_open_together(mvd_session* session, const char* const* names, size_t count,
                             mvd_opened* objects) {
  return guarded([&] {
    const std::shared_ptr<Session>& own = required(session, "session").session;
    if (count == 0) return;
    required(names, "pointer to the names");
    required(objects, "place for the objects");
    std::vector<PinnedObject> opened;
    const auto open_all = [&](const std::string& hold) {
      std::vector<PinnedObject> next;  // while the last keep their mappings
      for (const char* const name : std::span(names, count))
        next.emplace_back(own, object_name(name), hold);
      opened.swap(next);
    };
    own->with_cluster([&](const ClusterPtr& cluster) {
      core::open_together(*cluster, open_all,
                          [&] { return std::ranges::any_of(opened, &PinnedObject::is_outdated); });
    });
    for (auto& [table, sparse, batch] : opened)
      *objects++ = {table.release(), sparse.release(), batch.release()};
  });
}
