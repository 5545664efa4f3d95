#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "ops/bags.h"

namespace mvd::core {

// Some of a table's rows: those that fall to one of several owners.
struct Ownership {
  [[nodiscard]] bool has(std::uint64_t word) const;

  std::uint32_t owner = 0;
  std::uint32_t owners = 1;
};

// Copies of any bags of one table with their gradients, as bags that are summed, so that a row
// takes one step for all of them. A row's gradients stay in the order that they were appended in.
class JoinedBags {
 public:
  explicit JoinedBags(const Spec& spec) : spec_(spec), cols_(spec.cols) {}

  void append(const Bags& bags, const std::byte* gradients, Ownership rows = {});

  [[nodiscard]] Bags bags() const;
  [[nodiscard]] std::byte* gradients() const { return gradients_.data(); }

 private:
  template <class T>
  void append_as(const Bags& bags, const T* gradients, Ownership rows);
  // Ends a bag, and returns the place of its gradient.
  template <class T>
  T* close_bag();

  const Spec& spec_;
  const std::size_t cols_;
  std::vector<std::uint64_t> ids_;
  std::vector<std::uint32_t> offsets_ = {0};
  Buffer<std::byte> weights_;  // for each id, once any has one
  Buffer<std::byte> gradients_;
  bool has_weights_ = false;
};

}  // namespace mvd::core
