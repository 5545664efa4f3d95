// The exported functions that only keyed tables have.
#include "c_api/boundary.h"

using namespace mvd::client;
namespace core = mvd::core;
namespace op = core::op;

mvd_string_list::mvd_string_list(core::KeyList listed) : keys(std::move(listed)) {
  strings.reserve(keys.size());
  for (const std::uint64_t id : keys.ids()) strings.push_back(mvd_string_of_id(id));
}

mvd_string mvd_string_of_id(uint64_t id) {
  const std::string_view text = core::string_key(id).text;
  return {text.data(), text.size()};
}

const mvd_string* mvd_string_list_data(const mvd_string_list* list) {
  return list != nullptr ? list->strings.data() : nullptr;
}

size_t mvd_string_list_size(const mvd_string_list* list) {
  return list != nullptr ? list->strings.size() : 0;
}

void mvd_string_list_close(mvd_string_list* list) { delete list; }

mvd_status mvd_find(mvd_table* table, mvd_rows keys, mvd_type type, void* values, size_t count,
                    uint8_t* found, size_t found_count) {
  return guarded([&] {
    const TableHandle& handle = table_of(table);
    CallKeys taken;
    const op::Move get{
        {core::Verb::kGet, taken(keys), type, static_cast<std::byte*>(values), count, found}};
    handle.table().check_keyed("find keys in");
    handle.check(get);
    if (found_count != keys.count || (found_count > 0 && found == nullptr)) {
      fail(MVD_INVALID, "table '{}': {} keys need as many places in `found`, but it has {}",
           handle.table().name(), keys.count, found != nullptr ? found_count : 0);
    }
    handle.table().run(get);
  });
}

mvd_status mvd_erase(mvd_table* table, mvd_rows keys, uint64_t* erased) {
  return guarded([&] {
    const std::uint64_t count = table_of(table).run(op::Erase{CallKeys()(keys)});
    if (erased != nullptr) *erased = count;
  });
}

mvd_status mvd_count_keys(mvd_table* table, uint64_t* count) {
  return guarded(
      [&] { required(count, "place for the count") = table_of(table).run(op::CountKeys()); });
}

mvd_status mvd_list_keys(mvd_table* table, uint64_t* keys, size_t room, uint64_t* count) {
  return guarded([&] {
    if (room > 0) required(keys, "place for the keys");
    const TableHandle& handle = table_of(table);
    handle.table().check_key_type(mvd_range(0, 1));
    required(count, "place for the count") =
        handle.run(op::ListKeys{std::as_writable_bytes(std::span(keys, room))}) / sizeof *keys;
  });
}

mvd_status mvd_get_usage(mvd_table* table, mvd_rows keys, mvd_key_usage* usage, size_t count) {
  return guarded([&] {
    if (count > 0) required(usage, "place for the usage");
    table_of(table).steady_table()->get_usage(CallKeys()(keys), {usage, count});
  });
}

mvd_status mvd_list_strings(mvd_table* table, mvd_string_list** keys) {
  return create(keys, [&] {
    const core::Table& rows = table_of(table).table();
    rows.check_key_type(mvd_strings(nullptr, 0));
    return new mvd_string_list(rows.sorted_keys());
  });
}

mvd_status mvd_has_signed_keys(mvd_table* table, int* is_signed) {
  return guarded([&] {
    int& answer = required(is_signed, "place for the answer");
    core::KeyHistory history;
    table_of(table).run(op::MoveHistory{core::Verb::kGet, {&history, 1}});
    answer = history.has_signed_keys() ? 1 : 0;
  });
}

mvd_status mvd_admit(mvd_table* table, mvd_rows keys) {
  return guarded([&] { table_of(table).run(op::Admit{CallKeys()(keys)}); });
}
