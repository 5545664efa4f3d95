// Multiverso's updaters, as mvd's optimizers.
#pragma once

#include <multiverso/updater/updater.h>
#include <mvd/optimizer.hpp>

#include <cstdint>
#include <string_view>

namespace multiverso::detail {

enum class Updater : std::uint8_t { kDefault, kSgd, kMomentum, kAdaGrad, kDcAsgd, kAdaptiveDcAsgd };

// An unknown name gives the default, as in Multiverso, and a line in the log.
Updater updater_named(std::string_view name);

// The default updater has no optimizer, and adds.
mvd::Optimizer optimizer_for(Updater updater, int workers);
mvd::StepOptions step_for(Updater updater, const AddOption& option);

}  // namespace multiverso::detail
