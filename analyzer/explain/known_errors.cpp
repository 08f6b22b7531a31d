#include "explain/known_errors.h"

namespace ddplint::explain {

const Meaning kChangedInPlace{
    Symptom::changed_in_place,
    "a buffer or a parameter changed between forward and backward; it may be DDP's broadcast of "
    "buffers, such as BatchNorm's, between two forwards",
    "if the model runs twice before one backward, pass broadcast_buffers=False or use "
    "SyncBatchNorm; if not, look for an optimizer step or another write before that backward"};
const Meaning kGarbageReceived{
    Symptom::collective_mismatch,
    "the ranks ran collectives that do not match, and one took another's data for the size or the "
    "bytes of an object",
    "a smaller batch will not help: look for a collective that only some ranks ran, at or before "
    "this one"};
const Meaning kWatchdogStuck{
    Symptom::hang,
    "the job stalled, and so did NCCL's watchdog, which therefore names no collective",
    "a call into CUDA is blocked, often behind a collective that another rank never joined: see "
    "each rank's stack with `py-spy dump`, or pass the Flight Recorder's dumps"};
const Meaning kStoreTimedOut{
    Symptom::hang, "a wait in the store timed out, since another rank never wrote its key",
    "look for a rank or a node that died, is slow, or skipped init_process_group, new_group or a "
    "barrier"};
const Meaning kReducerAssert{
    Symptom::internal_assert, "a check inside DDP's reducer failed, for a reason that is not known",
    "the reducer exchanges data with the other ranks, so look first for a collective, a forward or "
    "a backward that only some ranks ran"};
const Meaning kUngathered{
    Symptom::sharding_error,
    "a weight had no data or the wrong shape; it may have been used while FSDP or ZeRO-3 had not "
    "gathered it",
    "use a parameter only inside the forward of the module that shards it, and call that module "
    "through its wrapper; elsewhere, use summon_full_params or GatheredParameters"};

namespace {

// DDP's reducer and constructor.
constexpr Meaning kWrongLayout{
    Symptom::gradient_layout,
    "DDP's reducer got a dense gradient where it expected a sparse one, or the reverse",
    "DDP expects a sparse gradient for just the weights of Embedding and EmbeddingBag with "
    "sparse=True: pass sparse=False, or use such a weight only through its module"};
constexpr Meaning kWrongDevices{
    Symptom::refused, "DDP's constructor refused the devices of the model or of device_ids",
    "move the whole model to this rank's device before the wrap, and pass that one device in "
    "device_ids; pass none for a model on the CPU or on several GPUs"};
constexpr Meaning kSyncBatchNormOnCpu{Symptom::refused, "DDP refused SyncBatchNorm on the CPU",
                                      "move the model to a GPU before the wrap, or keep BatchNorm"};
constexpr Meaning kWrapperForModel{
    Symptom::rejected_call, "the job asked DDP's wrapper for an attribute of the model inside it",
    "reach the attribute through `.module`; but call the wrapper itself for a forward that trains, "
    "or the gradients are not averaged"};

// The backend's rules.
constexpr Meaning kSparseOnNccl{Symptom::rejected_call, "NCCL cannot reduce a sparse gradient",
                                "pass sparse=False to the embedding, or give DDP a Gloo group"};
constexpr Meaning kWrongDevice{
    Symptom::rejected_call, "the backend was given a tensor that it cannot send",
    "NCCL takes only dense tensors on a GPU: move the tensor or the model there, or start the "
    "group with backend=\"cpu:gloo,cuda:nccl\"; for a sparse embedding, pass sparse=False"};
constexpr Meaning kUnlikeTensors{
    Symptom::rejected_call, "Gloo was given tensors of a device, a type or a size that it refuses",
    "give it tensors on the CPU or a CUDA device, and make those of one call alike"};
constexpr Meaning kNotContiguous{Symptom::rejected_call,
                                 "the backend was given a tensor that is not contiguous",
                                 "call .contiguous() on it before the collective"};
constexpr Meaning kUnsupported{
    Symptom::rejected_call, "the backend does not support this operation or this type of tensor",
    "use another operation or type, or run this call in a group with another backend"};
constexpr Meaning kNoGroup{
    Symptom::rejected_call, "a distributed call was made without a process group",
    "call init_process_group first, and destroy_process_group last; in a single process, leave "
    "out DDP, SyncBatchNorm and DistributedSampler"};

// Starting up.
constexpr Meaning kPortTaken{Symptom::setup_failed, "the store could not listen on its port",
                             "end the earlier job that holds it, or choose another MASTER_PORT"};
constexpr Meaning kStoreUnreachable{
    Symptom::setup_failed, "a rank or a launcher could not reach the store",
    "check that rank 0 started and is alive, and that every node has the same MASTER_ADDR and "
    "MASTER_PORT and can reach them"};
constexpr Meaning kNodesMissing{
    Symptom::setup_failed, "too few nodes joined torchrun's rendezvous in time",
    "start every node with the same --nnodes, --rdzv-id and --rdzv-endpoint"};
constexpr Meaning kNoLauncher{
    Symptom::setup_failed, "init_process_group lacks the variables that a launcher sets",
    "start the script with torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"};
constexpr Meaning kSharedGpu{
    Symptom::setup_failed, "two ranks use the same GPU, which NCCL refuses",
    "call torch.cuda.set_device(local_rank) first, and start no more ranks than there are GPUs"};
constexpr Meaning kAbsentGpu{
    Symptom::setup_failed, "a rank named a GPU that it cannot see",
    "choose the GPU by LOCAL_RANK and not by RANK, count from 0 within CUDA_VISIBLE_DEVICES, and "
    "start no more ranks on a node than it has GPUs"};
constexpr Meaning kNoNccl{Symptom::setup_failed,
                          "the job asked for NCCL, and this torch was built without it",
                          "install a CUDA build of torch on Linux, or pass backend=\"gloo\""};
constexpr Meaning kStartedTwice{
    Symptom::setup_failed, "init_process_group was called while the default group existed",
    "a framework may have started it already: call it only if not dist.is_initialized(), or call "
    "destroy_process_group first"};
constexpr Meaning kGlooUnconnected{Symptom::setup_failed,
                                   "Gloo could not connect the ranks to each other",
                                   "set GLOO_SOCKET_IFNAME to an interface that all nodes share, "
                                   "and check that no rank died first"};
constexpr Meaning kNcclFailed{
    Symptom::backend_error, "NCCL itself failed, and this error does not say why",
    "run again with NCCL_DEBUG=INFO and read its first warning; the usual causes are the network "
    "interface, too little shared memory, the driver, and the death of another rank"};

// FSDP and DeepSpeed.
constexpr const char *kRunModulesAlike =
    "run the same modules in the same order on every rank; where a rank has no data for one, run "
    "it on an empty or a dummy batch, or shard its parent as one unit";
constexpr Meaning kFsdpOrder{
    Symptom::collective_mismatch,
    "the ranks ran different modules, so FSDP gathered different parameters", kRunModulesAlike};
constexpr Meaning kZeroOrder{Symptom::collective_mismatch,
                             "the ranks ran different modules, and DeepSpeed's ZeRO-3 noticed",
                             kRunModulesAlike};
constexpr Meaning kFsdpMixedUnit{
    Symptom::sharding_error,
    "the parameters or gradients of one FSDP unit differ in type or device",
    "give them one type and device before sharding, or shard the odd ones as a unit of their own"};
constexpr Meaning kFsdpPartlyFrozen{Symptom::sharding_error,
                                    "one FSDP unit has both frozen and trainable parameters",
                                    "pass use_orig_params=True, or wrap the trainable ones apart"};
constexpr Meaning kFsdpScalar{Symptom::sharding_error, "FSDP cannot shard a scalar parameter",
                              "give it the shape (1,)"};
constexpr Meaning kFsdpRootSkipped{
    Symptom::sharding_error, "an inner FSDP module ran before the outermost one",
    "call the outermost module first, and before any generate or state_dict of a part"};
constexpr Meaning kFsdpUngathered{
    Symptom::sharding_error,
    "a sharded tensor met an ordinary one; under FSDP, a parameter was used while not gathered",
    "use a parameter only inside the forward of the module that shards it, or declare the method "
    "with register_fsdp_forward_method; shard tied parameters together"};
constexpr Meaning kFsdpTied{Symptom::sharding_error, "a tied parameter is in two FSDP units",
                            "shard the modules that share it in one call"};
constexpr Meaning kFsdpReplaced{
    Symptom::sharding_error, "a parameter or its gradient was replaced after FSDP had sharded it",
    "resize, tie and load parameters before the wrap, or inside summon_full_params"};
constexpr Meaning kFsdpMisplaced{
    Symptom::sharding_error, "FSDP found parameters on another device than it works on",
    "call torch.cuda.set_device(local_rank) before sharding; give a model on the meta device "
    "memory with to_empty; do not move one that is offloaded"};
constexpr Meaning kFsdpState{
    Symptom::sharding_error, "FSDP's hooks ran in an order that it does not expect",
    "look for an error that was caught in the middle of a step, or for a module that runs in "
    "several reentrant checkpoints; pass use_reentrant=False"};
constexpr Meaning kZeroReducedTwice{
    Symptom::sharding_error, "DeepSpeed got a parameter's gradient twice in one backward",
    "pass use_reentrant=False to checkpoint, since a parameter in several reentrant checkpoints "
    "gets one from each; and run backward through the engine"};
constexpr Meaning kZeroUnused{
    Symptom::sharding_error, "a parameter got no gradient, which ZeRO was set to refuse",
    "freeze or remove the parameters that the loss does not use; if all ranks leave out the same "
    "ones, set ignore_unused_parameters in zero_optimization"};
constexpr Meaning kZeroTrace{
    Symptom::sharding_error, "ZeRO-3 prefetched for another order of modules than the one that ran",
    "mark modules whose children run conditionally with set_z3_leaf_modules, or set "
    "stage3_prefetch_bucket_size to 0"};
constexpr Meaning kZeroNotReady{
    Symptom::sharding_error, "ZeRO-3 found a parameter that was not gathered, or still in use",
    "create, resize and replace parameters only before deepspeed.initialize or under "
    "GatheredParameters; if the modules that run vary between steps, set "
    "stage3_prefetch_bucket_size to 0"};
constexpr Meaning kZeroNoSync{Symptom::sharding_error,
                              "no_sync cannot be used when ZeRO shards the gradients",
                              "leave accumulation to DeepSpeed's gradient_accumulation_steps"};
constexpr Meaning kZeroBatch{
    Symptom::sharding_error, "DeepSpeed's batch sizes do not fit the number of ranks",
    "leave train_batch_size out of the configuration, and check that all ranks were launched"};
constexpr Meaning kZeroOverflow{Symptom::sharding_error,
                                "the gradients overflowed at every loss scale that DeepSpeed tried",
                                "train in bf16, or find the first step whose loss is not finite"};

constexpr KnownError kKnownErrors[] = {
    {"Expected variable to have sparse gradient", &kWrongLayout},
    {"Expected variable to have dense gradient", &kWrongLayout},
    {"input module must be on the same type of devices", &kWrongDevices},
    {"device_ids and output_device arguments only work with", &kWrongDevices},
    {"device_ids can only be None or contain a single element", &kWrongDevices},
    {"SyncBatchNorm layers only work with", &kSyncBatchNormOnCpu},
    {"'DistributedDataParallel' object has no attribute", &kWrapperForModel},

    {"NCCL does not support all_reduce with sparse tensors", &kSparseOnNccl},
    {"Tensors must be CUDA and dense", &kWrongDevice},
    {"No backend type associated with device type", &kWrongDevice},
    {"invalid tensor type at index", &kUnlikeTensors},
    {"invalid tensor size at index", &kUnlikeTensors},
    {"Tensors must be contiguous", &kNotContiguous},
    {"Tensors must be non-overlapping and dense", &kNotContiguous},
    {"data type is not supported for NCCL process group", &kUnsupported},
    {"Cannot use ReduceOp.", &kUnsupported},
    {"ProcessGroupNCCL does not support", &kUnsupported},
    {"ProcessGroupGloo does not support", &kUnsupported},
    {"monitored_barrier is only implemented for GLOO", &kUnsupported},
    {"Default process group has not been initialized", &kNoGroup},

    {"server socket has failed to listen on any local", &kPortTaken},
    {"client socket has timed out after", &kStoreUnreachable},
    {"client socket has failed to connect to any network address", &kStoreUnreachable},
    {"The connection to the C10d store has failed", &kStoreUnreachable},
    {"api.RendezvousTimeoutError", &kNodesMissing},
    {"rendezvous: environment variable", &kNoLauncher},
    {"Duplicate GPU detected", &kSharedGpu},
    {"invalid device ordinal", &kAbsentGpu},
    {"doesn't have NCCL built in", &kNoNccl},
    {"initialize the default process group twice", &kStartedTwice},
    {"connectFullMesh failed", &kGlooUnconnected},
    {"NCCL error in:", &kNcclFailed},
    {"ncclSystemError:", &kNcclFailed},
    {"ncclInternalError:", &kNcclFailed},
    {"ncclUnhandledCudaError:", &kNcclFailed},
    {"ncclInvalidUsage:", &kNcclFailed},
    {"ncclInvalidArgument:", &kNcclFailed},

    {"Forward order differs across ranks", &kFsdpOrder},
    {"Must flatten tensors with uniform dtype", &kFsdpMixedUnit},
    {"Must flatten tensors on the same device", &kFsdpMixedUnit},
    {"FSDP expects uniform original parameter dtype", &kFsdpMixedUnit},
    {"FSDP reduce-scatter expects uniform gradient dtype", &kFsdpMixedUnit},
    {"FSDP only supports single device modules", &kFsdpMixedUnit},
    {"Must flatten tensors with uniform requires_grad", &kFsdpPartlyFrozen},
    {"doesn't support scalar parameters", &kFsdpScalar},
    {"Non-root FSDP instance's _is_root should not have been set", &kFsdpRootSkipped},
    {"state has already been lazily initialized for", &kFsdpRootSkipped},
    {"got mixed torch.Tensor and DTensor", &kFsdpUngathered},
    {"already managed by another FSDP group", &kFsdpTied},
    {"Cannot writeback when the", &kFsdpReplaced},
    {"FSDP does not support changing the parameters between", &kFsdpReplaced},
    {"FSDP parameters should be materialized", &kFsdpMisplaced},
    {"An FSDP-managed module unexpectedly has parameters on", &kFsdpMisplaced},
    {"An FSDP-managed module with parameter CPU offloading", &kFsdpMisplaced},
    {"Inconsistent compute device and device_id on rank", &kFsdpMisplaced},
    {"Expects BACKWARD_PRE or BACKWARD_POST state", &kFsdpState},
    {"Expects storage to be allocated", &kFsdpState},
    {"Expects storage to be freed", &kFsdpState},
    {"expected to be in states [", &kFsdpState},

    {"Detected a disagreement on list", &kZeroOrder},
    {"Gradient computed twice for this partition", &kZeroReducedTwice},
    {"has already been reduced", &kZeroReducedTwice},
    {"This assert indicates that your module has parameters that were not used", &kZeroUnused},
    {"tracing error at step", &kZeroTrace},
    {"Cannot partition a param in flight", &kZeroTrace},
    {"still have inflight params", &kZeroTrace},
    {"AssertionError: {'id':", &kZeroNotReady},
    {"no_sync context manager is incompatible with gradient partitioning", &kZeroNoSync},
    {"Check batch related parameters", &kZeroBatch},
    {"Current loss scale already at minimum", &kZeroOverflow},
};

} // namespace

std::span<const KnownError> knownErrors() { return kKnownErrors; }

} // namespace ddplint::explain
