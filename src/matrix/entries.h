// Operations that go through the stored entries once. Shapes and types have been checked to agree.
#pragma once

#include <mvd/mvd.h>

#include <string>

#include "matrix/blis.h"
#include "matrix/sparse.h"

namespace mvd::core {

// c = alpha a + beta c
void scale_add(double alpha, const Sparse& a, double beta, const Dense& c);

// `out` is one row, as long as the shorter side.
void diagonal(const Sparse& a, const Dense& out);

// Of any two matrices.
bool equal(const Sparse& one, const Sparse& another, double tolerance);

double total(const Sparse& a, mvd_total kind);
std::string to_text(const Sparse& a);

// These change the values, as mvd.h describes.
void threshold(const Sparse& a, mvd_threshold kind, double t);
void momentum_update(const Sparse& gradient, const Dense& state, double momentum);
double adagrad_update(const Sparse& gradient, const Dense& state);

}  // namespace mvd::core
