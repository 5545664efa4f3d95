// Each operation has one description, which says where its fields go in a request. Encoder and
// Decoder both follow it, so the two cannot drift apart.
#include "protocol/operations.h"

#include <cassert>
#include <type_traits>

#include "base/error.h"

namespace mvd::core {
namespace {

// 16 to 31 only read, and 32 to 47 write.
template <class Wire>
bool describe(Wire& wire, op::Move& move) {
  Call& call = move.call;
  return wire.is(call.verb, {16, 32, 33}) && wire.rows(0, call.rows) && wire.values(1, call) &&
         wire.found(2, call.verb, call.rows, call.found);
}

template <class Wire>
bool describe(Wire& wire, op::MoveState& move) {
  Call& call = move.call;
  return wire.is(call.verb, {17, 40}) && wire.word(0, call.type) && wire.word(1, move.worker) &&
         wire.rows(0, call.rows) && wire.values_of_own_type(1, call) && wire.text(2, move.part);
}

template <class Wire>
bool describe(Wire& wire, op::GetColumns& get) {
  get.call.verb = Verb::kGet;
  return wire.is(18) && wire.rows(0, get.call.rows) && wire.values(1, get.call) &&
         wire.rows(2, get.columns);
}

template <class Wire>
bool describe(Wire& wire, op::Pool& pool) {
  return wire.is(19) && wire.bags(Verb::kGet, pool.bags, pool.out);
}

template <class Wire>
bool describe(Wire& wire, op::Reduce& reduce) {
  return wire.is(20) && wire.rows(0, reduce.rows) && wire.output(1, reduce.each) &&
         wire.text(2, reduce.function) && wire.other_rows(3, reduce.others);
}

template <class Wire>
bool describe(Wire& wire, op::Search& search) {
  return wire.is(29) && wire.word(0, search.metric) && wire.word(1, search.table_rows) &&
         wire.array(0, Part::kInput, search.queries) &&
         wire.array(1, Part::kInput, search.wanted) && wire.array(2, Part::kOutput, search.packed);
}

template <class Wire>
bool describe(Wire& wire, op::CountKeys& /*count*/) {
  return wire.is(21);
}

template <class Wire>
bool describe(Wire& wire, op::ListKeys& list) {
  return wire.is(22) && wire.array(0, Part::kOutput, list.packed);
}

template <class Wire>
bool describe(Wire& wire, op::MoveWaiting& move) {
  return wire.is(move.verb, {27, 43}) && wire.word(0, move.group) &&
         wire.array(0, move.writes() ? Part::kInput : Part::kOutput, move.counts);
}

template <class Wire>
bool describe(Wire& wire, op::MoveHistory& move) {
  return wire.is(move.verb, {28, 44}) &&
         wire.array(0, move.writes() ? Part::kInput : Part::kOutput, move.history);
}

template <class Wire>
bool describe(Wire& wire, op::Admit& admit) {
  return wire.is(42) && wire.rows(0, admit.keys);
}

template <class Wire>
bool describe(Wire& wire, op::MoveRecords& move) {
  Records& records = move.records;
  return wire.is(move.verb, {23, 39}) && wire.word(0, records.within.begin) &&
         wire.word(1, records.within.end) && wire.rows(0, records.rows) &&
         wire.array(1, move.writes() ? Part::kInput : Part::kOutput, records.bytes) &&
         wire.found(2, move.verb, records.rows, records.found);
}

template <class Wire>
bool describe(Wire& wire, op::IsOutdated& /*ask*/) {
  return wire.is(24);
}

template <class Wire>
bool describe(Wire& wire, op::CountRepairs& /*count*/) {
  return wire.is(25);
}

template <class Wire>
bool describe(Wire& wire, op::CheckRoom& room) {
  return wire.is(26) && wire.rows(0, room.keys);
}

template <class Wire>
bool describe(Wire& wire, op::Step& step) {
  step.call.verb = Verb::kAdd;
  return wire.is(34) && wire.rows(0, step.call.rows) && wire.values(1, step.call) &&
         wire.method(2, step.method);
}

template <class Wire>
bool describe(Wire& wire, op::PoolStep& step) {
  return wire.is(35) && wire.bags(Verb::kAdd, step.bags, step.gradients) &&
         wire.method(2, step.method);
}

template <class Wire>
bool describe(Wire& wire, op::Erase& erase) {
  return wire.is(36) && wire.rows(0, erase.keys);
}

template <class Wire>
bool describe(Wire& wire, op::Update& update) {
  return wire.is(37) && wire.word(0, update.options.seed) && wire.rows(0, update.rows) &&
         wire.rows(1, update.options.columns) && wire.text(2, update.function) &&
         wire.arguments(3, update.arguments);
}

template <class Wire>
bool describe(Wire& wire, op::Swap& swap) {
  return wire.is(38) && wire.word(0, swap.first_column) && wire.rows(0, swap.row) &&
         wire.array(1, Part::kInput, swap.seen) && wire.array(2, Part::kInput, swap.wanted);
}

template <class Wire>
bool describe(Wire& wire, op::ResetState& reset) {
  return wire.is(41) && wire.rows(0, reset.rows);
}

// An operation's codes, in the order of Verb.
using Codes = std::initializer_list<std::uint16_t>;

Part::Form form_for(Verb verb) { return verb == Verb::kGet ? Part::kOutput : Part::kInput; }

// Each member stores a field, and returns true.
class Encoder {
 public:
  Encoder(const Schema& table, EncodedOperation& out) : table_(table), out_(out) {}

  bool is(std::uint16_t code) {
    out_.request.op = Op{code};
    return true;
  }
  bool is(Verb verb, Codes codes) { return is(std::data(codes)[static_cast<int>(verb)]); }

  bool word(std::size_t at, auto value) {
    out_.request.words.at(at) = static_cast<std::uint64_t>(value);
    return true;
  }
  bool rows(std::size_t at, const mvd_rows& rows) {
    if (at == 0) first_rows_ = rows;
    if (rows.form != kRowsOfStringKeys) return part(at, Part::rows(rows));
    table_.check_key_type(rows);
    const auto packed = std::make_shared<PackedKeys>(pack_keys(table_.spec(), ids_of(rows)));
    out_.kept.push_back(packed);
    return part(at, {MVD_ROWS_STRINGS, 0, packed->size(), packed->data()});
  }
  bool text(std::size_t at, std::string_view text) { return part(at, Part::text(text)); }
  template <class T>
  bool array(std::size_t at, Part::Form form, std::span<T> elements) {
    return part(at, {form, 0, elements.size_bytes(), elements.data()});
  }
  bool output(std::size_t at, std::optional<std::span<double>> results) {
    return !results || array(at, Part::kOutput, *results);
  }
  bool values(std::size_t at, const Call& call) { return values_of_own_type(at, call); }
  bool values_of_own_type(std::size_t at, const Call& call) {
    return array(at, form_for(call.verb),
                 std::span(call.values, call.count * element_bytes(call.type)));
  }
  bool found(std::size_t at, Verb /*verb*/, const mvd_rows& keys, std::uint8_t* found) {
    return found == nullptr || array(at, Part::kOutput, std::span(found, keys.count));
  }

  bool other_rows(std::size_t at, const std::optional<mvd_rows>& others) {
    if (!others) return true;
    return is_same_selection(*others, first_rows_) ? part(at, {Part::kSameRows})
                                                   : rows(at, *others);
  }

  bool arguments(std::size_t at, std::span<const mvd_argument> arguments) {
    for (const mvd_argument& argument : arguments) {
      if (argument.form == MVD_ARGUMENT_NUMBER) part(at, Part::number(argument.number));
      if (argument.form == MVD_ARGUMENT_ROWS) other_rows(at, argument.rows);
      if (argument.form == MVD_ARGUMENT_VALUES)
        part(at, Part::input(argument.values, argument.count * element_bytes(argument.type)));
      ++at;
    }
    return true;
  }

  bool method(std::size_t at, const Method& method) {
    const auto values = std::make_shared<std::vector<double>>();
    for (const mvd_parameter& parameter : method.parameters.list())
      values->push_back(parameter.value);
    out_.kept.push_back(values);
    return word(0, method.merge ? 0 : MVD_STEP_EACH_REPEAT) && word(1, method.worker) &&
           array(at, Part::kInput, std::span(*values));
  }

  bool bags(Verb verb, const Bags& bags, std::byte* pooled) {
    assert(bags.positions == nullptr && bags.stride == 0 &&
           (verb == Verb::kGet || bags.winners == nullptr));
    const Spec& spec = table_.spec();
    const std::size_t elements = bags.count() * spec.cols;
    if (bags.winners != nullptr) array(2, Part::kOutput, std::span(bags.winners, elements));
    if (bags.weights != nullptr)
      part(4, Part::input(bags.weights, bags.ids.count * element_bytes(spec.type)));
    return word(2, bags.pooling) && rows(0, bags.given_ids) &&
           values(1, {verb, {}, spec.type, pooled, elements}) &&
           rows(3, mvd_unsigned_ids32(bags.offsets.data(), bags.offsets.size()));
  }

 private:
  bool part(std::size_t at, const Part& part) {
    auto& parts = out_.request.parts;
    if (parts.size() <= at) parts.resize(at + 1);
    parts[at] = part;
    return true;
  }

  const Schema& table_;
  EncodedOperation& out_;
  mvd_rows first_rows_ = {};
};

// Each member loads a field, or throws. Only is() returns false: the request is another operation.
class Decoder {
 public:
  Decoder(const Schema& table, const Request& request) : table_(table), request_(request) {
    thread_local std::optional<StringKeys> strings;
    strings.reset();
    for (std::size_t at = 0; at < request.parts.size(); ++at) {
      if (request.parts[at].form != MVD_ROWS_STRINGS) continue;
      if (!strings) strings.emplace();
      strings_[at] = strings->unpack(request.parts[at].memory());
    }
  }

  [[nodiscard]] bool is(std::uint16_t code) const { return request_.op == Op{code}; }
  bool is(Verb& verb, Codes codes) const {
    const auto* const code = std::ranges::find(codes, static_cast<std::uint16_t>(request_.op));
    if (code != codes.end()) verb = static_cast<Verb>(code - codes.begin());
    return code != codes.end();
  }

  template <class T>
  bool word(std::size_t at, T& value) const {
    value = static_cast<T>(request_.words.at(at));
    return true;
  }
  bool rows(std::size_t at, mvd_rows& rows) const {
    rows = rows_at(at);
    return true;
  }
  bool text(std::size_t at, std::string_view& text) const {
    text = request_.text(at);
    return true;
  }
  template <class T>
  bool array(std::size_t at, Part::Form form, std::span<T>& elements) const {
    const std::span bytes = form == Part::kInput ? request_.input(at) : request_.output(at);
    elements = {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
    return true;
  }
  bool output(std::size_t at, std::optional<std::span<double>>& results) const {
    return !request_.has(at) || array(at, Part::kOutput, results.emplace());
  }
  bool values(std::size_t at, Call& call) const {
    call.type = table_.spec().type;
    return values_of_own_type(at, call);
  }
  bool values_of_own_type(std::size_t at, Call& call) const {
    std::span<std::byte> bytes;
    array(at, form_for(call.verb), bytes);
    call.values = bytes.data();
    call.count = bytes.size() / element_bytes(call.type);
    return true;
  }
  bool found(std::size_t at, Verb verb, const mvd_rows& keys, std::uint8_t*& found) const {
    if (verb != Verb::kGet || !request_.has(at)) return true;
    table_.check_keyed("find keys in");
    std::span<std::uint8_t> each;
    array(at, Part::kOutput, each);
    if (each.size() != keys.count)
      fail(MVD_INVALID, "table '{}': each key needs a place in `found`", table_.name());
    found = each.data();
    return true;
  }

  bool other_rows(std::size_t at, std::optional<mvd_rows>& others) const {
    if (request_.has(at)) others = rows_at(request_.parts[at].form == Part::kSameRows ? 0 : at);
    return true;
  }

  bool arguments(std::size_t at, std::span<const mvd_argument>& arguments) const {
    thread_local std::array<mvd_argument, Request::kMostParts> kept;
    const mvd_type type = table_.spec().type;
    std::size_t count = 0;
    for (; at < request_.parts.size(); ++at) {
      const Part& part = request_.parts[at];
      kept[count++] = part.form == Part::kNumber ? mvd_of_number(std::bit_cast<double>(part.first))
                      : part.form == Part::kInput
                          ? mvd_of_values(type, part.data, part.count / element_bytes(type))
                          : mvd_of_rows(rows_at(part.form == Part::kSameRows ? 0 : at));
    }
    arguments = {kept.data(), count};
    return true;
  }

  bool method(std::size_t at, Method& method) const {
    std::vector<mvd_parameter> parameters = table_.spec().parameters.list();
    std::span<const double> values;
    array(at, Part::kInput, values);
    if (values.size() != parameters.size())
      fail(MVD_INVALID, "table '{}': a step needs a value for each parameter", table_.name());
    for (std::size_t i = 0; i < values.size(); ++i) parameters[i].value = values[i];
    const auto flags = static_cast<mvd_step_flags>(request_.words[0] | MVD_STEP_UNCHECKED);
    method = checked_method(table_, {0, flags, parameters.data(), parameters.size(), nullptr},
                            table_.spec().parameters, static_cast<std::int64_t>(request_.words[1]));
    return true;
  }

  bool bags(Verb verb, Bags& bags, std::byte*& pooled) const {
    Call buffer{verb, {}, {}, nullptr, 0};
    values(1, buffer);
    mvd_bags given{};
    word(2, given.pooling);
    rows(0, given.ids);
    rows(3, given.offsets);
    given.weight_type = buffer.type;
    if (request_.has(4)) {
      given.weights = request_.input(4).data();
      given.weight_count = request_.input(4).size() / element_bytes(buffer.type);
    }
    if (std::span<std::int64_t> winners; verb == Verb::kGet && request_.has(2)) {
      array(2, Part::kOutput, winners);
      given.winners = winners.data();
      given.winner_count = winners.size();
    }
    bags = checked_bags(table_, given, buffer);
    pooled = buffer.values;
    return true;
  }

 private:
  [[nodiscard]] mvd_rows rows_at(std::size_t at) const {
    return strings_.at(at).form == kRowsOfStringKeys ? strings_[at] : request_.rows(at);
  }

  const Schema& table_;
  const Request& request_;
  std::array<mvd_rows, Request::kMostParts> strings_ = {};
};

}  // namespace

EncodedOperation encode(const Schema& table, const Operation& operation) {
  EncodedOperation encoded{};
  Encoder wire(table, encoded);
  std::visit([&](auto asked) { describe(wire, asked); }, operation);
  assert(writes_table(encoded.request.op) == writes(operation));
  return encoded;
}

Operation decode(const Schema& table, const Request& request) {
  const Decoder wire(table, request);
  Operation operation;
  const bool is_known = [&]<class... Asked>(std::type_identity<std::variant<Asked...>>) {
    return (describe(wire, operation.emplace<Asked>()) || ...);
  }(std::type_identity<Operation>());
  if (!is_known) fail(MVD_INVALID, "a table knows no request {}", static_cast<int>(request.op));
  check(table, operation);
  return operation;
}

}  // namespace mvd::core
