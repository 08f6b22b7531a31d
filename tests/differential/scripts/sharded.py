"""The families `sharded`, of FSDP2 and FSDP1, and `zero`, of DeepSpeed.

A unit is a module that is sharded by itself.
"""

from differential.scripts.draft import block, piece
from differential.scripts.spellings import first_rank, from_late_on, in_some_epochs, now_and_then, some_ranks

SHARDED = []


def use_deepspeed(draft):
    stage = {"stage": draft.choose(1, 2, 3), "overlap_comm": False, "param_persistence_threshold": 0}
    config = {
        "train_micro_batch_size_per_gpu": draft.batch,
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": stage | {"reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
    }
    draft.wrap = (
        f"config = {config}\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=LR)\n"
        "model, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)"
    )
    draft.engine_update = "{forward}\nmodel.backward(loss)\n{before_update}\nmodel.step()"


def shard(draft, units, library=None):
    """Shard `net.body`, the named units and the rest, each by itself."""
    if draft.family == "zero":
        use_deepspeed(draft)
        return
    listed = ", ".join(f"net.{unit}" for unit in ["body", *units])
    if (library or draft.choose("FSDP2", "FSDP1")) == "FSDP1":
        policy = f"CustomPolicy(lambda module: module in [{listed}])"
        options = f'auto_wrap_policy={policy}, device_id=torch.device("cpu"), use_orig_params=True'
        draft.wrap = f"model = FullyShardedDataParallel(net, {options})"
        return
    # Over Gloo, `init_device_mesh` makes a new group for all the ranks only if there is a GPU. ddplint
    # answers for a machine with GPUs, and the oracle has none.
    whole = 'dist.DeviceMesh.from_group(dist.group.WORLD, "cpu")'
    hybrid = 'init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))'
    mesh = draft.choose(whole, draft.world == 4 and hybrid)
    options = draft.choose("mesh=mesh", "mesh=mesh, reshard_after_forward=False")
    loop = block(f"for unit in [{listed}]:", f"fully_shard(unit, {options})")
    draft.wrap = f"mesh = {mesh}\n{loop}\nmodel = fully_shard(net, mesh=mesh)"


def flag(draft, name, by_rank):
    """A test that differs between the ranks, at once or late, or one that only changes with the step."""
    test = draft.choose(from_late_on, now_and_then)(draft)
    if by_rank:
        test = some_ranks(draft) + draft.rng.choice(["", f" and {test}"])
    draft.add("before_forward", f"{name} = {test}  # cause")
    draft.flags.append(name)


@piece(SHARDED, claims=["wrap"])
def skipped_unit(draft, faulty):
    weighs_by_zero = not faulty and draft.rng.random() < 0.5
    flag(draft, "plain", by_rank=faulty or weighs_by_zero)
    draft.add("layers", "self.extra = nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 8))")
    skips = "if not plain:  # cause\n    x = x + self.extra(x)  # cause"
    draft.add("forward", "x = x + (0.0 if plain else 1.0) * self.extra(x)" if weighs_by_zero else skips)
    shard(draft, ["extra"])


@piece(SHARDED, claims=["wrap"])
def branch_inside_a_unit(draft, faulty):
    """FSDP1 reduces a unit's gradients as one flat tensor, so it does not mind."""
    flag(draft, "plain", by_rank=faulty or draft.family != "zero")
    draft.add("layers", "self.extra = nn.Linear(8, 8)")
    draft.add("forward", "if not plain:  # cause\n    x = x + self.extra(x)  # cause")
    shard(draft, [], "FSDP2" if faulty else "FSDP1")


@piece(SHARDED, claims=["wrap"])
def units_of_one_shape(draft, faulty):
    flag(draft, "second", by_rank=faulty)
    draft.add("layers", "self.left = nn.Linear(8, 8)  # cause\nself.right = nn.Linear(8, 8)  # cause")
    draft.add("forward", "x = self.right(x) if second else self.left(x)  # cause")
    shard(draft, ["left", "right"])


@piece(SHARDED, claims=["wrap"], can_fail=False)
def spare_layer(draft, faulty):
    draft.add("layers", "self.spare = nn.Linear(8, 8)")
    shard(draft, draft.rng.choice([[], ["spare"]]))


@piece(SHARDED, claims=["wrap"])
def whole_checkpoint(draft, faulty):
    gather = "whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))"
    test, save = f"if {first_rank(draft)}:  # cause", 'torch.save(whole, "whole.pt")'
    lines = block(test, gather, save) if faulty else f"{gather}\n{block(test, save)}"
    draft.add("epoch_end", in_some_epochs(draft, lines, "dist.barrier()"))
    shard(draft, [])


@piece(SHARDED, claims=["wrap"])
def preview(draft, faulty):
    run = block("with torch.no_grad():", "sample = model(rows[:2])")
    test = f"if {some_ranks(draft)}:  # cause"
    lines = block(test, run, "print(sample)") if faulty else f"{run}\n{block(test, 'print(sample)')}"
    draft.add("epoch_end", in_some_epochs(draft, lines, "dist.barrier()"))
    shard(draft, [])
