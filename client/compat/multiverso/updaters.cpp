#include "updaters.h"

#include <algorithm>
#include <array>
#include <string>

#include "errors.h"
#include "flags.h"

namespace multiverso::detail {

Updater updater_named(std::string_view name) {
  constexpr std::array kNames = {"default", "sgd", "momentum_sgd", "adagrad", "dcasgd", "dcasgda"};
  const auto* found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Updater>(found - kNames.begin());
  Log::Error("-updater_type=%s is unknown, so Adds will add\n", std::string(name).c_str());
  return Updater::kDefault;
}

mvd::Optimizer optimizer_for(Updater updater, int workers) {
  const auto each = static_cast<std::uint64_t>(workers);
  switch (updater) {
    case Updater::kSgd: return {"sgd", {{"lr", 1}}};
    case Updater::kMomentum: return {"momentum", {{"lr", 1}}};
    // Multiverso's 1e-6 is under the root. The eps outside it is too small to change a bit.
    case Updater::kAdaGrad: return {"adagrad", {{"initial_sum", 1e-6}, {"eps", 1e-30}}, each};
    case Updater::kDcAsgd: return {"dcasgd", {}, each};
    case Updater::kAdaptiveDcAsgd: return {"dcasgda", {{"eps", 1e-7}}, each};
    default: return {};
  }
}

mvd::StepOptions step_for(Updater updater, const AddOption& option) {
  // It is an Add with the other sign, and has no state that a large delta could spoil.
  if (updater == Updater::kSgd) return {.merge = false, .check_finite = false};
  if (updater == Updater::kMomentum) {
    return {.parameters = {{"momentum", option.momentum()}, {"dampening", option.momentum()}},
            .merge = false,
            .check_finite = flags().check_finite};
  }
  // The others take a delta that the worker has already multiplied by the rate.
  const double rate = option.learning_rate();
  if (rate == 0) refuse("the updater divides by the option's learning rate, which is 0");
  if (updater == Updater::kAdaGrad && option.rho() < 0)
    refuse("the option's rho is negative: {}", option.rho());
  mvd::StepOptions step{.parameters = {{"grad_scale", 1 / rate},
                                       {"lr", updater == Updater::kAdaGrad ? option.rho() : rate}},
                        .merge = false,
                        .check_finite = flags().check_finite,
                        .worker = option.worker_id()};
  if (updater != Updater::kAdaGrad) step.parameters.push_back({"lambda", option.lambda()});
  if (updater == Updater::kAdaptiveDcAsgd)
    step.parameters.push_back({"momentum", option.momentum()});
  return step;
}

}  // namespace multiverso::detail
