// The limits that docs/guarantees.md publishes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mvd::core {

inline constexpr std::size_t kMaxNameBytes = 255;
inline constexpr std::uint64_t kMaxTableBytes = std::uint64_t{1} << 46;
inline constexpr std::size_t kMaxRecordBytes = 64 << 10;  // a wider row is atomic by chunk
inline constexpr std::size_t kChunkBytes = 256;
inline constexpr std::uint64_t kMaxKeys = 0xffffffff;  // the index holds 32-bit row numbers
inline constexpr std::size_t kMaxKeyBytes = 0xffff;
inline constexpr std::uint32_t kMaxAdmitAfter = 4096;
inline constexpr std::size_t kMaxFeatures = 1 << 16;
inline constexpr std::size_t kMaxStepIds =
    0x7fffffff;  // also for the ids and bags of a pooled call
inline constexpr std::uint64_t kMaxSparseSide = 0xffffffff;  // an index has 32 bits
inline constexpr std::size_t kMaxSlots = 65536;
inline constexpr std::size_t kMaxLineBytes = 256 << 20;
inline constexpr std::size_t kMaxFileHeaderBytes = 100'000'000;  // as safetensors has it
inline constexpr int kMaxRanks = 4096;
inline constexpr std::size_t kMaxClients = 8192;
inline constexpr std::size_t kMaxSegments = 16384;
inline constexpr std::size_t kMaxOpenRequests = 4096;
inline constexpr std::size_t kMaxRequestBytes = 16 << 20;  // it may name every object
inline constexpr std::size_t kMaxReplyBytes = 64 << 20;
inline constexpr std::uint32_t kMaxShards = 1024;
inline constexpr std::uint64_t kMaxFrameBytes = 1 << 30;
inline constexpr std::size_t kMaxConnections = 4096;
inline constexpr std::size_t kMaxHandshakes = 1024;  // connections that have yet to prove the token
inline constexpr std::size_t kMaxRemoteHandles = 65536;
inline constexpr unsigned kMaxThreads = 1024;
inline constexpr unsigned kMaxNodes = 1024;  // as Linux has it

}  // namespace mvd::core
