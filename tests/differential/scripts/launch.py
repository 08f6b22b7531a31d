"""The `launch` family: faults that show only on some rank, or late, and end in a crash or a hang."""

from differential.scripts.draft import block, piece
from differential.scripts.spellings import (
    agreed,
    exchange,
    first_rank,
    from_late_on,
    in_some_epochs,
    now_and_then,
    some_ranks,
)

LAUNCH = []
FIND_UNUSED = "find_unused_parameters=True"


def on_some_ranks(test, faulty, together, alone):
    """All ranks must run `together`. The fault is to put it under the test with `alone`."""
    if faulty:
        return block(f"if {test}:  # cause", together, alone)
    return together + "\n" + block(f"if {test}:", alone)


@piece(LAUNCH)
def logged_loss(draft, faulty):
    lines = on_some_ranks(some_ranks(draft), faulty, exchange(draft, "loss.detach()"), "print(shared)")
    if draft.rng.random() < 0.7:
        draft.add("after_step", block(f"if {now_and_then(draft)}:", lines))
    else:
        draft.add("epoch_end", in_some_epochs(draft, lines))


@piece(LAUNCH)
def saving(draft, faulty):
    save = 'torch.save(net.state_dict(), f"weights{rank}.pt")'
    test = some_ranks(draft)
    if draft.rng.random() < 0.5:
        lines = block(f"if {test}:  # cause", save, faulty and "dist.barrier()")
        lines += "" if faulty else "\ndist.barrier()"
    else:
        leave = block("if not wanted:  # cause", "return  # cause")
        body = [leave, save, "dist.barrier()"] if faulty else ["dist.barrier()", leave, save]
        draft.add("definitions", block("def save(net, rank, wanted):", *body))
        lines = f"save(net, rank, {test})  # cause"
    if draft.rng.random() < 0.5:
        draft.add("after_step", block(f"if {now_and_then(draft)}:", lines))
    else:
        draft.add("epoch_end", in_some_epochs(draft, lines))


@piece(LAUNCH, fits=lambda draft: draft.total < 500)
def saving_by_the_clock(draft, faulty):
    clock = draft.choose("time.time()", "time.monotonic()", "time.perf_counter()")
    saved_at = draft.variable("saved_at", clock)
    draft.add("after_step", f"overdue = {clock} - {saved_at} > {draft.choose('600', '5 * 60')}  # cause")
    if not faulty:
        draft.add("after_step", agreed(draft, "overdue"))
    save = block(f"if {first_rank(draft)}:", 'torch.save(net.state_dict(), "latest.pt")')
    draft.add("after_step", block("if overdue:  # cause", save, "dist.barrier()", f"{saved_at} = {clock}"))


@piece(LAUNCH, fits=lambda draft: draft.epochs > 1, claims=["rewinds"])
def resuming(draft, faulty):
    load = 'torch.load("checkpoint.pt") if os.path.exists("checkpoint.pt") else None'
    on_first_rank = f"saved = None\nif {first_rank(draft)}:  # cause\n    saved = {load}  # cause"
    share = "\nbox = [saved]\ndist.broadcast_object_list(box)\nsaved = box[0]"
    draft.resume = draft.text(
        on_first_rank if faulty else draft.choose(f"saved = {load}", on_first_rank + share)
    )


@piece(LAUNCH, claims=["buffers"])
def validation(draft, faulty):
    draft.add(
        "data",
        f"held_out = torch.randn({2 * draft.world + 1}, 8, generator=torch.Generator().manual_seed(1))",
    )
    form = draft.choose("one rank", "one rank, buffers", "all ranks")
    if form == "all ranks":
        # The first rank has one batch more, which matters only if each batch has a collective.
        draft.add("data", "val_loader = DataLoader(held_out[rank::world], batch_size=2)  # cause")
        share = exchange(draft, "error")
        loop = block("for v in val_loader:  # cause", "error += model(v).square().sum()", faulty and share)
        lines = ["error = torch.zeros(())", block("with torch.no_grad():", loop), not faulty and share]
    else:
        has_buffers = form == "one rank, buffers"
        if has_buffers:
            draft.add("layers", 'self.register_buffer("gain", torch.ones(8))')
            draft.add("forward", "x = x * self.gain")
        callee = "model" if faulty else draft.choose("model.module", "net", not has_buffers and "model")
        measure = block("with torch.no_grad():", f"error = {callee}(held_out).square().mean()")
        share = faulty and not has_buffers and exchange(draft, "error")
        lines = [block(f"if {some_ranks(draft)}:  # cause", measure, share, "print(error)"), "dist.barrier()"]
    draft.add("epoch_end", in_some_epochs(draft, "model.eval()", *filter(None, lines), "model.train()"))


@piece(LAUNCH, fits=lambda draft: draft.epochs > 3, claims=["stops", "rewinds"], masks=True)
def early_stopping(draft, faulty):
    best, stale = draft.variable("best", "math.inf"), draft.variable("stale", "0")
    count = block(
        f"if {first_rank(draft)}:  # cause",
        f"{stale} = 0 if loss.item() < {best} - 0.9 else {stale} + 1  # cause",
        f"{best} = min({best}, loss.item())",
    )
    draft.add("last", f"{count}\nstop = {stale} >= {draft.epochs * 2 // 3}  # cause")
    if not faulty:
        draft.add("last", agreed(draft, "stop"))
    draft.add("last", "if stop:  # cause\n    break  # cause")


@piece(LAUNCH, claims=["stops"], masks=True)
def step_budget(draft, faulty):
    spent, done = from_late_on(draft), draft.variable("done", "False")
    if faulty:
        test = some_ranks(draft)
        draft.add("last_in_step", f"if {test} and {spent}:  # cause\n    {done} = True\n    break  # cause")
    else:
        draft.add("last_in_step", f"if {spent}:\n    {done} = True\n    break")
    draft.add("last", f"if {done}:  # cause\n    break  # cause")


@piece(LAUNCH, claims=["update"], masks=True)
def skipped_batch(draft, faulty):
    draft.add("rows", f"rows[{draft.rng.randrange(draft.steps * draft.batch)}] = 1000.0")
    draft.add("before_forward", "corrupt = bool(x.abs().max() > 100)  # cause")
    if not faulty:
        draft.add("before_forward", agreed(draft, "corrupt"))
    draft.add("before_forward", "if corrupt:  # cause\n    continue  # cause")
    draft.add("epoch_end", "dist.barrier()")


@piece(LAUNCH, fits=lambda draft: draft.total < 500)
def logged_by_chance(draft, faulty):
    seed = draft.choose("rank", "100 + rank") if faulty else "100"
    coin, draw = draft.choose(
        (f"random.Random({seed})", "coin.random()"),
        (f"torch.Generator().manual_seed({seed})", "torch.rand((), generator=coin)"),
    )
    draft.add("before_loop", f"coin = {coin}  # cause")
    draft.add("after_step", block(f"if {draw} < 0.4:  # cause", exchange(draft, "loss.detach()")))


def optional_layer(draft, faulty, test):
    """A layer that is left out where `test` holds."""
    draft.add("layers", "self.extra = nn.Linear(8, 8)")
    draft.add("before_forward", f"plain = {test}  # cause")
    draft.flags.append("plain")
    skips = draft.choose(
        "if not plain:  # cause\n    x = x + self.extra(x)  # cause",
        "x = x if plain else self.extra(x)  # cause",
    )
    if faulty:
        draft.add("forward", skips)
    elif draft.rng.random() < 0.4:
        draft.add("forward", skips)
        draft.wrap_options.append(FIND_UNUSED)
    else:
        keeps = draft.choose(
            "x = x + (0.0 if plain else 1.0) * self.extra(x)",
            "x = self.extra(x)\nif not plain:\n    x = nn.functional.dropout(x, 0.1, self.training)",
        )
        draft.add("forward", keeps)


@piece(LAUNCH, claims=["unused"])
def layer_on_a_schedule(draft, faulty):
    optional_layer(draft, faulty, from_late_on(draft))


@piece(LAUNCH, claims=["unused", "update"])
def layer_left_out_now_and_then(draft, faulty):
    optional_layer(draft, faulty, now_and_then(draft))


@piece(LAUNCH, claims=["unused"])
def layer_left_out_on_some_ranks(draft, faulty):
    test = some_ranks(draft)
    optional_layer(draft, faulty, test if draft.rng.random() < 0.5 else f"{test} and {from_late_on(draft)}")


@piece(LAUNCH, claims=["unused"])
def frozen_on_a_schedule(draft, faulty):
    test = f"if {from_late_on(draft)}:  # cause"
    if faulty:
        draft.add("before_forward", block(test, "net.body.requires_grad_(False)  # cause"))
    else:
        draft.add("before_update", block(test, "net.body.zero_grad()"))


@piece(LAUNCH, claims=["unused"], fits=lambda draft: draft.total < 100)
def experts(draft, faulty):
    work = "y[taken] = expert(x[taken]) * share[taken, None]  # cause"
    if faulty or draft.rng.random() < 0.4:
        work = block(f"if {draft.choose('taken.any()', 'taken.sum() > 0')}:  # cause", work)
        draft.wrap_options += [] if faulty else [FIND_UNUSED]
    constructor = block(
        "def __init__(self):",
        "super().__init__()",
        "self.router = nn.Linear(8, 3)",
        "self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))\n",
    )
    forward = block(
        "def forward(self, x):",
        "share, choice = self.router(x).softmax(1).max(1)",
        "y = torch.zeros_like(x)",
        block("for number, expert in enumerate(self.experts):", "taken = choice == number", work),
        "return x + y",
    )
    draft.add("definitions", block("class Routed(nn.Module):", constructor, forward))
    draft.add("layers", f"self.routed = nn.Sequential(*(Routed() for _ in range({draft.choose(1, 2, 6)})))")
    draft.add("forward", "x = self.routed(x)")


def make_teams(draft):
    """Define `teams`, two lists that hold each rank once."""
    teams = draft.choose(
        "[list(range(0, world, 2)), list(range(1, world, 2))]",
        "[list(range(world // 2)), list(range(world // 2, world))]",
        draft.nodes > 1 and f"[list(range(at, at + {draft.per_node})) for at in (0, {draft.per_node})]",
    )
    draft.add("setup", f"teams = {teams}")


EVERY_RANK_MAKES_EVERY_GROUP = """
for members in teams:
    made = dist.new_group(members)
    if rank in members:
        team = made
"""


@piece(LAUNCH, claims=["groups"], fits=lambda draft: draft.world > 3)
def logged_within_a_group(draft, faulty):
    make_teams(draft)
    draft.add("setup", EVERY_RANK_MAKES_EVERY_GROUP)
    forgets_group = faulty and draft.rng.random() < 0.5
    share = exchange(draft, "loss.detach()", None if forgets_group else "team")
    test = (
        "rank == teams[1][-1]" if faulty and not forgets_group else f"rank in teams[{draft.choose('0', '1')}]"
    )
    draft.add("after_step", block(f"if {now_and_then(draft)}:", block(f"if {test}:  # cause", share)))


@piece(LAUNCH, claims=["groups"], fits=lambda draft: draft.world > 2)
def group_of_some_ranks(draft, faulty):
    draft.add("setup", f"judges = {draft.choose('[0, world - 1]', '[world - 2, world - 1]', '[0, 1]')}")
    make = "jury = dist.new_group(judges)  # cause"
    draft.add("setup", block("if rank == judges[0]:  # cause", make) if faulty else make)
    draft.add("setup", "dist.barrier()")
    share = exchange(draft, "loss.detach()", "jury")
    draft.add("epoch_end", in_some_epochs(draft, block("if rank in judges:", share)))


@piece(LAUNCH, claims=["groups", "rewinds"], fits=lambda draft: draft.world > 3, can_fail=False, masks=True)
def a_model_for_each_group(draft, faulty):
    make_teams(draft)
    draft.add("setup", EVERY_RANK_MAKES_EVERY_GROUP)
    draft.wrap_options.append("process_group=team")


@piece(LAUNCH, fits=lambda draft: draft.per_node > 1)
def prepared_once(draft, faulty):
    """The others wait while one rank prepares. To mix `rank` and `local_rank` is harmless on one node."""
    mixed = [("local_rank != 0", "rank == 0"), ("rank > 0", "local_rank == 0")]
    if faulty:
        tests = mixed if draft.nodes > 1 else [("rank != world - 1", "rank == world")]
    else:
        tests = [("local_rank != 0", "local_rank == 0"), *(mixed if draft.nodes == 1 else [])]
    waits, prepares = draft.choose(*tests)
    draft.add("setup", f"if {waits}:  # cause\n    dist.barrier()")
    draft.add("setup", 'os.makedirs("prepared", exist_ok=True)')
    draft.add("setup", f"if {prepares}:  # cause\n    dist.barrier()")


@piece(LAUNCH, claims=["update", "stops"], can_fail=False)
def accumulation(draft, faulty):
    draft.update = """\
updates = step % 2 == 1
with contextlib.nullcontext() if updates else model.no_sync():
    {forward}
    loss.backward()
if updates:
    {before_update}
    optimizer.step()
    optimizer.zero_grad()"""
