#include "matrix/peers.h"

#include <dlfcn.h>
#include <omp.h>

#include <Eigen/Dense>
#include <Eigen/Sparse>
extern "C" {
#include <GraphBLAS.h>
}

#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>

// MKL asks this before it uses its AVX-512 kernels, and would otherwise hold them back on AMD.
extern "C" [[gnu::visibility("default")]] int mkl_serv_intel_cpu_true() { return 1; }

namespace bench {
namespace {

void succeed(int status, const char* call) {
  if (status != 0)
    throw std::runtime_error(std::string(call) + " failed with " + std::to_string(status));
}

// Loaded by name, so that building needs none of its headers. The numbers are those of
// mkl_spblas.h.
class Mkl {
 public:
  static constexpr int kPlain = 10;
  static constexpr int kTransposed = 11;
  static constexpr int kRowMajor = 101;
  struct General {
    int type = 20;
    int mode = 42;
    int diagonal = 50;
  };

  explicit Mkl(const std::string& path) {
    setenv("MKL_THREADING_LAYER", "GNU", 0);
    library_ = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <class... Arguments>
  auto bound(const char* name, Arguments... arguments) const {
    auto* const function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    if (function == nullptr) throw std::runtime_error(dlerror());
    return [=] { return function(arguments...); };
  }

 private:
  void* library_;
};

// GraphBLAS takes over the memory.
template <class To, class From>
To* allocated_copy(const From* from, std::size_t count) {
  auto* const to = static_cast<To*>(std::malloc((count + 1) * sizeof(To)));
  std::copy_n(from, count, to);
  return to;
}

std::shared_ptr<GB_Matrix_opaque> new_matrix(int rows, int cols) {
  GrB_Matrix matrix = nullptr;
  succeed(GrB_Matrix_new(&matrix, GrB_FP32, rows, cols), "GrB_Matrix_new");
  succeed(GxB_Matrix_Option_set(matrix, GxB_FORMAT, GxB_BY_ROW), "GxB_Matrix_Option_set");
  return {matrix, [](GrB_Matrix done) { GrB_Matrix_free(&done); }};
}

}  // namespace

Job with_eigen(const Product& product) {
  using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Eigen::setNbThreads(product.threads);
  const Csr& csr = product.a;
  const Eigen::Map<const Eigen::SparseMatrix<float, Eigen::RowMajor>> a(
      csr.rows, csr.cols, csr.offsets.back(), csr.offsets.data(), csr.indices.data(),
      csr.values.data());
  const auto job_for = [&]<class Shape>(std::type_identity<Shape>) -> Job {
    const Eigen::Map<const Shape> b(product.b, product.inner(), product.width);
    Eigen::Map<Shape> c(product.c, product.outer(), product.width);
    if (product.transposed) return [=]() mutable { c.noalias() = a.transpose() * b; };
    return [=]() mutable { c.noalias() = a * b; };
  };
  return product.width == 1 ? job_for(std::type_identity<Eigen::VectorXf>())
                            : job_for(std::type_identity<Dense>());
}

Job with_mkl(const Product& product, const std::string& library, bool inspect) {
  static const Mkl mkl(library);
  mkl.bound("MKL_Set_Num_Threads", product.threads)();
  const Csr& a = product.a;
  void* handle = nullptr;
  succeed(mkl.bound("mkl_sparse_s_create_csr", &handle, 0, a.rows, a.cols, a.offsets.data(),
                    a.offsets.data() + 1, a.indices.data(), a.values.data())(),
          "mkl_sparse_s_create_csr");
  const std::shared_ptr<void> owner(handle,
                                    [](void* done) { mkl.bound("mkl_sparse_destroy", done)(); });
  const int operation = product.transposed ? Mkl::kTransposed : Mkl::kPlain;
  const int width = product.width;
  if (inspect) {
    constexpr int kCalls = 1'000'000;
    width == 1 ? mkl.bound("mkl_sparse_set_mv_hint", handle, operation, Mkl::General(), kCalls)()
               : mkl.bound("mkl_sparse_set_mm_hint", handle, operation, Mkl::General(),
                           Mkl::kRowMajor, width, kCalls)();
    succeed(mkl.bound("mkl_sparse_optimize", handle)(), "mkl_sparse_optimize");
  }
  const auto job_of = [&](auto call) -> Job {
    return [owner, call] { succeed(call(), "MKL's product"); };
  };
  if (width == 1)
    return job_of(mkl.bound("mkl_sparse_s_mv", operation, 1.0F, handle, Mkl::General(), product.b,
                            0.0F, product.c));
  return job_of(mkl.bound("mkl_sparse_s_mm", operation, 1.0F, handle, Mkl::General(),
                          Mkl::kRowMajor, product.b, width, width, 0.0F, product.c, width));
}

Job with_graphblas(const Product& product) {
  static const GrB_Info started = GrB_init(GrB_BLOCKING);
  succeed(started, "GrB_init");
  succeed(GxB_Global_Option_set(GxB_GLOBAL_NTHREADS, product.threads), "GxB_Global_Option_set");
  const Csr& csr = product.a;
  const std::size_t entries = csr.values.size();
  const auto a = new_matrix(csr.rows, csr.cols);
  auto* offsets = allocated_copy<GrB_Index>(csr.offsets.data(), csr.offsets.size());
  auto* indices = allocated_copy<GrB_Index>(csr.indices.data(), entries);
  void* values = allocated_copy<float>(csr.values.data(), entries);
  succeed(GxB_Matrix_pack_CSR(a.get(), &offsets, &indices, &values, csr.offsets.size() * 8,
                              entries * 8, entries * 4, false, false, nullptr),
          "GxB_Matrix_pack_CSR");
  const auto full = [&](int rows, const float* from) {
    const std::size_t count = std::size_t{1} * rows * product.width;
    auto matrix = new_matrix(rows, product.width);
    void* copy = allocated_copy<float>(from, count);
    succeed(GxB_Matrix_pack_FullR(matrix.get(), &copy, count * 4, false, nullptr),
            "GxB_Matrix_pack_FullR");
    return matrix;
  };
  // Adding to a full matrix is its fast way, since it need not find the result's pattern.
  return [a, b = full(product.inner(), product.b), c = full(product.outer(), product.c),
          how = product.transposed ? GrB_DESC_T0 : nullptr] {
    succeed(GrB_mxm(c.get(), nullptr, GrB_PLUS_FP32, GrB_PLUS_TIMES_SEMIRING_FP32, a.get(), b.get(),
                    how),
            "GrB_mxm");
  };
}

}  // namespace bench
