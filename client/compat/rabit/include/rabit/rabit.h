// Rabit's C++ interface, inline over <rabit/c_api.h>. C++11. A call that fails throws rabit::Error.
#pragma once

#include <rabit/c_api.h>
#include <rabit/internal/utils.h>
#include <rabit/serializable.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

namespace rabit {

namespace op {

using Max = std::integral_constant<int, 0>;
using Min = std::integral_constant<int, 1>;
using Sum = std::integral_constant<int, 2>;
using BitOR = std::integral_constant<int, 3>;

}  // namespace op

namespace detail {

template <class Call, class... Arguments>
int Checked(Call call, Arguments... arguments) {
  RabitExpectStatus();
  const int result = call(arguments...);
  if (result < 0) throw Error(RabitGetLastError());
  return result;
}

template <class T>
constexpr int TypeNumber() {
  static_assert(
      std::is_arithmetic<T>::value && (sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8),
      "Allreduce takes numbers of 1, 4 or 8 bytes");
  return std::is_floating_point<T>::value
             ? (sizeof(T) == 4 ? 6 : 7)
             : int{sizeof(T) / 4 * 2} + (std::is_signed<T>::value ? 0 : 1);
}

class MemoryStream : public Stream {
 public:
  MemoryStream() = default;
  MemoryStream(const char* data, std::size_t bytes) : unread_(data), left_(bytes) {}

  std::size_t Read(void* to, std::size_t bytes) override {
    bytes = std::min(bytes, left_);
    std::copy_n(unread_, bytes, static_cast<char*>(to));
    unread_ += bytes;
    left_ -= bytes;
    return bytes;
  }
  void Write(const void* from, std::size_t bytes) override {
    written.append(static_cast<const char*>(from), bytes);
  }

  std::string written;

 private:
  const char* unread_ = nullptr;
  std::size_t left_ = 0;
};

template <class List>
void BroadcastList(List& items, int root) {
  static_assert(IsPlain<typename List::value_type>::value,
                "Broadcast takes vectors of plain values");
  std::uint64_t count = items.size();
  Checked(RabitBroadcast, &count, sizeof count, root);
  items.resize(count);
  if (count > 0) Checked(RabitBroadcast, &items.front(), count * sizeof items[0], root);
}

}  // namespace detail

/// If it returns false, it has said why, and the calls below throw.
inline bool Init(int argc, char** argv) { return RabitInit(argc, argv); }
inline bool Finalize() {
  RabitExpectStatus();
  return RabitFinalize() == 1;
}

inline int GetRank() { return detail::Checked(RabitGetRank); }
inline int GetWorldSize() { return detail::Checked(RabitGetWorldSize); }
inline int GetRingPrevRank() { return detail::Checked(RabitGetRingPrevRank); }
inline bool IsDistributed() { return detail::Checked(RabitIsDistributed) == 1; }
inline int VersionNumber() { return detail::Checked(RabitVersionNumber); }

inline std::string GetProcessorName() {
  std::string name(256, '\0');
  rbt_ulong length = 0;
  RabitGetProcessorName(&name.front(), &length, name.size());
  return name.substr(0, length);
}

inline void TrackerPrint(const std::string& message) {
  detail::Checked(RabitTrackerPrint, message.c_str());
}

inline void TrackerPrintf(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const std::string message = detail::Format(format, arguments);
  va_end(arguments);
  TrackerPrint(message);
}

inline void Broadcast(void* data, std::size_t bytes, int root) {
  detail::Checked(RabitBroadcast, data, bytes, root);
}

/// These two take the root's length too.
inline void Broadcast(std::string* text, int root) { detail::BroadcastList(*text, root); }
template <class T>
void Broadcast(std::vector<T>* items, int root) {
  detail::BroadcastList(*items, root);
}

/// Allreduce<op::Sum>(values, count). `prepare` may fill the values; it is always called.
template <class Operation, class T>
void Allreduce(T* values, std::size_t count, void (*prepare)(void*) = nullptr,
               void* prepare_argument = nullptr) {
  if (prepare != nullptr) prepare(prepare_argument);
  detail::Checked(RabitAllreduce, values, count, detail::TypeNumber<T>(), Operation::value, nullptr,
                  nullptr);
}
template <class Operation, class T>
void Allreduce(T* values, std::size_t count, const std::function<void()>& prepare) {
  if (prepare) prepare();
  Allreduce<Operation>(values, count);
}

/// All in elements.
template <class T>
void Allgather(T* values, std::size_t total, std::size_t begin, std::size_t own_count,
               std::size_t previous_count) {
  detail::Checked(RabitAllgather, values, total * sizeof(T), begin * sizeof(T),
                  own_count * sizeof(T), previous_count * sizeof(T),
                  detail::TypeNumber<unsigned char>());
}

/// A collective, which adds one to the version. The global model is the same on every rank.
inline void CheckPoint(const Serializable* global, const Serializable* local = nullptr) {
  detail::MemoryStream common;
  detail::MemoryStream own;
  if (global != nullptr && GetRank() == 0) global->Save(&common);
  if (local != nullptr) local->Save(&own);
  detail::Checked(RabitTryCheckPoint, common.written.data(), common.written.size(),
                  own.written.data(), own.written.size());
}

/// It saves at once, since no rank lives through a restart to be asked later.
inline void LazyCheckPoint(const Serializable* global) { CheckPoint(global); }

/// Returns the version. If that is 0 there is none, and the models are as they were.
inline int LoadCheckPoint(Serializable* global, Serializable* local = nullptr) {
  char* common = nullptr;
  char* own = nullptr;
  rbt_ulong common_bytes = 0;
  rbt_ulong own_bytes = 0;
  const int version =
      detail::Checked(RabitTryLoadCheckPoint, &common, &common_bytes, &own, &own_bytes);
  detail::MemoryStream common_stream(common, common_bytes);
  detail::MemoryStream own_stream(own, own_bytes);
  if (version > 0 && global != nullptr) global->Load(&common_stream);
  if (version > 0 && local != nullptr) local->Load(&own_stream);
  return version;
}

}  // namespace rabit
