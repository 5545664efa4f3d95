// All optimizers. To add one, write a file like its neighbours and name it here.
//
// It is a class template over the element type, with
//   kAbout                       its name, parameters and state;
//   a constructor                from the Parameters of one call;
//   step(weight, gradient, ...)  the formula for one element, with a reference for each part of the
//                                state, which starts at zero. It is compiled into a vector loop;
//   begin_row(value, mean_square), if it has a row value: called before the row's elements.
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

template <class T>
using Rules = RuleList<Sgd<T>, Momentum<T>, AdaGrad<T>, RowwiseAdaGrad<T>, Adam<T>, Ftrl<T>,
                       DcAsgd<T>, AdaptiveDcAsgd<T>>;

// The one description of a rule that tables point to, whatever their type.
template <std::size_t kIndex>
inline constexpr const Optimizer* kOptimizerAt =
    &std::tuple_element_t<kIndex, Rules<float>>::type::kAbout;

}  // namespace mvd::core
