#include "store/key_text.h"

#include <algorithm>

namespace mvd::core {

// Only addresses are set aside: for 470 bytes a key, or 3.5 GiB in all if that is more.
std::uint64_t KeyText::most_cells(std::uint64_t rows) {
  return std::min(rows * cells_for(kMaxKeyBytes),
                  std::clamp<std::uint64_t>(16 * rows, 1 << 27, UINT32_MAX));
}

std::uint64_t KeyText::cells_for(std::size_t bytes) {
  static_assert(sizeof(Head) == kCellBytes && sizeof(Cell) == kCellBytes);
  return (bytes + sizeof(Cell::text) - 1 - sizeof(Head::text)) / sizeof(Cell::text);
}

KeyText::KeyText(const Stripes& stripes, std::byte* heads, std::byte* cells, std::uint64_t most)
    : stripes_(&stripes),
      shared_(beside_lock<Shared>(stripes, kLock)),
      heads_(reinterpret_cast<Head*>(heads)),
      cells_(reinterpret_cast<Cell*>(cells)),
      most_(most) {}

template <class Visit>
bool KeyText::for_each_piece(const Head& head, std::size_t bytes, const Visit& visit) const {
  std::size_t done = std::min(bytes, head.text.size());
  if (!visit(0, std::string_view(head.text.data(), done))) return false;
  for (std::uint32_t next = head.chain.first; done < bytes; done += sizeof(Cell::text)) {
    const Cell& each = cell(next);
    if (!visit(done, std::string_view(each.text.data(), std::min(bytes - done, each.text.size()))))
      return false;
    next = each.next;
  }
  return true;
}

bool KeyText::is(std::uint64_t row, std::string_view text) const {
  const auto is_there = [&](std::size_t at, std::string_view piece) {
    return piece == text.substr(at, piece.size());
  };
  return heads_[row].chain.bytes == text.size() &&
         for_each_piece(heads_[row], text.size(), is_there);
}

void KeyText::read(std::uint64_t row, std::string& text) const {
  text.clear();
  for_each_piece(heads_[row], heads_[row].chain.bytes,
                 [&](std::size_t /*at*/, std::string_view piece) {
                   text += piece;
                   return true;
                 });
}

// What it writes before its commit means nothing yet: text, and links that end a chain.
bool KeyText::assign(Writer& writer, std::uint64_t row, std::string_view text) const {
  clear(writer, row);
  Head& head = heads_[row];
  Chain chain = {0, static_cast<std::uint16_t>(text.size())};
  std::uint64_t wanted = cells_for(text.size());
  text.remove_prefix(text.copy(head.text.data(), head.text.size()));
  if (wanted == 0) {
    head.chain = chain;  // however much of it is stored, it has no cell
    return true;
  }
  const InnerLock lock(writer, kLock);
  if (taken() + wanted > ready()) return false;
  Supply supply = shared_->supply;
  for (Cell* last = nullptr; wanted > 0; --wanted) {
    const std::uint32_t number = supply.free_count > 0 ? supply.free : ++supply.used;
    if (supply.free_count > 0) supply = {cell(number).next, supply.free_count - 1, supply.used};
    if (last == nullptr) chain.first = number;
    if (last != nullptr) last->next = number;
    last = &cell(number);
    text.remove_prefix(text.copy(last->text.data(), last->text.size()));
  }
  Edit edit(writer, *stripes_);
  edit.store(&shared_->supply, supply);
  edit.store(&head.chain, chain);
  edit.apply();
  return true;
}

void KeyText::clear(Writer& writer, std::uint64_t row) const {
  Chain& chain = heads_[row].chain;
  const auto count = static_cast<std::uint32_t>(cells_for(chain.bytes));
  if (count == 0) return;
  Cell* last = &cell(chain.first);
  for (std::uint32_t passed = 1; passed < count; ++passed) last = &cell(last->next);
  const InnerLock lock(writer, kLock);
  const Supply before = shared_->supply;
  last->next = before.free;
  Edit edit(writer, *stripes_);
  edit.store(&shared_->supply, {chain.first, before.free_count + count, before.used});
  edit.store(&chain, {});
  edit.apply();
}

std::uint64_t KeyText::ready() const {
  return std::min<std::uint64_t>(peek(shared_->ready), most_);
}

void KeyText::set_ready(std::uint64_t cells) const {
  std::atomic_ref(shared_->ready)
      .store(static_cast<std::uint32_t>(cells), std::memory_order_release);
}

std::uint64_t KeyText::taken() const {
  const std::uint32_t free = peek(shared_->supply.free_count);
  return std::max(peek(shared_->supply.used), free) - free;
}

}  // namespace mvd::core
