// The secret that a daemon and its remote clients share, and how each proves that it has it.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace mvd::core {

inline constexpr std::uint32_t kRemoteMagic = 0x7464766d;  // "mvdt"
inline constexpr std::uint32_t kRemoteVersion = 2;

using Digest = std::array<std::uint8_t, 32>;

// What each side sends first.
struct Challenge {
  static Challenge fresh();
  [[nodiscard]] bool is_of_our_protocol() const {
    return magic == kRemoteMagic && version == kRemoteVersion;
  }

  std::uint32_t magic;
  std::uint32_t version;
  Digest nonce;
};

class Token {
 public:
  // From MVD_TOKEN_FILE, else from the user's private folder, where a daemon creates one.
  static Token for_client();
  static Token for_daemon();
  static Token fresh();

  explicit Token(std::string secret, std::string source = "the job's token")
      : secret_(std::move(secret)), source_(std::move(source)) {}

  enum class Side : bool { kClient, kDaemon };
  [[nodiscard]] Digest proof(Side by, const Challenge& daemons, const Challenge& clients) const;
  [[nodiscard]] bool is_proof(const Digest& given, Side by, const Challenge& daemons,
                              const Challenge& clients) const;

  [[nodiscard]] const std::string& secret() const { return secret_; }
  [[nodiscard]] const std::string& source() const { return source_; }

  // Empty unless it is the daemon's and in the private folder. Writing leaves one that is there.
  [[nodiscard]] const std::string& own_file() const { return own_file_; }
  void write_own_file() const;

 private:
  std::string secret_;
  std::string source_;
  std::string own_file_;
};

}  // namespace mvd::core
