#pragma once

#include <memory>
#include <string>

#include "ops/shard.h"
#include "protocol/spec_json.h"
#include "transport/channel.h"

namespace mvd::core {

// Maps the table that the daemon lent in `reply`. What fills a draft is not counted as its use.
inline std::shared_ptr<const Shard> attach_table(const std::string& name, const Message& reply,
                                                 bool writable, Pinning pinning = Pinning::kNone,
                                                 bool counts = true) {
  const Spec spec = spec_from_json(name, reply.body.at("spec"));
  return std::make_shared<Shard>(
      name, spec, Mapping(reply.descriptors.at(0).get(), Layout(spec).segment_bytes, writable),
      pinning,
      counts ? std::optional(Mapping(reply.descriptors.at(1).get(), Counters::kSegmentBytes, true))
             : std::nullopt);
}

}  // namespace mvd::core
