#pragma once

#include <memory>

#include "service/service.h"
#include "transport/host_port.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace mvd::daemon {

// Serves the daemon's figures to Prometheus for as long as it lives.
class Metrics {
 public:
  Metrics(Service& service, const core::HostPort& where);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

 private:
  std::shared_ptr<prometheus::Collectable> figures_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace mvd::daemon
