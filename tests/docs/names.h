// What the manual's fragments of C++ take for granted.
#pragma once

#include <cmath>
#include <cstring>
#include <mvd/mvd.hpp>
#include <vector>

using namespace std::chrono_literals;

extern mvd::Session session;
extern mvd::Group group;
extern mvd::Table table, embeddings;
extern mvd::Sparse a, b;
extern mvd::Matrix weights, features;
extern std::vector<mvd::Feature> fields;
extern mvd::Table users, terms;
extern mvd::Bags user_bags, title_bags, query_bags;
extern std::vector<std::int64_t> ids, keys, next_ids, offsets, indices, words, sentences;
extern std::vector<float> values, out, rows, next_rows, gradients, pooled, two, all, settings,
    model, y, dense;
extern std::vector<double> maxima;
extern std::uint64_t row, column, first, count, rounds, items;

struct Query {};
extern std::vector<Query> queries;

// The reader's own.
void answer(const auto&...);
void backward(const auto&...);
void train(const auto&...);
void train_one_round(const auto&...);
