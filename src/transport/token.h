// The secret that a daemon and its remote clients share.
#pragma once

#include <string>

namespace mvd::core {

// Whether MVD_TLS is off. Throws if it is neither that nor on.
bool is_tls_off();

class Token {
 public:
  // From MVD_TOKEN_FILE, else from the user's private folder, where a daemon creates one.
  static Token for_client();
  static Token for_daemon();
  static Token fresh();

  explicit Token(std::string secret, std::string source = "the job's token",
                 bool is_plain = is_tls_off())
      : secret_(std::move(secret)), source_(std::move(source)), is_plain_(is_plain) {}

  // Whether what follows the handshake goes unencrypted. Both ends must agree.
  [[nodiscard]] bool is_plain() const { return is_plain_; }
  [[nodiscard]] const std::string& secret() const { return secret_; }
  [[nodiscard]] const std::string& source() const { return source_; }

  // Empty unless it is the daemon's and in the private folder. Writing leaves one that is there.
  [[nodiscard]] const std::string& own_file() const { return own_file_; }
  void write_own_file() const;

 private:
  std::string secret_;
  std::string source_;
  bool is_plain_;
  std::string own_file_;
};

}  // namespace mvd::core
