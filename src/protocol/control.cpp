// Each request has one description, which gives its name and its fields. Writer and Reader both
// follow it, so the two cannot drift apart.
#include "protocol/control.h"

#include "base/error.h"
#include "base/text.h"
#include "protocol/spec_json.h"

namespace mvd::core {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProcessId, pid, started)

namespace control {
namespace {

void describe_fields(auto& wire, Hello& hello) {
  wire.name("job", hello.job, "job id").field("worker", hello.worker);
  wire.optional("named", hello.named).optional("cpus", hello.cpus);
  wire.optional("launcher", hello.launcher).optional("mvd_run", hello.mvd_run);
  wire.optional("attempt", hello.attempt).optional("instance", hello.instance);
  wire.optional("remote", hello.remote).optional("pid", hello.pid);
}

void describe_fields(auto& wire, Destination& to) {
  wire.name("name", to.name).optional("for_job", to.for_job).optional("replace", to.replace);
  wire.optional("restored_to", to.restored_to).optional("lasting", to.lasting);
}

void describe(auto& wire, Ping& /*ping*/) { wire.is("ping"); }

void describe(auto& wire, Hello& hello) { describe_fields(wire.is("hello"), hello); }

void describe(auto& wire, Ensure& ensure) {
  wire.is("ensure").name("name", ensure.name).spec(ensure.name, ensure.spec);
}

void describe(auto& wire, Open& open) {
  wire.is("open").name("name", open.name).optional("owner", open.owner);
  wire.optional("object", open.object).optional("writable", open.writable);
  wire.optional("pinned", open.pinned).optional("save", open.save).optional("hold", open.hold);
}

void describe(auto& wire, Hold& hold) { wire.is("hold").name("id", hold.id, "id"); }

void describe(auto& wire, Promote& /*promote*/) { wire.is("promote"); }

void describe(auto& wire, Grow& grow) {
  wire.is("grow").name("name", grow.name).field("segment", grow.segment);
  wire.optional("rows", grow.room.rows).optional("cells", grow.room.cells);
  wire.optional("lines", grow.room.lines);
}

void describe(auto& wire, Resize& resize) {
  wire.is("resize").name("name", resize.name).optional("owner", resize.owner);
  wire.field("rows", resize.rows).optional("shard", resize.shard).optional("shards", resize.shards);
  wire.optional("trial", resize.trial).optional("table", resize.table);
}

void describe_fields(auto& wire, Changes::Wanted& wanted) {
  wire.name("name", wanted.name).optional("owner", wanted.owner).optional("cursor", wanted.cursor);
}

void describe(auto& wire, Changes& changes) {
  wire.is("changes").list("objects", changes.objects).field("aim", changes.aim);
  wire.optional("most_bytes", changes.most_bytes).optional("seconds", changes.seconds);
  wire.optional("lease", changes.lease).optional("awaits_calls", changes.awaits_calls);
  wire.optional("save", changes.save).optional("hold", changes.hold).optional("type", changes.type);
  wire.optional("follows", changes.follows).optional("cut", changes.cut);
}

void describe(auto& wire, Drain& drain) {
  wire.is("drain").field("cut", drain.cut).field("admitted", drain.admitted);
}

void describe(auto& wire, Thaw& thaw) { wire.is("thaw").field("cut", thaw.cut); }

void describe(auto& wire, SaveTogether& save) {
  wire.is("save_together").field("step", save.step).optional("cut", save.cut);
  wire.optional("number", save.number).optional("verdict", save.verdict);
}

void describe(auto& wire, OpenKept& open) { wire.is("open_kept").name("name", open.name); }

void describe(auto& wire, Saved& saved) { wire.is("saved").field("save", saved.save); }

void describe(auto& wire, Remove& remove) {
  wire.is("remove").name("name", remove.name).optional("owner", remove.owner);
  wire.optional("any_shard", remove.any_shard).optional("shard", remove.shard);
  wire.optional("shards", remove.shards);
}

void describe(auto& wire, Vacancy& vacancy) {
  describe_fields(wire.is("vacancy"), vacancy.to);
  wire.optional("bytes", vacancy.bytes).optional("shards", vacancy.shards);
}

void describe(auto& wire, Room& room) { wire.is("room").field("bytes", room.bytes); }

void describe(auto& wire, Draft& draft) {
  describe_fields(wire.is("draft"), draft.to);
  wire.field("object", draft.object).spec(draft.to.name, draft.spec);
  wire.optional("bytes", draft.bytes).optional("facts", draft.facts);
  wire.optional("new", draft.is_new).optional("alone", draft.is_alone);
}

void describe(auto& wire, OpenDraft& open) { wire.is("open_draft").field("draft", open.draft); }

void describe_fields(auto& wire, Publish::Named& named) {
  describe_fields(wire, named.to);
  wire.field("draft", named.draft).optional("from_file", named.from_file);
}

void describe(auto& wire, Publish& publish) { wire.is("publish").list("drafts", publish.drafts); }

void describe(auto& wire, Unseal& unseal) {
  wire.is("unseal").name("name", unseal.name).optional("owner", unseal.owner);
  wire.field("table", unseal.table).field("next", unseal.next);
}

void describe(auto& wire, Staged& /*staged*/) { wire.is("staged"); }

void describe(auto& wire, Begin& begin) {
  wire.is("begin").name("commit", begin.commit, "id").optional("aborts", begin.aborts);
}

void describe(auto& wire, Decide& decide) {
  wire.is("decide").field("commit", decide.commit).field("daemon", decide.daemon);
  wire.optional("gives_up", decide.gives_up);
}

void describe(auto& wire, Resolve& resolve) {
  wire.is("resolve").field("commit", resolve.commit).field("committed", resolve.committed);
}

void describe(auto& wire, Join& join) {
  wire.is("join").field("rank", join.rank).field("ranks", join.ranks);
  wire.optional("where", join.where).optional("client", join.client);
}

void describe(auto& wire, DraftSnapshot& draft) {
  wire.is("draft_snapshot").field("bytes", draft.bytes).field("facts", draft.facts);
}

void describe(auto& wire, KeepSnapshot& keep) {
  wire.is("keep_snapshot").field("draft", keep.draft).field("group", keep.group);
}

void describe(auto& wire, OpenSnapshot& /*open*/) { wire.is("open_snapshot"); }

void describe(auto& wire, Restart& /*restart*/) { wire.is("restart"); }

void describe(auto& wire, Finish& /*finish*/) { wire.is("finish"); }

void describe(auto& wire, Agree& agree) {
  wire.is("agree").field("daemons", agree.daemons).optional("address", agree.address);
}

void describe(auto& wire, Report& report) {
  wire.is("report").optional("activity", report.activity).optional("lost", report.lost);
  wire.optional("used_by", report.used_by).optional("holders", report.holders);
}

void describe(auto& wire, Pages& pages) {
  wire.is("pages").name("name", pages.name).optional("owner", pages.owner);
}

void describe(auto& wire, Listen& listen) {
  wire.is("listen")
      .field("host", listen.host)
      .optional("token", listen.token)
      .optional("plain", listen.plain);
}

void describe(auto& wire, Stop& stop) {
  wire.is("stop").optional("discard", stop.discard).optional("forget", stop.forget);
}

void describe_fields(auto& wire, Request& request) {
  wire.optional("job", request.job).optional("user", request.user);
  wire.optional("instance", request.instance).optional("request", request.id);
  wire.optional("stake", request.stake);
}

void describe_fields(auto& wire, Connect& connect) {
  describe_fields(wire, connect.hello);
  wire.field("connection", connect.connection).optional("parent", connect.parent);
  wire.optional("client", connect.client).optional("sent", connect.sent);
}

// Of an optional field, it leaves out only what is empty.
struct JsonWriter {
  JsonWriter& is(const char* operation) { return field("op", operation); }
  JsonWriter& field(const char* key, const auto& value) {
    json[key] = value;
    return *this;
  }
  JsonWriter& name(const char* key, const std::string& value, const char* /*what*/ = "") {
    return field(key, value);
  }
  JsonWriter& optional(const char* key, const auto& value) { return field(key, value); }
  JsonWriter& optional(const char* key, const std::string& value) {
    return value.empty() ? *this : field(key, value);
  }
  template <class T>
  JsonWriter& optional(const char* key, const std::optional<T>& value) {
    return value ? field(key, *value) : *this;
  }
  template <class T>
  JsonWriter& list(const char* key, std::vector<T>& items) {
    json[key] = Json::array();
    for (T& item : items) {
      JsonWriter inner;
      describe_fields(inner, item);
      json[key].push_back(std::move(inner.json));
    }
    return *this;
  }
  JsonWriter& spec(const std::string& /*table*/, const std::optional<Spec>& value) {
    return value ? field("spec", spec_to_json(*value)) : *this;
  }

  Json json = Json::object();
};

// It reads nothing while the request is another than the one being described.
struct JsonReader {
  JsonReader& is(const char* operation) {
    matches = json.at("op").get_ref<const std::string&>() == operation;
    return *this;
  }
  template <class T>
  JsonReader& field(const char* key, T& value) {
    if (matches) value = json.at(key).get<T>();
    return *this;
  }
  JsonReader& name(const char* key, std::string& value, const char* what = "name") {
    field(key, value);
    if (matches) check_name(what, value);
    return *this;
  }
  JsonReader& optional(const char* key, auto& value) {
    return json.contains(key) ? field(key, value) : *this;
  }
  template <class T>
  JsonReader& optional(const char* key, std::optional<T>& value) {
    return matches && json.contains(key) ? field(key, value.emplace()) : *this;
  }
  template <class T>
  JsonReader& list(const char* key, std::vector<T>& items) {
    if (!matches) return *this;
    for (const Json& item : json.at(key)) {
      JsonReader inner{item};
      describe_fields(inner, items.emplace_back());
    }
    return *this;
  }
  JsonReader& spec(const std::string& table, Spec& value) {
    if (matches) value = spec_from_json(table, json.at("spec"));
    return *this;
  }
  JsonReader& spec(const std::string& table, std::optional<Spec>& value) {
    return matches && json.contains("spec") ? spec(table, value.emplace()) : *this;
  }

  const Json& json;
  bool matches = true;
};

}  // namespace

Json encode(const Request& request) {
  JsonWriter wire;
  Request described = request;
  describe_fields(wire, described);
  std::visit([&](auto& asked) { describe(wire, asked); }, described.body);
  return std::move(wire.json);
}

Request decode(const Json& json) {
  JsonReader wire{json};
  Request request = Ping();
  describe_fields(wire, request);
  const bool is_known = [&]<class... Asked>(std::type_identity<std::variant<Asked...>>) {
    return ((describe(wire, request.body.emplace<Asked>()), wire.matches) || ...);
  }(std::type_identity<Body>());
  if (!is_known) fail(MVD_INVALID, "the daemon knows no such request");
  return request;
}

Json encode(const Connect& connect) {
  JsonWriter wire;
  Connect described = connect;
  describe_fields(wire, described);
  return std::move(wire.json);
}

Connect decode_connect(const Json& json) {
  JsonReader wire{json};
  Connect connect;
  describe_fields(wire, connect);
  return connect;
}

}  // namespace control
}  // namespace mvd::core
