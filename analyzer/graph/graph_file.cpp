#include "graph/graph_file.h"

#include "graph/migrate.h"
#include "graph/training_fields.h"
#include "graph/validate.h"
#include "support/error.h"

#include <nlohmann/json.hpp>

#include <utility>

namespace ddplint {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string>;
constexpr const char *kFormat = "ddplint-graph";
constexpr int kMaxNesting = 200; // Reading recurses, and no job nests checkpoints this deep.

template <class Enum> Names allNames(Enum last) {
  Names names;
  for (int value = 0; value <= static_cast<int>(last); ++value)
    names.emplace_back(name(static_cast<Enum>(value)));
  return names;
}

// Each list is in the order of its enum or variant.
Names spellings(Setting) { return allNames(Setting::static_graph); }
Names spellings(Choice::Source) { return allNames(Choice::Source::exchange); }
Names spellings(Choice::Evidence) { return allNames(Choice::Evidence::forced); }
Names spellings(Parameter::Owner) { return {"model", "plain_container", "outside"}; }
Names spellings(Forward::Part) {
  return {"whole", "rebuild_buckets", "prepare_for_backward", "delay_all_reduce",
          "shadow_reduction"};
}
Names spellings(Branch::Kind) { return {"test", "loop", "exit", "raise"}; }
Names spellings(Piece::Kind) {
  return {"weight",   "buffer",  "loss_scale", "scale_timer",
          "settings", "moments", "gradients",  "metric"};
}
Names spellings(Held::Moment) {
  return {"start", "written", "replaced", "received", "updated", "discarded", "end"};
}
Names spellings(Run::Kind) { return {"backward", "grad"}; }
Names spellings(GradientWrite::Value) { return {"none", "agreed", "local"}; }
Names spellings(ParameterChange::Kind) { return {"freeze", "thaw", "cast", "replace", "create"}; }
Names spellings(Cut::Reason) { return {"operation", "no_grad", "checkpoint", "function"}; }
Names spellings(Graph::FrontEnd) { return {"eager", "torchscript", "script"}; }
Names spellings(Group::Backend) { return {"any", "gloo", "nccl"}; }
Names spellings(Collective::Purpose) {
  return {"job", "constructor", "buffers", "batch_norm", "join", "new_group"};
}
Names spellings(GpuUse::Role) { return {"selected", "device_ids"}; }
Names spellings(Raise::Origin) {
  return {"distributed", "compiler", "sharding", "shard", "wrapper", "rank"};
}
Names spellings(Strategy) { return allNames(Strategy::by_hand); }
Names spellings(ShardUse::Kind) { return {"stale_update", "local_scale", "unreduced", "resummed"}; }
Names spellings(Gap::Kind) {
  return {"unmodelled",  "budget",    "stopped",      "raised",   "declined", "not_forced",
          "not_reached", "eval_mode", "data_ran_out", "stand_in", "compiled"};
}
Names eventTypes() {
  return {"forward", "run",  "collective", "gradient", "update",
          "change",  "join", "wait",       "gpu",      "raise"};
}

std::size_t positionOf(const Json &json, const Names &names) {
  const auto found = std::find(names.begin(), names.end(), json.get<std::string>());
  if (found == names.end())
    throw InputError("the graph is damaged: " + json.dump() + " is not a known value");
  return found - names.begin();
}

template <std::size_t Index = 0> Event emptyEvent(std::size_t index) {
  if constexpr (Index + 1 < std::variant_size_v<Event>)
    if (index != Index)
      return emptyEvent<Index + 1>(index);
  return Event(std::in_place_index<Index>);
}

/// The library would wrap or truncate it without a word.
template <class T> void requireInteger(const Json &json) {
  if (json.is_number() &&
      (json.is_number_float() ||
       !(json.is_number_unsigned() ? std::in_range<T>(json.get<std::uint64_t>())
                                   : std::in_range<T>(json.get<std::int64_t>()))))
    throw InputError("the graph is damaged: " + json.dump() + " is out of range or not whole");
}

template <class T> void read(const Json &json, T &value);

/// A field that is missing or null keeps its default.
struct FieldReader {
  const Json::object_t &object;
  template <class T> void operator()(Field field, T &value) const {
    const auto found = object.find(field.name);
    if (found != object.end() && !found->second.is_null())
      read(found->second, value);
  }
};

template <class T> void read(const Json &json, T &value) {
  if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(positionOf(json, spellings(value)));
  } else if constexpr (std::is_same_v<T, Node>) {
    json.is_array() ? read(json, value.next) : read(json, value.parameter);
  } else if constexpr (std::is_same_v<T, Event>) {
    value = emptyEvent(positionOf(json.at("type"), eventTypes()));
    std::visit([&](auto &event) { read(json, event); }, value);
  } else if constexpr (requires { value.emplace_back(); }) {
    value.clear();
    for (const Json &item : json.get_ref<const Json::array_t &>())
      read(item, value.emplace_back());
  } else if constexpr (std::is_same_v<T, std::optional<int>>) {
    read(json, value.emplace());
  } else if constexpr (!std::is_class_v<T> || requires { value.begin(); }) {
    if constexpr (std::signed_integral<T>)
      requireInteger<T>(json);
    json.get_to(value);
  } else {
    fields(value, FieldReader{json.get_ref<const Json::object_t &>()});
  }
}

template <class T> Json write(const T &value);

struct FieldWriter {
  Json &object;
  template <class T> void operator()(Field field, const T &value) const {
    object[field.name] = write(value);
  }
};

template <class T> Json write(const T &value) {
  Json json;
  if constexpr (std::is_enum_v<T>) {
    json = spellings(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<T, Node>) {
    json = value.parameter == kNone ? Json(value.next) : Json(value.parameter);
  } else if constexpr (std::is_same_v<T, Event>) {
    json = std::visit([](const auto &event) { return write(event); }, value);
    json["type"] = eventTypes().at(value.index());
  } else if constexpr (std::is_same_v<T, std::optional<int>>) {
    json = value ? Json(*value) : Json();
  } else if constexpr (!std::is_class_v<T> || std::is_same_v<T, std::string>) {
    json = value;
  } else if constexpr (requires { value.begin(); }) {
    json = Json::array();
    for (const auto &item : value)
      json.push_back(write(item));
  } else {
    fields(value, FieldWriter{json});
  }
  return json;
}

void limitNesting(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"')
      in_string = !in_string;
    else if (in_string)
      at += c == '\\' ? 1 : 0;
    else if (c == ']' || c == '}')
      --depth;
    else if ((c == '[' || c == '{') && ++depth > kMaxNesting)
      throw InputError("the graph is damaged: it nests more than " + std::to_string(kMaxNesting) +
                       " levels deep");
  }
}

} // namespace

Graph parseGraph(std::string_view text) {
  limitNesting(text);
  Graph graph;
  try {
    const Json json = Json::parse(text);
    if (!json.is_object() || json.value("format", Json()) != kFormat)
      throw InputError("this JSON file is not a ddplint graph");
    requireInteger<int>(json.at("version"));
    if (const int version = json.at("version"); version < 1 || version > kGraphVersion)
      throw InputError("the graph has format version " + std::to_string(version) +
                       ", and this ddplint reads up to version " + std::to_string(kGraphVersion));
    read(json, graph);
    if (json.at("version") == 1)
      migrateFromFormat1(graph);
  } catch (const Json::exception &error) {
    const std::string_view reason = error.what();
    throw InputError("the graph is damaged:" + std::string(reason.substr(reason.find(']') + 1)));
  }
  validate(graph);
  return graph;
}

std::string formatGraph(const Graph &graph) {
  Json json = write(graph);
  json["format"] = kFormat;
  json["version"] = kGraphVersion;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace ddplint
