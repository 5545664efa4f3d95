#include "io/package.h"

#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "io/unpacker.h"

namespace mvd::core {
namespace {

// Not a read-me, nor what macOS adds.
bool may_hold_data(const std::string& member) {
  const std::string name = boost::to_lower_copy(std::filesystem::path(member).filename().string(),
                                                std::locale::classic());
  const bool is_prose =
      name.starts_with("readme") || name.starts_with("licen") || name.ends_with(".md");
  return !name.starts_with('.') && (!is_prose || name.ends_with(".npy"));
}

// SuiteSparse ships NAME/NAME.mtx, beside others such as NAME/NAME_b.mtx.
bool is_main_matrix(const std::filesystem::path& member) {
  return member.extension() == ".mtx" && member.stem() == member.parent_path().filename();
}

// With any folder or none. Every member is called "".
bool is_called(const std::string& member, const std::string& name) {
  return name.empty() || member == name || member.ends_with("/" + name);
}

}  // namespace

// Each reads from the one before, if that is there.
struct Package::Layers {
  [[nodiscard]] Input& stream() { return unpacked ? *unpacked : file; }

  Input file;
  std::optional<Unpacker> compression = {};
  std::optional<Input> unpacked = {};
  std::optional<Unpacker> archive = {};
  std::optional<Input> member = {};
};

Package::Package(std::string path, const std::string& member, Progress progress, Budget budget)
    : path_(std::move(path)), progress_(std::move(progress)), budget_(std::move(budget)) {
  start();
  if (layers_->archive) {
    choose(member);
  } else if (!member.empty()) {
    fail(MVD_INVALID, "{} is no archive, so --member does not apply to it", path_);
  }
  is_searching_ = false;
  if (input().preview(32).starts_with("version https://git-lfs"))
    input().reject("it is a Git LFS pointer; fetch the file with git lfs pull");
}

Package::~Package() = default;

Input& Package::input() const { return layers_->member ? *layers_->member : layers_->stream(); }

void Package::start() {
  const auto report = [this](double done) {
    if (!is_searching_) done_ = std::max(done_, done);
    if (progress_) progress_(done_);
  };
  layers_.reset(new Layers{Input(path_, report)});  // NOLINT(modernize-make-unique): an aggregate
  passed_.clear();
  Layers& layers = *layers_;
  // libarchive knows gzip too, but does not check its checksum.
  if (is_gzipped(layers.file)) {
    layers.unpacked.emplace(path_, limited(inflated(layers.file)));
  } else if (Unpacker::finds(Unpacker::kCompression, layers.file)) {
    if (layers.compression.emplace(Unpacker::kCompression, layers.file).next() == nullptr)
      layers.file.reject("it unpacks to nothing");
    layers.unpacked.emplace(path_, limited(layers.compression->data()));
  }
  if (Unpacker::finds(Unpacker::kFiles, layers.stream()))
    layers.archive.emplace(Unpacker::kFiles, layers.stream());
}

// What is kept is counted as it grows. This ends a stream that yields next to nothing.
ByteSource Package::limited(ByteSource source) {
  constexpr std::uint64_t kUnasked = 16 << 20;
  constexpr std::uint64_t kMostForEachByte = 32;  // an i8 may be written with 25 characters
  source.read = [this, read = std::move(source.read), done = std::uint64_t{0},
                 budget = std::optional<std::uint64_t>()](char* to, std::size_t most) mutable {
    const std::size_t got = read(to, most);
    if ((done += got) <= kUnasked) return got;
    if (!budget) budget = budget_();
    if (done / kMostForEachByte <= *budget) return got;
    fail(MVD_NO_MEMORY, "{}: it unpacks to over {}, far past the memory budget of {}", path_,
         rounded_size(done), rounded_size(*budget));
  };
  return source;
}

bool Package::advance() {
  constexpr std::size_t kMostMembers = 1 << 16;
  archive_entry* const entry = layers_->archive->next();
  if (entry == nullptr) return false;
  const char* const name = archive_entry_pathname(entry);
  member_ = name != nullptr ? name : "";
  if (may_hold_data(member_)) passed_.push_back(member_);
  if (passed_.size() > kMostMembers)
    layers_->file.reject("it is past the limit of {} members", kMostMembers);
  ByteSource source = limited(layers_->archive->data());
  if (archive_entry_size_is_set(entry) != 0) source.most_bytes = archive_entry_size(entry);
  layers_->member.emplace(fmt::format("{}, member {}", path_, shown_text(member_, 200)),
                          std::move(source));
  return true;
}

void Package::choose(const std::string& wanted) {
  while (advance()) {
    const std::filesystem::path path = member_;
    if (wanted.empty() ? is_main_matrix(path) : member_ == wanted) return;
    if (!wanted.empty() && is_called(member_, wanted) && !layers_->file.can_seek()) {
      must_be_alone_ = wanted;
      return;
    }
    if (wanted.empty() && path.filename() == "data.pkl") {
      fail(MVD_BAD_FILE,
           "{}: it is a pickle of PyTorch's; load it in Python, and pass a tensor to "
           "Session.publish",
           path_);
    }
    if (wanted.empty() && !passed_.empty() && !layers_->file.can_seek()) {
      must_be_alone_ = wanted;
      return;
    }
  }
  if (!wanted.empty()) return open(only_member(wanted));
  if (passed_.empty()) layers_->file.reject("the archive has no file of data");
  if (std::ranges::all_of(passed_,
                          [](const std::string& name) { return name.ends_with(".npy"); })) {
    arrays_ = passed_;
  } else if (passed_.size() > 1) {
    ask_for_member("several files");
  }
  open(std::string(passed_.front()));
}

std::string Package::only_member(const std::string& name) const {
  const auto is_meant = [&](const std::string& member) { return is_called(member, name); };
  const auto count = std::ranges::count_if(passed_, is_meant);
  if (count == 0) ask_for_member("no member " + shown_text(name, 200));
  if (count > 1)
    ask_for_member("several files" + (name.empty() ? "" : " called " + shown_text(name, 200)));
  return *std::ranges::find_if(passed_, is_meant);
}

void Package::ask_for_member(const std::string& problem) const {
  fail(MVD_INVALID, "{} has {}; choose one with --member: {}", path_, problem,
       shown_names(passed_));
}

void Package::open(const std::string& member) {
  const bool was_searching = std::exchange(is_searching_, true);
  if (std::ranges::count(passed_, member) > 0) start();
  do {
    if (!layers_->archive || !advance()) layers_->file.reject("it has changed while it was read");
  } while (member_ != member);
  is_searching_ = was_searching;
}

void Package::finish() {
  while (must_be_alone_ && advance()) {
  }
  if (must_be_alone_) std::ignore = only_member(*must_be_alone_);
  while (layers_->unpacked && !layers_->unpacked->preview(1).empty())
    layers_->unpacked->skip(layers_->unpacked->preview(1).size(), "the archive");
}

}  // namespace mvd::core
