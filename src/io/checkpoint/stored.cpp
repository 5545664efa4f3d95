#include "io/checkpoint/stored.h"

#include <algorithm>

namespace mvd::core {

StoredCheckpoint::StoredCheckpoint(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kCheckpointFile;
  if (std::error_code fault; !std::filesystem::exists(path, fault) && !fault) {
    check_not_state_folder(folder);
    fail(MVD_NOT_FOUND, "{} holds no checkpoint: there is no {} in it", folder.string(),
         kCheckpointFile);
  }
  // A save that ends just now removes the pieces of the checkpoint before.
  do {
    open(folder);
  } while (!faults_.empty() && Piece(path).id() != head_);
}

void StoredCheckpoint::open(const std::filesystem::path& folder) {
  const Piece head(folder / kCheckpointFile);
  manifest_ = read_manifest(head);
  pieces_ = {{head_ = head.id(), head}};
  faults_.clear();
  for (const ManifestEntry& entry : manifest_.entries) {
    for (const Layer& layer : entry.layers) {
      if (pieces_.contains(layer.piece) || faults_.contains(layer.piece)) continue;
      const std::filesystem::path path = folder / Piece::name_for(layer.piece);
      try {
        if (std::error_code fault; !std::filesystem::exists(path, fault) && !fault)
          fail(MVD_BAD_FILE, "{}: this piece of the checkpoint is missing", path.string());
        const Piece piece(path);
        if (piece.id() != layer.piece)
          fail(MVD_BAD_FILE, "{}: its header is damaged, or it is another piece", path.string());
        pieces_.emplace(layer.piece, piece);
      } catch (const Error& error) {
        // No piece is newer than what builds on it.
        const mvd_status status = error.status() == MVD_MISMATCH ? MVD_BAD_FILE : error.status();
        faults_[layer.piece] = std::make_exception_ptr(Error(status, error.what()));
      }
    }
  }
}

const Piece& StoredCheckpoint::piece_of(const Layer& layer) const {
  if (const auto fault = faults_.find(layer.piece); fault != faults_.end())
    std::rethrow_exception(fault->second);
  const Piece& piece = pieces_.at(layer.piece);
  if (layer.end > piece.bytes()) static_cast<void>(piece.read(layer.begin, layer.end));
  return piece;
}

bool StoredCheckpoint::is_sound(const Layer& layer) const {
  const auto found = pieces_.find(layer.piece);
  return found != pieces_.end() && found->second.is_sealed() && layer.end <= found->second.bytes();
}

std::uint64_t StoredCheckpoint::bytes() const {
  std::uint64_t all = 0;
  for (const auto& [id, piece] : pieces_) all += piece.bytes();
  return all;
}

std::function<void(std::uint64_t)> counting_towards(std::uint64_t bytes, Progress progress) {
  if (!progress) return {};
  return [all = static_cast<double>(bytes), progress = std::move(progress),
          done = std::make_shared<double>(0)](std::uint64_t more) {
    progress(std::min((*done += static_cast<double>(more)) / all, kMostDone));
  };
}

std::vector<std::filesystem::path> numbered_checkpoints(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> found;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (name.size() >= 6 && name.find_first_not_of("0123456789") == std::string::npos &&
        std::filesystem::exists(entry.path() / kCheckpointFile, absent))
      found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

void check_not_state_folder(const std::filesystem::path& folder) {
  if (const auto found = numbered_checkpoints(folder); !found.empty()) {
    fail(MVD_INVALID, "{} is a state folder, whose checkpoints are folders such as {}",
         folder.string(), found.back().string());
  }
}

void remove_pieces(const std::filesystem::path& folder, const std::set<std::uint64_t>& spared) {
  std::set<std::string> names;
  for (const std::uint64_t id : spared) names.insert(Piece::name_for(id));
  std::error_code stays;  // until the next save
  for (std::filesystem::directory_iterator entry(folder, stays), end; entry != end;
       entry.increment(stays)) {
    const std::string name = entry->path().filename();
    if (Piece::is_name(name) && !names.contains(name))
      std::filesystem::remove(entry->path(), stays);
  }
}

void remove_checkpoint(const std::filesystem::path& folder) {
  std::error_code stays;
  std::filesystem::remove(folder / kCheckpointFile, stays);
  if (!stays) remove_pieces(folder);
  std::filesystem::remove(folder, stays);
}

}  // namespace mvd::core
