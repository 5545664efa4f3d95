#pragma once

#include <multiverso/multiverso.h>

#pragma GCC visibility push(default)
namespace multiverso {

class GetOption {
 public:
  // The caller's, unless it was set. With -1, a sparse matrix writes every row.
  int worker_id() const { return is_set_ ? worker_id_ : MV_WorkerId(); }
  void set_worker_id(int worker_id) {
    worker_id_ = worker_id;
    is_set_ = true;
  }

 private:
  int worker_id_ = 0;
  bool is_set_ = false;
};

// What the updater named by -updater_type works with.
class AddOption {
 public:
  int worker_id() const { return worker_.worker_id(); }
  float momentum() const { return momentum_; }
  float learning_rate() const { return learning_rate_; }
  float rho() const { return rho_; }
  float lambda() const { return lambda_; }

  void set_worker_id(int worker_id) { worker_.set_worker_id(worker_id); }
  void set_momentum(float momentum) { momentum_ = momentum; }
  void set_learning_rate(float learning_rate) { learning_rate_ = learning_rate; }
  void set_rho(float rho) { rho_ = rho; }
  void set_lambda(float lambda) { lambda_ = lambda; }

 private:
  GetOption worker_;
  float momentum_ = 0;
  float learning_rate_ = 0.01F;
  float rho_ = 0.1F;
  float lambda_ = 0.1F;
};

}  // namespace multiverso
#pragma GCC visibility pop
