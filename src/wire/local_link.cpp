#include "wire/local_link.h"

#include "base/error.h"
#include "wire/autostart.h"

namespace mvd::core {

LocalLink::LocalLink(const Address& address, Json hello, const WaitLimit& limit,
                     const std::string& program)
    : path_(address.path), limit_(limit), hello_(std::move(hello)) {
  Enrolment& enrolment = enrolment_.get(
      [&] { return std::make_unique<Enrolment>(enrol_or_start(address, hello_, limit, program)); });
  hello_["instance"] = enrolment.instance;
  control_ = std::make_shared<Control>(std::move(enrolment.control));
}

std::unique_ptr<Enrolment> LocalLink::enrol_child() const {
  check_daemon();
  return std::make_unique<Enrolment>(enrol(path_, hello_, limit_));
}

void LocalLink::check_daemon() const {
  if (!control_->daemon_lives())
    fail(MVD_STALE, "the session is stale: the daemon at {} is gone", path_);
}

Message LocalLink::ask(Json request, const WaitLimit& limit) const {
  check_daemon();
  request["instance"] = hello_.at("instance");
  request.emplace("job", hello_.at("job"));
  return core::ask(path_, std::move(request), limit);
}

}  // namespace mvd::core
