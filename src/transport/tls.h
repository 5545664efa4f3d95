// TLS 1.3 with the token as a pre-shared key, between buffers. docs/protocol.md has the details.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"
#include "transport/token.h"

struct ssl_st;
struct bio_st;

namespace mvd::core {

inline constexpr std::uint32_t kRemoteMagic = 0x7464766d;  // "mvdt"
inline constexpr std::uint32_t kRemoteVersion = 2;

// One end of one connection, for one thread at a time. It never says that it is closing, since a
// forked child may hold a copy, and a frame that is cut short shows anyway.
class Tls {
 public:
  enum class Side : bool { kClient, kDaemon };
  // `peer` names the other end in errors. The token must last until the handshake has ended.
  Tls(const Token& token, Side side, std::string peer);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  // Goes as far as it can with no wait. False if it needs more from the socket. Throws MVD_MISMATCH
  // if the two ends do not go together, and Unproven if that may be for damage on the way.
  bool try_handshake(int socket);
  struct Unproven : Error {
    using Error::Error;
  };
  // Then what follows the handshake is not for this.
  [[nodiscard]] bool is_plain() const { return is_plain_; }

  // Takes at most kRecordBytes, and only while output() has less than kOutputBytes.
  static constexpr std::size_t kRecordBytes = 16379;
  static constexpr std::size_t kOutputBytes = 32 << 10;
  void encrypt(std::span<const std::byte> bytes);
  // What is to be sent next; there may be more after it.
  [[nodiscard]] std::span<std::byte> output() const;
  [[nodiscard]] std::size_t output_bytes() const;
  void note_sent(std::size_t bytes);

  // Where to receive into. It is not empty after decrypt() has returned 0.
  [[nodiscard]] std::span<std::byte> room_for_input() const;
  void note_received(std::size_t bytes);
  // Returns how many it has filled in; 0 if it needs more input. Throws MVD_UNAVAILABLE for damage.
  std::size_t decrypt(std::span<std::byte> bytes);
  [[nodiscard]] bool has_input() const;
  // For a plain connection: what has come after the handshake.
  std::size_t take_input(std::span<std::byte> bytes);

 private:
  // What each end says first, once it is encrypted.
  struct Greeting {
    std::uint32_t magic;
    std::uint32_t version;
    std::uint32_t is_plain;
  };
  struct Callbacks;

  [[nodiscard]] bool advance();
  void greet();
  void check_greeting() const;
  void send_output(int socket);

  const Token* token_;
  const Side side_;
  const std::string peer_;
  const bool is_plain_;
  ssl_st* ssl_ = nullptr;
  bio_st* wire_ = nullptr;
  bool is_keyed_ = false;
  bool is_damaged_ = false;
  Greeting theirs_{};
  std::uint32_t records_ = 0;
};

}  // namespace mvd::core
