#include "support/textbook.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace mvd::test {
namespace {

using Named = std::map<std::string, double>;

double sum_of_squares(const Doubles& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

double soft_threshold(double value, double threshold) {
  return std::copysign(std::max(std::abs(value) - threshold, 0.0), value);
}

double next_weight(const std::string& optimizer, Named& p, TextbookRow& row, std::size_t i,
                   double g) {
  const auto part = [&](const char* name) -> double& {
    return row.state.try_emplace(name, row.weights.size()).first->second[i];
  };
  const double w = row.weights[i];
  if (optimizer == "sgd") return w - p["lr"] * g;
  if (optimizer == "momentum") {
    const double v = part("velocity") = p["momentum"] * part("velocity") + (1 - p["dampening"]) * g;
    return w - p["lr"] * (p["nesterov"] == 1 ? g + p["momentum"] * v : v);
  }
  if (optimizer == "adagrad" || optimizer == "rowwise_adagrad") {
    const double sum = optimizer == "adagrad" ? part("sum") += g * g : row.state["sum"][0];
    return w - p["lr"] * g / (std::sqrt(p["initial_sum"] + sum) + p["eps"]);
  }
  if (optimizer == "adam") {
    const double m = part("m") = p["beta1"] * part("m") + (1 - p["beta1"]) * g;
    const double v = part("v") = p["beta2"] * part("v") + (1 - p["beta2"]) * g * g;
    const double t = row.state["steps"][0];
    return w - p["lr"] * (m / (1 - std::pow(p["beta1"], t))) /
                   (std::sqrt(v / (1 - std::pow(p["beta2"], t))) + p["eps"]);
  }
  if (optimizer == "ftrl") {
    // Where the weight is not the one that z gives, z starts again from the weight.
    const double curvature = (p["beta"] + std::sqrt(part("n"))) / p["lr"] + p["l2"];
    if (std::abs(w * curvature + soft_threshold(part("z"), p["l1"])) > 1e-13)
      part("z") = w == 0 ? 0 : -w * curvature - std::copysign(p["l1"], w);
    const double sigma = (std::sqrt(part("n") + g * g) - std::sqrt(part("n"))) / p["lr"];
    const double z = part("z") += g - sigma * w;
    const double n = part("n") += g * g;
    return -soft_threshold(z, p["l1"]) / ((p["beta"] + std::sqrt(n)) / p["lr"] + p["l2"]);
  }
  row.state.try_emplace("backup", row.weights);
  double lambda = p["lambda"];
  if (optimizer == "dcasgda") {
    const double q = part("mean_square") =
        p["momentum"] * part("mean_square") + (1 - p["momentum"]) * g * g;
    lambda /= std::sqrt(q + p["eps"]);
  }
  return part("backup") = w - p["lr"] * (g + lambda * g * g * (w - part("backup")));
}

}  // namespace

void TextbookRow::step(const std::string& optimizer, const Parameters& parameters,
                       Doubles gradient) {
  Named p = {{"grad_scale", 1}};
  for (const auto& [name, value] : parameters) p[name] = value;
  for (double& g : gradient) g *= p["grad_scale"];
  const double norm = std::sqrt(sum_of_squares(gradient));
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    double& g = gradient[i];
    if (p["clip_norm"] > 0 && norm > p["clip_norm"]) g *= p["clip_norm"] / norm;
    if (p["clip_value"] > 0) g = std::clamp(g, -p["clip_value"], p["clip_value"]);
    g += p["weight_decay"] * weights[i];
  }
  if (optimizer == "adam") state.try_emplace("steps", 1).first->second[0] += 1;
  if (optimizer == "rowwise_adagrad") {
    state.try_emplace("sum", 1).first->second[0] +=
        sum_of_squares(gradient) / static_cast<double>(gradient.size());
  }
  const double shrinkage = p["lr"] * p["decoupled_decay"];
  const double threshold = optimizer == "ftrl" ? 0 : p["lr"] * p["l1"];
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    weights[i] = soft_threshold(
        next_weight(optimizer, p, *this, i, gradient[i]) - shrinkage * weights[i], threshold);
  }
}

}  // namespace mvd::test
