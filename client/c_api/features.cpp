// The exported functions for many tables at once.
#include "cluster/features.h"

#include "base/limits.h"
#include "c_api/boundary.h"
#include "cluster/group_step.h"

using namespace mvd::client;
namespace core = mvd::core;

namespace {

// A call's features. They last as long as this does.
class Features {
 public:
  Features(core::Verb verb, const mvd_feature* given, std::size_t count)
      : verb_(verb), given_(given), count_(count) {}

  std::vector<core::Feature> checked() {
    if (count_ > core::kMaxFeatures)
      fail(MVD_LIMIT, "{} features are past the limit of {}", count_, core::kMaxFeatures);
    std::vector<core::Feature> all;
    all.reserve(count_);
    // The caller's header says how far apart they are.
    for (const mvd_feature* next = given_; all.size() < count_;
         next = reinterpret_cast<const mvd_feature*>(reinterpret_cast<const char*>(next) +
                                                     given_->size))
      all.push_back(
          checked(read_struct(&required(next, "pointer to the features"), "mvd_feature")));
    return all;
  }

  const core::ThreadBudget threads{
      [this] { return first_ != nullptr ? first_->threads().most() : 1; }};

 private:
  core::Feature checked(const mvd_feature& given) {
    const TableHandle& handle = table_of(given.table);
    if (first_ == nullptr) first_ = &handle;
    const core::Call buffer{
        verb_, {}, given.type, static_cast<std::byte*>(given.values), given.count};
    core::Feature feature = {
        &handle.table(),
        &handle.cluster(),
        handle.identity(),
        checked_feature(handle.table(), keys_(handle.table(), bags_of(given.bags)), buffer,
                        given.stride, memory_),
        buffer.values,
        verb_ == core::Verb::kGet ? core::Method() : handle.method_of(step_options(given.options))};
    if (verb_ != core::Verb::kGet) handle.note_signs(feature.bags.given_ids);
    return feature;
  }

  const core::Verb verb_;
  const mvd_feature* const given_;
  const std::size_t count_;
  const TableHandle* first_ = nullptr;
  CallKeys keys_;
  std::pmr::monotonic_buffer_resource memory_;
};

}  // namespace

mvd_status mvd_pool_features(const mvd_feature* features, size_t count) {
  return guarded([&] {
    Features call(core::Verb::kGet, features, count);
    core::pool_features(call.checked(), call.threads);
  });
}

mvd_status mvd_step_features(const mvd_feature* features, size_t count) {
  return guarded([&] {
    Features call(core::Verb::kAdd, features, count);
    const core::FeatureStep step(call.checked(), call.threads);
    step.check();
    step.run();
  });
}

mvd_status mvd_group_step(mvd_group* group, const mvd_feature* features, size_t count,
                          mvd_group_step_flags flags, double timeout) {
  return in_turn(group, timeout, [&](const Group::Turn& turn) {
    Features call(core::Verb::kAdd, features, count);
    const auto checked = [&] {
      if (flags > MVD_GROUP_STEP_AVERAGED)
        fail(MVD_INVALID, "the flags {:#x} have an unknown bit", flags);
      return call.checked();
    };
    core::step_as_group(
        turn.member,
        flags == MVD_GROUP_STEP_AVERAGED ? core::Given::kSameOnAllRanks : core::Given::kOwn,
        checked, call.threads, turn.limit);
  });
}
