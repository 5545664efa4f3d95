#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/descriptor.h"
#include "base/wait.h"
#include "transport/host_port.h"
#include "transport/tls.h"

namespace mvd::core {

// Throws MVD_UNAVAILABLE if nothing listens there, and MVD_TIMEOUT at the deadline.
Descriptor connect_to_host(const HostPort& where, const WaitLimit& limit);

// Bytes on a TCP connection, for one thread at a time. A call throws MVD_UNAVAILABLE if the
// connection has ended, and MVD_TIMEOUT if no byte has moved for as long as its limit.
class Stream {
 public:
  // `peer` names the other end in errors. A reader looks at its limit every `slice_seconds`.
  Stream(Descriptor socket, std::string peer, double slice_seconds);

  // Before anything else: the client's handshake, or one that the daemon has been through.
  void shake_hands(const Token& token, const WaitLimit& limit);
  void secure(std::unique_ptr<Tls> tls);
  // After everything else.
  void drop_tls() { tls_.reset(); }

  // While the other end takes nothing but has sent something, `take_input` is called, if given.
  void write(std::span<iovec> parts, const WaitLimit& limit,
             const std::function<void()>& take_input = nullptr);
  void read(std::span<std::byte> bytes, const WaitLimit& limit);

  template <class T>
  void write_value(T value, const WaitLimit& limit) {
    iovec part{&value, sizeof value};
    write({&part, 1}, limit);
  }
  template <class T>
  T read_value(const WaitLimit& limit) {
    T value;
    read(std::as_writable_bytes(std::span(&value, 1)), limit);
    return value;
  }

  [[nodiscard]] bool has_read_ahead() const {
    return ahead_begin_ < ahead_end_ || (tls_ && tls_->has_input());
  }
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] const std::string& peer() const { return peer_; }

 private:
  void send(std::span<iovec> parts, const WaitLimit& limit,
            const std::function<void()>& take_input);
  void send_output(const WaitLimit& limit, const std::function<void()>& take_input);
  ssize_t try_receive(msghdr& message);
  // Returns how many bytes have come, which is at least one.
  std::size_t receive(std::span<iovec> parts, const WaitLimit& limit);
  std::size_t receive_decrypted(std::span<std::byte> bytes, const WaitLimit& limit);
  [[noreturn]] void report_end(int error_number) const;
  [[noreturn]] void report_silence(const WaitLimit& limit) const;

  Descriptor socket_;
  std::string peer_;
  std::unique_ptr<Tls> tls_;  // null if it is plain
  bool is_peer_quick_ = false;
  // What came beyond the bytes that were asked for, so that a small frame takes one system call.
  std::array<std::byte, 4096> ahead_;
  std::size_t ahead_begin_ = 0;
  std::size_t ahead_end_ = 0;
};

}  // namespace mvd::core
