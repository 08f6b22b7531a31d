// What a front end knows about a job. It holds facts only: nothing here says whether DDP fails.
// docs/graph-format.md describes the file form, whose fields have the same names.
#pragma once

#include "graph/id.h"
#include "graph/replicas.h"
#include "graph/sharding.h"
#include "graph/training.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ddplint {

struct File {
  std::string path;
  bool library = false;      ///< Installed, so not the user's to edit.
  bool is_transient = false; ///< The job wrote it, so it is gone with the sandbox.
};

/// Lines and columns count from 1; column 0 means unknown, and `end_column` is one past the end.
struct Frame {
  Id file = kNone;
  int line = 0;
  int column = 0;
  int end_column = 0;
  std::string function;
  std::string text; ///< The source line, since an archive outlives its sources.
};

/// Frames, innermost first. torch's own are left out.
using Stack = std::vector<Id>;

/// One accumulator node. A cast or a replacement makes a new one under the same name.
struct Parameter {
  enum class Owner : std::uint8_t {
    model,           ///< `named_parameters()` lists it.
    plain_container, ///< The model holds it in an ordinary list or dict.
    outside,         ///< Not part of the model, like the weights of a loss.
  };
  std::string name;
  Owner owner = Owner::model;
  bool sparse = false;  ///< DDP expects a sparse gradient.
  bool lazy = false;    ///< Not yet initialized at the wrap.
  Id frozen_at = kNone; ///< The stack that froze it before the wrap.
  std::int64_t bytes = 0;
  /// It is no replica: a library shards it, or DDP ignores it and it starts with other values.
  bool is_shard = false;
  std::string dtype; ///< Each has buckets of its own.
};

/// A submodule or parameter as its owner names it, such as `encoder.head` or `encoder.token`.
struct Attribute {
  std::string name;
  Id defined_at = kNone;
  Id guard = kNone;   ///< The stack of the branch that kept every use from running.
  Id mention = kNone; ///< The stack of the use behind that branch.
};

enum class Setting : std::uint8_t { plain, find_unused_parameters, static_graph };
inline constexpr std::array kSettings{Setting::plain, Setting::find_unused_parameters,
                                      Setting::static_graph};

/// The world that the job was launched in.
struct World {
  int size = 2;
  int ranks_per_node = 2;
  /// Those that were run, in ascending order. Each of the others is taken to do as one of these.
  /// Wherever the graph or the engine speaks of a rank, it means a position in this list.
  std::vector<int> ranks{0, 1};
  /// An evaluation of one of these lengths had a round more than others where it was cut short.
  std::vector<std::int64_t> longer_evaluations;
  /// No evaluation of up to so many rounds was cut short.
  std::int64_t longest_whole_evaluation = 0;
  /// None was cut to fewer rounds.
  std::int64_t shortest_cut_evaluation = 0;
};

/// How far a script was followed.
struct Coverage {
  bool ended = false;      ///< Some run reached its last line.
  std::int64_t epochs = 0; ///< The last one whose end was crossed, counting from 1.
  int launch = 1;          ///< Which of its command's launches this is.
  int launches = 1;
};

/// A process group. One that is not listed has every rank, and a backend that takes anything.
struct Group {
  enum class Backend : std::uint8_t { any, gloo, nccl };
  std::string id;
  /// torch's, from the order in which a rank makes its groups. Groups of one name share a store.
  std::string name;
  std::vector<Id> members;
  Backend backend = Backend::any;
};

/// One DistributedDataParallel object, or a model under another strategy.
struct Wrapper {
  std::vector<Id> parameters;  ///< In DDP's order: the position is the index that its errors print.
  std::vector<Id> ignored;     ///< Trainable, but on the ignore list.
  bool follows_setting = true; ///< False when the job built it and so chose `setting` itself.
  Setting setting = Setting::plain;
  bool broadcast_buffers = true;
  bool differs_by_rank = false; ///< The ranks pass it parameters of different number or shape.
  Id stack = kNone;
  std::vector<std::string> built_by; ///< The packages that led to its constructor, innermost first.
  std::string group;
  /// The size of each bucket in bytes; the last one holds for all further buckets.
  std::vector<std::int64_t> bucket_limits;
  /// Dynamo's, which all-reduces each gradient from a hook. Those are recorded as collectives.
  bool python_reducer = false;
  Strategy strategy = Strategy::ddp;
};

/// An autograd node: either an operation or a parameter's accumulator.
/// Among nodes that are ready, autograd runs the one with the highest id first.
struct Node {
  std::vector<Id> next; ///< The nodes that it passes gradient to.
  Id parameter = kNone;
};

/// A tensor that requires grad, in what a forward returned.
struct Output {
  std::string path;      ///< From the return value, such as `[1].logits`.
  Id node = kNone;       ///< Reached only through this output, unless it is a bare parameter.
  bool searched = true;  ///< In containers that the unused-parameter search opens.
  bool sunk = true;      ///< In containers that DDP's sink opens.
  std::string hidden_by; ///< The type of the first container that one of the two cannot open.
};

struct Forward {
  /// A job can also call single parts of DDP's forward on the reducer, as Lightning does.
  enum class Part : std::uint8_t {
    whole,
    rebuild_buckets,
    prepare_for_backward, ///< `outputs` are the tensors that it was given.
    delay_all_reduce,     ///< What the sink does in static_graph's first backward.
    shadow_reduction,     ///< A rank at the end of a `Join` answers the others' reduction.
  };
  Part part = Part::whole;
  Id wrapper = 0;
  bool grad_enabled = true;
  bool sync = true; ///< False under `no_sync`.
  /// The sizes by dtype of the buffers, from a front end that does not record their broadcast.
  std::string buffers;
  std::vector<Output> outputs;
  Id stack = kNone;
  Id returned_at = kNone;
  Id unsynced_at = kNone;   ///< The stack that turned `sync` off.
  Id buffer_set_at = kNone; ///< The stack that last assigned a buffer during training.
  Id compiled_at = kNone;   ///< The stack of a `torch.compile` that joined the outputs' gradients.
};

/// One run of the autograd engine.
struct Run {
  enum class Kind : std::uint8_t { backward, grad };
  Kind kind = Kind::backward;
  std::vector<Id> roots;
  bool restricted = false;   ///< It was given `inputs=`.
  std::vector<Id> inputs;    ///< Nodes.
  std::vector<Id> undefined; ///< Parameters whose hook fired without a gradient.
  std::vector<Id> sparse;    ///< Parameters whose gradient was sparse.
  Id segment = kNone;        ///< For an inner run, the node that started it.
  std::vector<Run> inner;
  Id stack = kNone;
};

/// Memory that is not a GPU's, for a field that holds a GPU's index.
inline constexpr int kHost = -2;

/// A collective, or a message: `send` or `recv`.
struct Collective {
  /// Who issues it. All but the job's are torch's own doing.
  enum class Purpose : std::uint8_t { job, constructor, buffers, batch_norm, join, new_group };
  std::string operation;
  std::string group;
  std::string payload; ///< The dtypes and sizes that the ranks must agree on.
  Id stack = kNone;
  Purpose purpose = Purpose::job;
  bool is_async = false; ///< The rank goes on until a Wait.
  Id node = kNone;       ///< What autograd was running, if this is issued inside a backward.
  Id peer = kNone;       ///< Of a message; kNone for any rank.
  int tag = 0;
  /// For all_to_all, the bytes for and from each member.
  std::vector<std::int64_t> sends, receives;
  std::string dtype;
  std::string reduction;
  bool sparse = false;
  std::optional<int> gpu; ///< Where the tensors are, if that is known: kHost, or a GPU of the node.
  Id origin = kNone;      ///< The stack that last set the buffers, for their broadcast.
  std::vector<Portion> carries; ///< In ascending order. What is not listed may hold anything.
};

/// The rank waits for an asynchronous collective.
struct Wait {
  int since = 0;   ///< How many collectives it has issued after that one.
  Id node = kNone; ///< As for a collective.
};

/// The job names a GPU.
struct GpuUse {
  enum class Role : std::uint8_t { selected, device_ids };
  Role role = Role::selected;
  int gpu = 0;
  int visible = kNone;      ///< How many GPUs the job left in CUDA_VISIBLE_DEVICES, if it set that.
  std::optional<int> model; ///< For `device_ids`, where the parameters are, if that is known.
  bool is_rank = false; ///< `gpu` is the rank in the whole launch, and not that within the node.
  Id stack = kNone;
};

/// A rank raised, and none of capture's shortcuts or stand-ins can be the cause.
struct Raise {
  enum class Origin : std::uint8_t {
    distributed,
    compiler,
    sharding, ///< A check of FSDP's or DeepSpeed's.
    shard,    ///< An operator that was given a shard.
    wrapper,  ///< The job took DDP's wrapper for the model in it.
    rank,     ///< Any error that the first rank does not have.
  };
  Origin origin = Origin::distributed;
  std::string message;
  Id stack = kNone;
  Id cause = kNone; ///< The stack of the `torch.compile`.
};

/// The job itself writes `.grad`.
struct GradientWrite {
  enum class Value : std::uint8_t { none, agreed, local };
  Value value = Value::none;
  std::vector<Id> parameters;
  Id stack = kNone;
};

/// An optimizer consumes these parameters' gradients.
struct Update {
  std::vector<Id> parameters;
  Id stack = kNone;
};

struct ParameterChange {
  enum class Kind : std::uint8_t { freeze, thaw, cast, replace, create };
  Kind kind = Kind::freeze;
  std::vector<Id> parameters; ///< For a cast or a replacement, the old and the new ones.
  Id stack = kNone;
};

/// A `Join` context opens or closes, in a graph of format 1, which lacks its collectives.
struct JoinEdge {
  bool enter = true;
  Id stack = kNone;
};

using Event = std::variant<Forward, Run, Collective, GradientWrite, Update, ParameterChange,
                           JoinEdge, Wait, GpuUse, Raise>;

/// A place where a value that carries gradient is used and its result carries none.
struct Cut {
  enum class Reason : std::uint8_t {
    operation, ///< `detach`, `argmax`, a comparison, `type_as`...
    no_grad,
    checkpoint, ///< A reentrant segment none of whose inputs requires grad.
    function,   ///< A custom Function.
  };
  Reason reason = Reason::operation;
  std::string operation;
  std::vector<Id> nodes; ///< Of the values that lose their gradient here.
  Id stack = kNone;
  Id context = kNone; ///< For `no_grad`, the stack that turned gradients off.
};

/// A custom Function that uses values which are not its arguments, as a reentrant checkpoint does.
struct Segment {
  Id node = kNone;
  std::vector<Id> captured; ///< Nodes; they stand in for an inner run that was never observed.
  Id stack = kNone;
};

/// The first use of a parameter's value.
struct Read {
  Id parameter = kNone;
  Id stack = kNone;
  bool in_forward = true; ///< Inside a call of a wrapper.
};

/// What one rank does in one step. Every `.grad` is None when it starts.
struct Execution {
  std::vector<Node> nodes;
  std::vector<Event> events;
  std::vector<Cut> cuts;
  std::vector<Segment> segments;
  std::vector<Read> reads;
  /// Only an Update consumes a gradient. Otherwise the end of the step does too.
  bool explicit_updates = false;
  std::vector<Id> zeroing; ///< Nodes that multiply by the number 0, and so pass on only zeros.
  std::vector<ShardUse> shard_uses;
};

/// One thing that could have gone another way.
struct Choice {
  enum class Source : std::uint8_t { configuration, rank, step, chance, data, clock, exchange };
  /// Ordered from strong to weak.
  enum class Evidence : std::uint8_t { proven, observed, steered, invented, forced };
  Source source = Source::chance;
  Id site = kNone; ///< A stack.
  std::string outcome;
  bool by_rank = true; ///< If false, two ranks that both make this choice make it alike.
  bool by_step = true;
  Evidence evidence = Evidence::observed;
  double probability = -1; ///< Of this outcome at one draw; negative when unknown.
  /// To repeat the outcome, confine the draw to this part of its distribution.
  double low_quantile = 0;
  double high_quantile = 1;
  bool first_only = false; ///< Only the draw's first element is confined.
  std::vector<Id> draws;   ///< For a test, the stacks of the draws that it is known to read.
  std::string subject;     ///< For a test of a value against a limit, a digest of the two.
};

/// How often an `if` or a loop test went each way in a step.
struct Branch {
  /// An `exit` holds a `break`, `continue` or `return`.
  enum class Kind : std::uint8_t { test, loop, exit, raise };
  Id site = kNone; ///< A stack.
  int taken = 0;
  int not_taken = 0;
  int last_line = 0; ///< Of the function that holds it; 0 when unknown.
  int end_line = 0;  ///< Of the statement, with its `else`; 0 when unknown.
  Kind kind = Kind::test;
};

/// One way to get from a state to the next. A state is a number: what a step leaves to later ones.
struct Step {
  Id before = 0;
  Id after = 0;
  Id execution = kNone;
  std::int64_t number = 0; ///< Counting from 1; 0 when it can be any step.
  std::vector<Choice> choices;
  std::vector<Branch> branches; ///< Only those that do not always go one way.
  /// Counting from 0. Set where epochs were shortened, and so `number` was.
  std::int64_t epoch = -1;
  bool closing = false; ///< What a script does after its last update.
  /// Of the global generators as the step began. A script's is added to their state, unless 0.
  std::int64_t seed = kNone;
  std::int64_t skipped = 0; ///< By how many steps, or shortened epochs, the counters jumped first.
};

/// How a script's DataLoader was cut short in the steps that have an `epoch`.
struct ShortEpoch {
  std::string file; ///< With `line` and the class of the `dataset`, this names the loader.
  int line = 0;
  std::string dataset;
  std::int64_t real_length = kNone;
  int batches_per_step = 1;
  std::vector<int> odd_batches; ///< The position of the first batch of each further kind.
};

/// A remark of a front end that is part of the engine. In `limits` it means that it gave up.
struct Remark {
  std::string message;
  Id stack = kNone;
  bool hides_branches = false; ///< Of a caveat: real training may take branches that no step took.
};

/// Something that capture did not look at, or looked at in another form. gaps.h says what follows.
struct Gap {
  enum class Kind : std::uint8_t {
    unmodelled,   ///< An option or a call of which the engine knows nothing.
    budget,       ///< Trials, thresholds or ranks were left out.
    stopped,      ///< The time ran out, or the user pressed Ctrl-C.
    raised,       ///< The job raised, so what comes after was not run.
    declined,     ///< A check of the job's own fired over a steered draw or a jump.
    not_forced,   ///< A test on data was not tried the other way.
    not_reached,  ///< Part of the schedule was neither run nor jumped to.
    eval_mode,    ///< A module that trains was left in eval mode.
    data_ran_out, ///< The job's own data ended.
    stand_in,     ///< Something was replaced by a thing with the same gradient flow.
    compiled,     ///< `torch.compile` was traced, and nothing was compiled.
  };
  Kind kind = Kind::unmodelled;
  std::string message;
  Id stack = kNone;
};

struct Graph {
  enum class FrontEnd : std::uint8_t { eager, torchscript, script };
  FrontEnd front_end = FrontEnd::eager;
  std::string torch_version;

  std::vector<File> files;
  std::vector<Frame> frames;
  std::vector<Stack> stacks;

  std::vector<Parameter> parameters;
  std::vector<Attribute> attributes;
  std::vector<Wrapper> wrappers; ///< The first one wraps the job's model.

  std::vector<Execution> executions;
  std::vector<Step> steps;
  /// The ranks' first states, for each configuration that the job can be launched in.
  std::vector<std::vector<Id>> starts;
  World world;
  Coverage coverage;
  Replicas replicas;
  std::vector<Group> groups;
  std::vector<Gap> gaps;

  std::vector<ShortEpoch> short_epochs;
  Training training;

  std::vector<Remark> limits;
  std::vector<Remark> caveats;
};

/// The spelling in reports and files: `default`, `find_unused_parameters` or `static_graph`.
const char *name(Setting setting);
const char *name(Choice::Source source);
const char *name(Choice::Evidence evidence);

/// If not, the settings mean nothing, and all have one verdict.
bool usesDdp(const Graph &graph);
/// DDP if any wrapper is, and else that of the first.
Strategy strategyOf(const Graph &graph);

/// Null for one that is not listed.
const Group *findGroup(const Graph &graph, const std::string &id);
std::vector<Id> membersOf(const Graph &graph, const std::string &group);

/// The innermost frame of a stack, or null for kNone and for an empty stack.
const Frame *siteOf(const Graph &graph, Id stack);

} // namespace ddplint
