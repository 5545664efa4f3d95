#include "transport/local_link.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/text.h"
#include "transport/autostart.h"
#include "transport/discovery.h"

namespace mvd::core {

LocalLink::LocalLink(const Address& address, control::Hello hello, const WaitLimit& limit,
                     std::string program)
    : path_(address.path), limit_(limit), program_(std::move(program)), hello_(std::move(hello)) {
  Enrolment& enrolment = enrolment_.get([&] {
    return std::make_unique<Enrolment>(enrol_or_start(address, hello_, limit, program_));
  });
  hello_.instance = std::to_string(enrolment.instance);
  // It passes through exec, and allows nothing but reading its name.
  if (is_job_socket(path_))
    trace_ =
        Descriptor(open(fmt::format("/proc/self/fd/{}", enrolment.control.get()).c_str(), O_PATH));
  control_ = std::make_shared<Control>(std::move(enrolment.control), enrolment.instance);
}

std::unique_ptr<Enrolment> LocalLink::enrol_child() const {
  std::unique_ptr<Enrolment> made;
  until_answered(limit_, [&] { made = std::make_unique<Enrolment>(enrol(path_, hello_, limit_)); });
  return made;
}

void LocalLink::until_answered(const WaitLimit& limit, const std::function<void()>& attempt) const {
  for (Wait wait(limit); control_->is_current(); wait.back_off()) {
    const bool was_dead = !control_->daemon_lives();
    try {
      return attempt();
    } catch (const Error& error) {
      // Then the one that answers could not reach our memory, nor tell us so.
      if (error.status() == MVD_STALE && was_dead && !control_->daemon_lives()) control_->disown();
      if (error.status() != MVD_UNAVAILABLE) throw;
      if (wait.expired()) report_absence(error, path_, &wait);
    }
    if (is_job_socket(path_) && control_->is_current() && !control_->daemon_lives())
      start_job_daemon(program_, path_, "", wait);
  }
  fail(MVD_STALE, "the session is stale: the daemon at {} has ended", path_);
}

Message LocalLink::ask(control::Request request, const WaitLimit& limit) const {
  request.instance = hello_.instance;
  request.id = random_token();
  if (!request.job) request.job = hello_.job;
  if (hello_.worker) request.user = hello_.job;
  Message reply;
  until_answered(limit, [&] { reply = core::ask(path_, request, limit); });
  return reply;
}

}  // namespace mvd::core
