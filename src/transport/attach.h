#pragma once

#include <memory>
#include <string>

#include "ops/shard.h"
#include "protocol/control.h"
#include "protocol/spec_json.h"
#include "transport/channel.h"

namespace mvd::core {

using AskToGrow = std::function<void(const control::Grow&, const WaitLimit&)>;

// Maps the table that the daemon lent in `reply`. What fills a draft is not counted as its use.
inline std::shared_ptr<const Shard> attach_table(const std::string& name, const Message& reply,
                                                 bool writable, Pinning pinning = Pinning::kNone,
                                                 bool counts = true, AskToGrow ask = {}) {
  const Spec spec = spec_from_json(name, reply.body.at("spec"));
  Grow grow;
  if (Layout(spec).grows && writable && ask) {
    grow = [ask = std::move(ask), segment = reply.body.at("segment").get<std::uint64_t>(), name](
               const Room& room, const WaitLimit& limit) {
      ask({name, segment, room}, limit);
    };
  }
  return std::make_shared<Shard>(
      name, spec, Mapping(reply.descriptors.at(0).get(), Layout(spec).segment_bytes, writable),
      pinning,
      counts ? std::optional(Mapping(reply.descriptors.at(1).get(), Counters::kSegmentBytes, true))
             : std::nullopt,
      std::move(grow));
}

}  // namespace mvd::core
