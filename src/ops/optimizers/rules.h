#pragma once

#include <tuple>
#include <type_traits>

#include "ops/optimizers/adagrad.h"
#include "ops/optimizers/adam.h"
#include "ops/optimizers/dcasgd.h"
#include "ops/optimizers/dcasgda.h"
#include "ops/optimizers/ftrl.h"
#include "ops/optimizers/momentum.h"
#include "ops/optimizers/rowwise_adagrad.h"
#include "ops/optimizers/sgd.h"

namespace mvd::core {

template <class... Rule>
using RuleList = std::tuple<std::type_identity<Rule>...>;

// Segments know an optimizer by its place here, so new ones go at the end.
template <class T>
using Rules = RuleList<Sgd<T>, Momentum<T>, AdaGrad<T>, RowwiseAdaGrad<T>, Adam<T>, Ftrl<T>,
                       DcAsgd<T>, AdaptiveDcAsgd<T>>;

}  // namespace mvd::core
