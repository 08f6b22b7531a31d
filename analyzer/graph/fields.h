// The fields of each graph type, listed once for reading, writing and checking a graph.
#pragma once

#include "graph/graph.h"

#include <concepts>
#include <type_traits>

namespace ddplint {

/// The table that an Id field points into.
enum class Table : std::uint8_t {
  none,
  file,
  frame,
  stack,
  parameter,
  wrapper,
  execution,
  node,
  step,
  piece,
  rank
};

struct Field {
  const char *name = "";
  Table table = Table::none;
  bool optional = false; ///< May be kNone.
};

template <class T, class U>
concept Is = std::same_as<std::remove_const_t<T>, U>;

constexpr Field stackField(const char *name) { return {name, Table::stack, true}; }

// clang-format off
void fields(Is<File> auto &x, auto &&f) {
  f({"path"}, x.path); f({"library"}, x.library); f({"is_transient"}, x.is_transient);
}
void fields(Is<Frame> auto &x, auto &&f) {
  f({"file", Table::file}, x.file); f({"line"}, x.line); f({"column"}, x.column);
  f({"end_column"}, x.end_column); f({"function"}, x.function); f({"text"}, x.text);
}
void fields(Is<Parameter> auto &x, auto &&f) {
  f({"name"}, x.name); f({"owner"}, x.owner); f({"sparse"}, x.sparse); f({"lazy"}, x.lazy);
  f(stackField("frozen_at"), x.frozen_at); f({"bytes"}, x.bytes);
  f({"is_shard"}, x.is_shard); f({"dtype"}, x.dtype);
}
void fields(Is<Attribute> auto &x, auto &&f) {
  f({"name"}, x.name); f(stackField("defined_at"), x.defined_at);
  f(stackField("guard"), x.guard); f(stackField("mention"), x.mention);
}
void fields(Is<World> auto &x, auto &&f) {
  f({"size"}, x.size); f({"ranks_per_node"}, x.ranks_per_node); f({"ranks"}, x.ranks);
  f({"longer_evaluations"}, x.longer_evaluations);
  f({"longest_whole_evaluation"}, x.longest_whole_evaluation);
  f({"shortest_cut_evaluation"}, x.shortest_cut_evaluation);
}
void fields(Is<Coverage> auto &x, auto &&f) {
  f({"ended"}, x.ended); f({"epochs"}, x.epochs); f({"launch"}, x.launch); f({"launches"}, x.launches);
}
void fields(Is<Group> auto &x, auto &&f) {
  f({"id"}, x.id); f({"name"}, x.name); f({"members", Table::rank}, x.members);
  f({"backend"}, x.backend);
}
void fields(Is<Wrapper> auto &x, auto &&f) {
  f({"parameters", Table::parameter}, x.parameters); f({"ignored", Table::parameter}, x.ignored);
  f({"follows_setting"}, x.follows_setting); f({"setting"}, x.setting);
  f({"broadcast_buffers"}, x.broadcast_buffers); f({"differs_by_rank"}, x.differs_by_rank);
  f(stackField("stack"), x.stack); f({"built_by"}, x.built_by); f({"group"}, x.group);
  f({"bucket_limits"}, x.bucket_limits); f({"python_reducer"}, x.python_reducer);
  f({"strategy"}, x.strategy);
}
void fields(Is<Node> auto &x, auto &&f) {
  f({"next", Table::node}, x.next); f({"parameter", Table::parameter, true}, x.parameter);
}
void fields(Is<Output> auto &x, auto &&f) {
  f({"path"}, x.path); f({"node", Table::node}, x.node); f({"searched"}, x.searched);
  f({"sunk"}, x.sunk); f({"hidden_by"}, x.hidden_by);
}
void fields(Is<Forward> auto &x, auto &&f) {
  f({"part"}, x.part); f({"wrapper", Table::wrapper}, x.wrapper); f({"grad_enabled"}, x.grad_enabled);
  f({"sync"}, x.sync); f({"buffers"}, x.buffers); f({"outputs"}, x.outputs);
  f(stackField("stack"), x.stack); f(stackField("returned_at"), x.returned_at);
  f(stackField("unsynced_at"), x.unsynced_at); f(stackField("buffer_set_at"), x.buffer_set_at);
  f(stackField("compiled_at"), x.compiled_at);
}
void fields(Is<Run> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"roots", Table::node}, x.roots); f({"restricted"}, x.restricted);
  f({"inputs", Table::node}, x.inputs); f({"undefined", Table::parameter}, x.undefined);
  f({"sparse", Table::parameter}, x.sparse); f({"segment", Table::node, true}, x.segment);
  f({"inner"}, x.inner); f(stackField("stack"), x.stack);
}
void fields(Is<Portion> auto &x, auto &&f) {
  f({"parameter", Table::parameter}, x.parameter); f({"begin"}, x.begin); f({"end"}, x.end);
}
void fields(Is<ShardUse> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"parameters", Table::parameter}, x.parameters);
  f(stackField("stack"), x.stack); f(stackField("origin"), x.origin);
}
void fields(Is<Collective> auto &x, auto &&f) {
  f({"operation"}, x.operation); f({"group"}, x.group); f({"payload"}, x.payload);
  f(stackField("stack"), x.stack); f({"purpose"}, x.purpose); f({"is_async"}, x.is_async);
  f({"node", Table::node, true}, x.node); f({"peer", Table::rank, true}, x.peer); f({"tag"}, x.tag);
  f({"sends"}, x.sends); f({"receives"}, x.receives); f({"dtype"}, x.dtype);
  f({"reduction"}, x.reduction); f({"sparse"}, x.sparse); f({"gpu"}, x.gpu);
  f(stackField("origin"), x.origin); f({"carries"}, x.carries);
}
void fields(Is<Wait> auto &x, auto &&f) { f({"since"}, x.since); f({"node", Table::node, true}, x.node); }
void fields(Is<GpuUse> auto &x, auto &&f) {
  f({"role"}, x.role); f({"gpu"}, x.gpu); f({"visible"}, x.visible); f({"model"}, x.model);
  f({"is_rank"}, x.is_rank); f(stackField("stack"), x.stack);
}
void fields(Is<Raise> auto &x, auto &&f) {
  f({"origin"}, x.origin); f({"message"}, x.message); f(stackField("stack"), x.stack);
  f(stackField("cause"), x.cause);
}
void fields(Is<GradientWrite> auto &x, auto &&f) {
  f({"value"}, x.value); f({"parameters", Table::parameter}, x.parameters);
  f(stackField("stack"), x.stack);
}
void fields(Is<Update> auto &x, auto &&f) {
  f({"parameters", Table::parameter}, x.parameters); f(stackField("stack"), x.stack);
}
void fields(Is<ParameterChange> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"parameters", Table::parameter}, x.parameters);
  f(stackField("stack"), x.stack);
}
void fields(Is<JoinEdge> auto &x, auto &&f) { f({"enter"}, x.enter); f(stackField("stack"), x.stack); }
void fields(Is<Cut> auto &x, auto &&f) {
  f({"reason"}, x.reason); f({"operation"}, x.operation); f({"nodes", Table::node}, x.nodes);
  f(stackField("stack"), x.stack); f(stackField("context"), x.context);
}
void fields(Is<Segment> auto &x, auto &&f) {
  f({"node", Table::node}, x.node); f({"captured", Table::node}, x.captured);
  f(stackField("stack"), x.stack);
}
void fields(Is<Read> auto &x, auto &&f) {
  f({"parameter", Table::parameter}, x.parameter); f(stackField("stack"), x.stack);
  f({"in_forward"}, x.in_forward);
}
void fields(Is<Execution> auto &x, auto &&f) {
  f({"nodes"}, x.nodes); f({"events"}, x.events); f({"cuts"}, x.cuts);
  f({"segments"}, x.segments); f({"reads"}, x.reads); f({"explicit_updates"}, x.explicit_updates);
  f({"zeroing", Table::node}, x.zeroing); f({"shard_uses"}, x.shard_uses);
}
void fields(Is<Choice> auto &x, auto &&f) {
  f({"source"}, x.source); f(stackField("site"), x.site); f({"outcome"}, x.outcome);
  f({"by_rank"}, x.by_rank); f({"by_step"}, x.by_step); f({"evidence"}, x.evidence);
  f({"probability"}, x.probability); f({"low_quantile"}, x.low_quantile);
  f({"high_quantile"}, x.high_quantile); f({"first_only"}, x.first_only);
  f(stackField("draws"), x.draws); f({"subject"}, x.subject);
}
void fields(Is<Branch> auto &x, auto &&f) {
  f(stackField("site"), x.site); f({"taken"}, x.taken); f({"not_taken"}, x.not_taken);
  f({"last_line"}, x.last_line); f({"end_line"}, x.end_line); f({"kind"}, x.kind);
}
void fields(Is<Step> auto &x, auto &&f) {
  f({"before"}, x.before); f({"after"}, x.after); f({"execution", Table::execution}, x.execution);
  f({"number"}, x.number); f({"choices"}, x.choices); f({"branches"}, x.branches);
  f({"epoch"}, x.epoch); f({"closing"}, x.closing); f({"seed"}, x.seed);
  f({"skipped"}, x.skipped);
}
void fields(Is<ShortEpoch> auto &x, auto &&f) {
  f({"file"}, x.file); f({"line"}, x.line); f({"dataset"}, x.dataset);
  f({"real_length"}, x.real_length); f({"batches_per_step"}, x.batches_per_step);
  f({"odd_batches"}, x.odd_batches);
}
void fields(Is<Piece> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"name"}, x.name); f({"group"}, x.group); f({"is_wrapped"}, x.is_wrapped);
  f({"is_broadcast"}, x.is_broadcast); f(stackField("defined_at"), x.defined_at);
  f(stackField("model_at"), x.model_at);
}
void fields(Is<Held> auto &x, auto &&f) {
  f({"piece", Table::piece}, x.piece); f({"moment"}, x.moment); f({"digest"}, x.digest);
  f({"size"}, x.size); f(stackField("stack"), x.stack);
}
void fields(Is<Trail> auto &x, auto &&f) { f({"steps", Table::step}, x.steps); f({"values"}, x.values); }
void fields(Is<Replicas> auto &x, auto &&f) { f({"pieces"}, x.pieces); f({"trails"}, x.trails); }
void fields(Is<Remark> auto &x, auto &&f) {
  f({"message"}, x.message); f(stackField("stack"), x.stack); f({"hides_branches"}, x.hides_branches);
}
void fields(Is<Gap> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"message"}, x.message); f(stackField("stack"), x.stack);
}
void fields(Is<Graph> auto &x, auto &&f) {
  f({"front_end"}, x.front_end); f({"torch_version"}, x.torch_version); f({"files"}, x.files);
  f({"frames"}, x.frames); f({"stacks", Table::frame}, x.stacks); f({"parameters"}, x.parameters);
  f({"replicas"}, x.replicas);
  f({"attributes"}, x.attributes); f({"wrappers"}, x.wrappers); f({"executions"}, x.executions);
  f({"steps"}, x.steps); f({"starts"}, x.starts); f({"limits"}, x.limits); f({"caveats"}, x.caveats);
  f({"short_epochs"}, x.short_epochs); f({"world"}, x.world); f({"groups"}, x.groups);
  f({"coverage"}, x.coverage);
  f({"gaps"}, x.gaps); f({"training"}, x.training);
}
// clang-format on

} // namespace ddplint
