#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <exception>
#include <memory>

#include "base/scope_exit.h"
#include "base/text.h"
#include "io/input.h"

namespace mvd::core {

// One layer of libarchive: the compression of a stream, or the files in one.
class Unpacker {
 public:
  enum Layer : bool { kCompression, kFiles };

  // Judged by the first bytes, which stay unread.
  static bool finds(Layer layer, Input& input) {
    const std::string_view start = input.preview(4096);
    // libarchive takes PK00 for a zip that was split, but a key may begin so.
    if (start.starts_with("PK00")) return false;
    const Handle trial = make(layer);
    const bool opens =
        archive_read_open_memory(trial.get(), start.data(), start.size()) == ARCHIVE_OK;
    // So little of a compressed stream may be too little to open.
    return !start.empty() &&
           (layer == kFiles ? opens : !opens || archive_filter_count(trial.get()) > 1);
  }

  Unpacker(Layer layer, Input& input) : input_(input), handle_(make(layer)) {
    check(archive_read_open2(handle_.get(), this, nullptr, give, pass, nullptr));
  }

  // The next regular file; null at the end.
  archive_entry* next() {
    // Names are converted to the locale's encoding, and the default has none beyond ASCII.
    static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const ScopeExit restore([before = uselocale(kUtf8)] { uselocale(before); });
    archive_entry* entry = nullptr;
    while (check(archive_read_next_header(handle_.get(), &entry)) != ARCHIVE_EOF) {
      if (archive_entry_filetype(entry) == AE_IFREG) return entry;
    }
    return nullptr;
  }

  ByteSource data() {
    return {[this](char* to, std::size_t most) {
      const la_ssize_t got = archive_read_data(handle_.get(), to, most);
      if (got < 0) check(ARCHIVE_FATAL);  // a wrong checksum is only a warning
      return static_cast<std::size_t>(got);
    }};
  }

 private:
  using Handle = std::unique_ptr<archive, int (*)(archive*)>;

  static Handle make(Layer layer) {
    Handle handle(archive_read_new(), archive_read_free);
    if (!handle) throw std::bad_alloc();
    if (layer == kFiles) {
      archive_read_support_format_tar(handle.get());
      archive_read_support_format_zip_streamable(handle.get());
    } else {
      archive_read_support_filter_bzip2(handle.get());
      archive_read_support_filter_xz(handle.get());
      archive_read_support_filter_zstd(handle.get());
      archive_read_support_format_raw(handle.get());
      archive_read_support_format_empty(handle.get());
    }
    return handle;
  }

  // No exception may pass through libarchive.
  static la_int64_t guard(void* self, const auto& action) {
    Unpacker& own = *static_cast<Unpacker*>(self);
    try {
      if (own.fault_) return ARCHIVE_FATAL;
      return static_cast<la_int64_t>(action(own));
    } catch (const std::exception&) {
      own.fault_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }
  static la_ssize_t give(archive* /*handle*/, void* self, const void** block) {
    return guard(self, [&](Unpacker& own) {
      *block = own.block_.data();
      return own.input_.read_some(own.block_.data(), own.block_.size());
    });
  }
  static la_int64_t pass(archive* /*handle*/, void* self, la_int64_t bytes) {
    const la_int64_t passed = guard(self, [&](Unpacker& own) {
      own.input_.skip(static_cast<std::uint64_t>(bytes), "a member");
      return bytes;
    });
    return passed < 0 ? 0 : passed;  // it would try again without end; now it reads, and fails
  }

  int check(int code) {
    if (fault_) std::rethrow_exception(fault_);
    if (code >= ARCHIVE_WARN && code != ARCHIVE_RETRY) return code;
    const char* const cause = archive_error_string(handle_.get());
    input_.reject("it cannot be unpacked, and may be truncated or damaged: {}",
                  shown_text(cause != nullptr ? cause : "", 200));
  }

  Input& input_;
  const Buffer<char> block_{256 << 10};
  std::exception_ptr fault_;
  Handle handle_;
};

}  // namespace mvd::core
