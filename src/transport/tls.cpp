#include "transport/tls.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>

#include "base/fork_mutex.h"
#include "base/scope_exit.h"

namespace mvd::core {
namespace {

constexpr std::string_view kIdentity = "mvd";
constexpr std::size_t kWireBytes = 64 << 10;  // in each direction
// A record is checked once it is whole, so one whose length has grown on the way would be waited
// for. Lengths are padded to a multiple of this, which no flipped bit keeps.
constexpr std::size_t kRecordUnit = 7;
constexpr std::size_t kTagBytes = 16;
static_assert((Tls::kRecordBytes + 1) % kRecordUnit == 0);
// Far within what AES-GCM allows under one key.
constexpr std::uint32_t kRecordsUnderAKey = 1 << 16;

// Held where OpenSSL takes locks of its own, which a forked child must not find taken.
ForkMutex<Tls> openssl_mutex;
// A program may close its sessions after OpenSSL has cleaned up at its exit.
std::atomic<bool> has_openssl_ended = false;

// Leaves no error behind, for others who use OpenSSL on this thread.
std::string take_reason() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason is given";
}

// SSL_get_error() would take them for ours.
void forget_others_errors() {
  if (ERR_peek_error() != 0) ERR_clear_error();
}

void require_of_openssl(bool holds) {
  if (!holds) fail(MVD_SYSTEM, "OpenSSL cannot set up TLS 1.3: {}", take_reason());
}

void check_openssl_runs() {
  if (has_openssl_ended) fail(MVD_SYSTEM, "the program is ending, and OpenSSL has ended");
}

}  // namespace

struct Tls::Callbacks {
  static Tls& of(const SSL* ssl) { return *static_cast<Tls*>(SSL_get_app_data(ssl)); }

  static unsigned give_key(SSL* ssl, const char* /*identity*/, unsigned char* key,
                           unsigned /*room*/) {
    const std::string text = "mvd token " + of(ssl).token_->secret();
    return SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), key) != nullptr
               ? SHA256_DIGEST_LENGTH
               : 0;
  }

  static unsigned offer_key(SSL* ssl, const char* /*hint*/, char* identity, unsigned /*room*/,
                            unsigned char* key, unsigned room_for_key) {
    identity[kIdentity.copy(identity, kIdentity.size())] = '\0';
    return give_key(ssl, identity, key, room_for_key);
  }

  static void check_header(int is_sent, int /*version*/, int type, const void* bytes,
                           std::size_t /*count*/, SSL* ssl, void* /*none*/) {
    if (is_sent != 0 || type != SSL3_RT_HEADER) return;
    const auto* const header = static_cast<const unsigned char*>(bytes);
    const std::size_t length = header[3] * std::size_t{256} + header[4];
    if (header[0] == SSL3_RT_APPLICATION_DATA && length % kRecordUnit != kTagBytes % kRecordUnit)
      of(ssl).is_damaged_ = true;
  }

  static SSL_CTX* make_context() {
    require_of_openssl(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1);
    OPENSSL_atexit([] { has_openssl_ended = true; });
    SSL_CTX* const made = SSL_CTX_new(TLS_method());
    require_of_openssl(
        made != nullptr && SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) == 1 &&
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") == 1 &&
        SSL_CTX_set1_groups_list(made, "P-256") == 1 &&
        SSL_CTX_set_block_padding(made, kRecordUnit) == 1 && SSL_CTX_set_num_tickets(made, 0) == 1);
    SSL_CTX_clear_options(made, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_client_callback(made, offer_key);
    SSL_CTX_set_psk_server_callback(made, give_key);
    SSL_CTX_set_msg_callback(made, check_header);
    return made;
  }
};

Tls::Tls(const Token& token, Side side, std::string peer)
    : token_(&token), side_(side), peer_(std::move(peer)), is_plain_(token.is_plain()) {
  openssl_mutex.check();
  check_openssl_runs();
  const std::lock_guard lock(openssl_mutex);
  static SSL_CTX* const context = Callbacks::make_context();
  BIO* inner = nullptr;
  ssl_ = SSL_new(context);
  if (ssl_ == nullptr || BIO_new_bio_pair(&inner, kWireBytes, &wire_, kWireBytes) != 1) {
    SSL_free(ssl_);
    require_of_openssl(false);
  }
  SSL_set_bio(ssl_, inner, inner);
  SSL_set_app_data(ssl_, this);
  // It trusts no certificate, so only the token can prove a daemon.
  if (side == Side::kClient) SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
  side == Side::kClient ? SSL_set_connect_state(ssl_) : SSL_set_accept_state(ssl_);
}

Tls::~Tls() {
  if (has_openssl_ended) return;
  const std::lock_guard lock(openssl_mutex);
  SSL_free(ssl_);
  BIO_free(wire_);
}

std::span<std::byte> Tls::output() const {
  char* start = nullptr;
  const int bytes = BIO_nread0(wire_, &start);
  return {reinterpret_cast<std::byte*>(start), static_cast<std::size_t>(std::max(bytes, 0))};
}

std::size_t Tls::output_bytes() const { return BIO_ctrl_pending(wire_); }

void Tls::note_sent(std::size_t bytes) {
  char* start = nullptr;
  BIO_nread(wire_, &start, static_cast<int>(bytes));
}

std::span<std::byte> Tls::room_for_input() const {
  char* start = nullptr;
  const int bytes = BIO_nwrite0(wire_, &start);
  return {reinterpret_cast<std::byte*>(start), static_cast<std::size_t>(std::max(bytes, 0))};
}

void Tls::note_received(std::size_t bytes) {
  char* start = nullptr;
  BIO_nwrite(wire_, &start, static_cast<int>(bytes));
}

bool Tls::has_input() const {
  return SSL_pending(ssl_) > 0 || BIO_ctrl_pending(SSL_get_rbio(ssl_)) > 0;
}

std::size_t Tls::take_input(std::span<std::byte> bytes) {
  return std::max(BIO_read(SSL_get_rbio(ssl_), bytes.data(), static_cast<int>(bytes.size())), 0);
}

void Tls::encrypt(std::span<const std::byte> bytes) {
  check_openssl_runs();
  std::size_t taken = 0;
  if (++records_ % kRecordsUnderAKey == 0) SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED);
  if (SSL_write_ex(ssl_, bytes.data(), bytes.size(), &taken) != 1)
    fail(MVD_UNAVAILABLE, "the connection to {} broke: {}", peer_, take_reason());
}

std::size_t Tls::decrypt(std::span<std::byte> bytes) {
  check_openssl_runs();
  std::size_t got = 0;
  if (!has_input()) return 0;
  forget_others_errors();
  if (SSL_read_ex(ssl_, bytes.data(), bytes.size(), &got) == 1) return got;
  if (SSL_get_error(ssl_, 0) == SSL_ERROR_WANT_READ && !is_damaged_) return 0;
  const std::string reason = take_reason();
  fail(MVD_UNAVAILABLE, "what came from {} was damaged on the way: {}", peer_,
       is_damaged_ ? "a record has a wrong length" : reason);
}

void Tls::greet() {
  const Greeting ours{kRemoteMagic, kRemoteVersion, is_plain_ ? 1U : 0U};
  encrypt(std::as_bytes(std::span(&ours, 1)));
}

void Tls::check_greeting() const {
  if (theirs_.magic != kRemoteMagic || theirs_.version != kRemoteVersion) {
    fail(MVD_MISMATCH,
         "{} speaks protocol version {}, not {}; use the same release of mvd for both", peer_,
         theirs_.version, kRemoteVersion);
  }
  if ((theirs_.is_plain != 0) != is_plain_) {
    fail(MVD_MISMATCH, "{} has MVD_TLS={}, and this process has it {}; give both the same", peer_,
         is_plain_ ? "on" : "off", is_plain_ ? "off" : "on");
  }
}

// The client greets first, so that nothing plain can come with a greeting that is still to be read.
bool Tls::advance() {
  if (!is_keyed_) {
    const std::lock_guard lock(openssl_mutex);
    forget_others_errors();
    const int outcome = SSL_do_handshake(ssl_);
    if (SSL_get_error(ssl_, outcome) == SSL_ERROR_WANT_READ && !is_damaged_) return false;
    is_keyed_ = outcome == 1 && SSL_session_reused(ssl_) == 1;
    if (!is_keyed_) {
      const bool is_tls = ERR_GET_REASON(ERR_peek_error()) != SSL_R_WRONG_VERSION_NUMBER;
      ERR_clear_error();
      throw Unproven(MVD_MISMATCH,
                     is_tls ? fmt::format("{} does not have {}; give both the same MVD_TOKEN_FILE",
                                          peer_, token_->source())
                            : peer_ + " does not speak the protocol of this release of mvd");
    }
    if (side_ == Side::kClient) greet();
  }
  if (decrypt(std::as_writable_bytes(std::span(&theirs_, 1))) == 0) return false;
  if (side_ == Side::kDaemon) greet();
  check_greeting();
  return true;
}

// A new socket has room for so little. If it has broken, the next read shows that.
void Tls::send_output(int socket) {
  for (std::span<std::byte> bytes; !(bytes = output()).empty(); note_sent(bytes.size()))
    send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool Tls::try_handshake(int socket) {
  for (;;) {
    const bool is_done = [&] {
      const ScopeExit flush([&] { send_output(socket); });  // a refusal too
      return advance();
    }();
    if (is_done) return true;
    const std::span room = room_for_input();
    const ssize_t got = recv(socket, room.data(), room.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (got <= 0) fail(MVD_UNAVAILABLE, "{} hung up", peer_);
    note_received(static_cast<std::size_t>(got));
  }
}

}  // namespace mvd::core
