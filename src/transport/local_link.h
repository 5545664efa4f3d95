#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/per_process.h"
#include "transport/ask.h"

namespace mvd::core {

// A daemon on this machine, whose client this process is, and those that adopt its memory after it.
// Any thread may call it.
class LocalLink {
 public:
  // `hello` and `program` are as for enrol_or_start.
  LocalLink(const Address& address, control::Hello hello, const WaitLimit& limit,
            std::string program = "");

  // For the job of the hello, unless the request names another. If the daemon dies, this waits for
  // the next one and asks that; it takes effect once.
  Message ask(control::Request request, const WaitLimit& limit) const;

  // This process's identity. A forked child gets its own the first time that it needs one.
  ClientId client() {
    return enrolment_.get([this] { return enrol_child(); }).id;
  }
  [[nodiscard]] ClientId client_if_enrolled() const {
    const Enrolment* enrolment = enrolment_.find();
    return enrolment != nullptr ? enrolment->id : kNobody;
  }

  [[nodiscard]] const Control& control() const { return *control_; }
  // For watching the daemon after this is gone.
  [[nodiscard]] std::shared_ptr<const Control> share_control() const { return control_; }
  [[nodiscard]] std::string instance() const { return hello_.instance; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  [[nodiscard]] std::unique_ptr<Enrolment> enrol_child() const;
  void until_answered(const WaitLimit& limit, const std::function<void()>& attempt) const;

  const std::string path_;
  const WaitLimit limit_;
  const std::string program_;
  control::Hello hello_;
  PerProcess<Enrolment> enrolment_;
  std::shared_ptr<const Control> control_;
  Descriptor trace_;  // by which a child finds a job's daemon though its parent has ended
};

}  // namespace mvd::core
