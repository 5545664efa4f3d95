// Objects that are replaced together, and read together.
#pragma once

#include <mvd/batch.hpp>
#include <mvd/session.hpp>
#include <mvd/sparse.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace mvd {

/// Pass it in PublishOptions. What was not committed is dropped with its last copy.
class Transaction {
 public:
  explicit Transaction(const Session& session) {
    mvd_transaction* begun = nullptr;
    detail::check(mvd_transaction_begin(session.handle(), &begun));
    handle_ = {begun, mvd_transaction_close};
  }

  /// Gives all of its objects their names, in one step.
  void commit() const { detail::check(mvd_transaction_commit(handle())); }

  [[nodiscard]] mvd_transaction* handle() const noexcept { return handle_.get(); }
  operator mvd_transaction*() const noexcept { return handle(); }

 private:
  std::shared_ptr<mvd_transaction> handle_;
};

/// Objects that had their names at one moment, pinned: they read on when they are replaced.
class Model {
 public:
  Model(Session session, const std::vector<std::string>& names) : session_(std::move(session)) {
    std::vector<const char*> texts;
    texts.reserve(names.size());
    for (const std::string& name : names) texts.push_back(detail::whole(name));
    std::vector<mvd_opened> opened(names.size());
    detail::check(mvd_open_together(session_.handle(), texts.data(), names.size(), opened.data()));
    for (std::size_t i = 0; i < names.size(); ++i) objects_->emplace(names[i], owned(opened[i]));
  }

  /// These throw if it has no such object.
  [[nodiscard]] const Table& table(const std::string& name) const { return find<Table>(name); }
  [[nodiscard]] const Sparse& sparse(const std::string& name) const { return find<Sparse>(name); }
  [[nodiscard]] const Batch& batch(const std::string& name) const { return find<Batch>(name); }

  /// Whether any has been replaced or removed, or a follower has a later version of it.
  [[nodiscard]] bool outdated() const {
    return std::ranges::any_of(*objects_, [](const auto& named) {
      return std::visit([](const auto& object) { return object.outdated(); }, named.second);
    });
  }

  /// This, or if it is outdated, the objects that have its names now.
  [[nodiscard]] Model latest() const {
    if (!outdated()) return *this;
    std::vector<std::string> names;
    for (const auto& [name, object] : *objects_) names.push_back(name);
    return {session_, names};
  }

 private:
  using Object = std::variant<Table, Sparse, Batch>;
  using Objects = std::map<std::string, Object>;

  static Object owned(const mvd_opened& opened) {
    if (opened.table != nullptr) return Table(opened.table);
    if (opened.sparse != nullptr) return Sparse(opened.sparse);
    return Batch(opened.batch);
  }

  template <class Kind>
  [[nodiscard]] const Kind& find(const std::string& name) const {
    const auto found = objects_->find(name);
    if (found == objects_->end() || !std::holds_alternative<Kind>(found->second))
      throw Error(MVD_NOT_FOUND, ("the model has no object '" + name + "' of that kind").c_str());
    return std::get<Kind>(found->second);
  }

  Session session_;
  std::shared_ptr<Objects> objects_ = std::make_shared<Objects>();
};

}  // namespace mvd
