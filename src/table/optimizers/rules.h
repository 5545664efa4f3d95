#pragma once

#include <tuple>
#include <type_traits>

#include "table/optimizers/adagrad.h"
#include "table/optimizers/adam.h"
#include "table/optimizers/dcasgd.h"
#include "table/optimizers/dcasgda.h"
#include "table/optimizers/ftrl.h"
#include "table/optimizers/momentum.h"
#include "table/optimizers/rowwise_adagrad.h"
#include "table/optimizers/sgd.h"

namespace mvd::core {

template <class... Rule>
using RuleList = std::tuple<std::type_identity<Rule>...>;

// Segments know an optimizer by its place here, so new ones go at the end.
template <class T>
using Rules = RuleList<Sgd<T>, Momentum<T>, AdaGrad<T>, RowwiseAdaGrad<T>, Adam<T>, Ftrl<T>,
                       DcAsgd<T>, AdaptiveDcAsgd<T>>;

}  // namespace mvd::core
