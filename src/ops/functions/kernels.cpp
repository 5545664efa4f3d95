#include "ops/functions/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "simd/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/functions/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

// The operations are written for one element, and the compiler makes vector loops of them for each
// target.
HWY_BEFORE_NAMESPACE();
namespace mvd::core::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The number of running totals is the same on every target, and so is the order of the additions.
template <Merge kMerge, class T, class Term>
Partial fold(const std::byte* x_bytes, const std::byte* y_bytes, std::size_t count) {
  using Total = decltype(Term()(T(), T()));
  constexpr std::size_t kTotals = 256 / sizeof(Total);
  const T* const x = reinterpret_cast<const T*>(x_bytes);
  const T* const y = reinterpret_cast<const T*>(y_bytes);
  std::array<Total, kTotals> totals;
  totals.fill(Total(kMerge == Merge::kSum ? 0 : kMerge == Merge::kMax ? -kInfinity : kInfinity));
  std::size_t at = 0;
  for (; at + kTotals <= count; at += kTotals) {
    // Measured: asking for every line is a quarter slower than asking for every other.
    for (std::size_t ahead = 0; ahead < kTotals * sizeof(T); ahead += 2 * kCacheLine)
      prefetch<Intent::kLater>(x_bytes + at * sizeof(T) + (8 << 10) + ahead);
#pragma omp simd
    for (std::size_t i = 0; i < kTotals; ++i)
      totals[i] = merged<kMerge>(totals[i], Term()(x[at + i], y[at + i]));
  }
  std::array<Total, kTotals> rest = totals;  // a copy, so that those can stay in registers
  for (std::size_t i = 0; at + i < count; ++i)
    rest[i] = merged<kMerge>(rest[i], Term()(x[at + i], y[at + i]));
  HWY_UNROLL(6)
  for (std::size_t half = kTotals / 2; half > 0; half /= 2) {
#pragma omp simd
    for (std::size_t i = 0; i < half; ++i) rest[i] = merged<kMerge>(rest[i], rest[i + half]);
  }
  return rest[0];
}

template <Merge kMerge, class Term>
constexpr Reducer reducer(std::string_view name, double of_nothing, Term /*term*/,
                          bool is_paired = false) {
  return {name,
          is_paired,
          kMerge,
          of_nothing,
          false,
          {fold<kMerge, float, Term>, fold<kMerge, double, Term>, fold<kMerge, std::int32_t, Term>,
           fold<kMerge, std::int64_t, Term>}};
}

template <int kExponent>
struct ScaledSquare {
  HWY_INLINE double operator()(auto x, auto /*same*/) const {
    const double scaled = static_cast<double>(x) * (kExponent == 0  ? 1
                                                    : kExponent > 0 ? 0x1p600
                                                                    : 0x1p-600);
    return scaled * scaled;
  }
};

// Squares of doubles may leave their range; then they are summed again, scaled.
Partial squares_of_doubles(const std::byte* x, const std::byte* y, std::size_t count) {
  const Partial plain = fold<Merge::kSum, double, ScaledSquare<0>>(x, y, count);
  if (plain < 0x1p-900)
    return fold<Merge::kSum, double, ScaledSquare<600>>(x, y, count) * 0x1p-1200L;
  if (std::isinf(plain))
    return fold<Merge::kSum, double, ScaledSquare<-600>>(x, y, count) * 0x1p1200L;
  return plain;
}

constexpr Reducer norm_reducer() {
  Reducer norm = reducer<Merge::kSum>("nrm2", 0, ScaledSquare<0>());
  norm.takes_root = true;
  norm.folds.f64 = squares_of_doubles;
  return norm;
}

// What holds any element, in a type with infinities.
template <class T>
using Real = std::conditional_t<std::is_floating_point_v<T>, T, double>;

constexpr std::array kReducers = {
    reducer<Merge::kSum>("sum", 0, [](auto x, auto) { return double(x); }),
    reducer<Merge::kSum>("asum", 0, [](auto x, auto) { return std::abs(double(x)); }),
    norm_reducer(),
    reducer<Merge::kMax>("max", -kInfinity, []<class T>(T x, T) { return Real<T>(x); }),
    reducer<Merge::kMin>("min", kInfinity, []<class T>(T x, T) { return Real<T>(x); }),
    reducer<Merge::kMax>("amax", 0, []<class T>(T x, T) { return std::abs(Real<T>(x)); }),
    reducer<Merge::kMin>("amin", kInfinity, []<class T>(T x, T) { return std::abs(Real<T>(x)); }),
    reducer<Merge::kSum>("nnz", 0, []<class T>(T x, T) { return Real<T>(x != 0 ? 1 : 0); }),
    reducer<Merge::kSum>(
        "dot", 0, [](auto x, auto y) { return double(x) * double(y); }, true),
    reducer<Merge::kMin>(
        "equal", 1,
        []<class T>(T x, T y) {
          if constexpr (std::is_integral_v<T>)
            return x == y ? 1.0 : 0.0;
          else
            return T(x == y || std::abs(x - y) <= T(1e-10) ? 1 : 0);
        },
        true)};

template <class Function, class T>
constexpr std::size_t kInputsOf = std::is_invocable_v<Function, T>      ? 1
                                  : std::is_invocable_v<Function, T, T> ? 2
                                                                        : 3;

template <class T, class Function>
void map(const Mapper::Inputs& in, std::byte* out_bytes, std::size_t count) {
  const T* const x = reinterpret_cast<const T*>(in[0]);
  const T* const y = reinterpret_cast<const T*>(in[1]);
  const T* const z = reinterpret_cast<const T*>(in[2]);
  T* const out = reinterpret_cast<T*>(out_bytes);
  const auto at = [&](std::size_t i) MVD_INLINE_LAMBDA {
    if constexpr (kInputsOf<Function, T> == 1) return Function()(x[i]);
    if constexpr (kInputsOf<Function, T> == 2) return Function()(x[i], y[i]);
    if constexpr (kInputsOf<Function, T> == 3) return Function()(x[i], y[i], z[i]);
  };
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<T>(at(i));
}

template <class Function>
constexpr Mapper on_floats(std::string_view name, Function /*function*/) {
  return {name,
          kInputsOf<Function, float>,
          {map<float, Function>, map<double, Function>, nullptr, nullptr}};
}

template <class Function, class Narrow = std::int32_t, class Wide = std::int64_t>
constexpr Mapper on_numbers(std::string_view name, Function function) {
  Mapper mapper = on_floats(name, function);
  mapper.maps.i32 = map<Narrow, Function>;
  mapper.maps.i64 = map<Wide, Function>;
  return mapper;
}

// Integers are taken as unsigned.
template <class Function>
constexpr Mapper wrapping(std::string_view name, Function function) {
  return on_numbers<Function, std::uint32_t, std::uint64_t>(name, function);
}

// Highway's approximations are within 4 ulp, but only on a part of the line. Outside it, and for
// NaN, the C library answers.
template <class T, class Curve>
void map_curve(const Mapper::Inputs& in, std::byte* out_bytes, std::size_t count) {
  const hn::ScalableTag<T> tag;
  constexpr std::size_t kLanes = hn::MaxLanes(tag);
  const T* const x = reinterpret_cast<const T*>(in[0]);
  T* const out = reinterpret_cast<T*>(out_bytes);
  for (std::size_t at = 0; at < count; at += kLanes) {
    const std::size_t some = std::min(kLanes, count - at);
    std::array<T, kLanes> last{};
    if (some < kLanes) std::copy_n(x + at, some, last.data());
    const auto given = hn::LoadU(tag, some < kLanes ? last.data() : x + at);
    const auto is_inside = hn::And(hn::Gt(given, hn::Set(tag, T(Curve::kLeast))),
                                   hn::Lt(given, hn::Set(tag, T(Curve::kMost))));
    hn::StoreU(Curve::of_vector(tag, hn::IfThenElse(is_inside, given, hn::Set(tag, T(1)))), tag,
               some < kLanes ? last.data() : out + at);
    if (some < kLanes) std::copy_n(last.data(), some, out + at);
    for (std::size_t i = at; !hn::AllTrue(tag, is_inside) && i < at + some; ++i) {
      if (!(x[i] > T(Curve::kLeast) && x[i] < T(Curve::kMost))) out[i] = Curve::of_number(x[i]);
    }
  }
}

#define MVD_CURVE(Name, name, least, most)                                          \
  struct Name##Curve {                                                              \
    static constexpr std::string_view kName = #name;                                \
    static constexpr double kLeast = (least);                                       \
    static constexpr double kMost = (most);                                         \
    HWY_INLINE static auto of_vector(auto tag, auto x) { return hn::Name(tag, x); } \
    static auto of_number(auto x) { return std::name(x); }                          \
  }
MVD_CURVE(Exp, exp, -80, 80);
MVD_CURVE(Expm1, expm1, -80, 80);
MVD_CURVE(Log, log, 1e-37, 1e37);
MVD_CURVE(Log10, log10, 1e-37, 1e37);
MVD_CURVE(Log1p, log1p, -0.5, 1e37);
#undef MVD_CURVE

template <class Curve>
constexpr Mapper curve() {
  return {Curve::kName, 1, {map_curve<float, Curve>, map_curve<double, Curve>, nullptr, nullptr}};
}

template <class T>
HWY_INLINE T magnitude(T x) {
  if constexpr (std::is_integral_v<T>)
    return x < 0 ? T(0 - std::make_unsigned_t<T>(x)) : x;
  else
    return std::abs(x);
}

constexpr std::array kMappers = {
    wrapping("copy", [](auto x) { return x; }),
    wrapping("add", [](auto x, auto y) { return x + y; }),
    wrapping("sub", [](auto x, auto y) { return x - y; }),
    wrapping("mul", [](auto x, auto y) { return x * y; }),
    wrapping("axpy", [](auto y, auto a, auto x) { return y + a * x; }),
    on_numbers("max", [](auto x, auto y) { return merged<Merge::kMax>(x, y); }),
    on_numbers("min", [](auto x, auto y) { return merged<Merge::kMin>(x, y); }),
    on_numbers("abs", [](auto x) { return magnitude(x); }),
    on_numbers("signum", []<class T>(T x) { return x > 0   ? T(1)
                                                   : x < 0 ? T(-1)
                                                           : x; }),
    on_floats("div", [](auto x, auto y) { return x / y; }),
    on_floats("pow", [](auto x, auto y) { return std::pow(x, y); }),
    on_floats("soft_threshold",
              []<class T>(T x, T t) { return std::abs(x) <= t ? T(0)
                                             : x > 0          ? x - t
                                                              : x + t; }),
    on_floats("ceil", [](auto x) { return std::ceil(x); }),
    on_floats("floor", [](auto x) { return std::floor(x); }),
    // Not floor(x + 0.5), whose sum may round up.
    on_floats("round",
              []<class T>(T x) { return std::floor(x) + T(x - std::floor(x) >= T(0.5) ? 1 : 0); }),
    on_floats("sqrt", [](auto x) { return std::sqrt(x); }), curve<ExpCurve>(), curve<Expm1Curve>(),
    curve<LogCurve>(), curve<Log10Curve>(), curve<Log1pCurve>()};

}  // namespace

std::span<const Reducer> reducers_on_target() { return kReducers; }
std::span<const Mapper> mappers_on_target() { return kMappers; }

}  // namespace mvd::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mvd::core {

HWY_EXPORT(reducers_on_target);
HWY_EXPORT(mappers_on_target);

std::span<const Reducer> reducers() { return HWY_DYNAMIC_DISPATCH(reducers_on_target)(); }
std::span<const Mapper> mappers() { return HWY_DYNAMIC_DISPATCH(mappers_on_target)(); }

}  // namespace mvd::core
#endif
