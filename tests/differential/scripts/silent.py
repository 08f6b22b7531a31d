"""The `silent` family: replicas that part and data that is not divided, with no error."""

from differential.scripts.draft import block, piece
from differential.scripts.loaders import stream_rows
from differential.scripts.spellings import agreed, from_late_on, in_some_epochs, now_and_then, some_ranks

SILENT = []
SILENT_LOADERS = []
AVERAGE = "dist.all_reduce({0})\n{0} /= world"


def somewhere(draft, lines):
    """Run the lines after the wrap, in a few steps, or at the end of some epochs."""
    slot = draft.choose("after_wrap", "after_step", "epoch_end")
    if slot == "after_step":
        lines = block(f"if {now_and_then(draft)}:", lines)
    draft.add(slot, in_some_epochs(draft, lines) if slot == "epoch_end" else lines)


@piece(SILENT)
def head_reset(draft, faulty):
    reset = draft.choose("nn.init.normal_(net.head.weight, std=0.1)", "net.head.reset_parameters()")
    repaired = draft.choose(
        f"{reset}\nfor tensor in net.head.parameters():\n    dist.broadcast(tensor.data, 0)",
        block("with torch.random.fork_rng(devices=[]):", "torch.manual_seed(5)", reset),
        "nn.init.constant_(net.head.weight, 0.01)",
    )
    somewhere(draft, f"{reset}  # cause" if faulty else repaired)


@piece(SILENT)
def weights_edited(draft, faulty):
    edit = draft.choose(
        "net.body.weight.data.mul_(0.9)",
        "net.body.weight.data.clamp_(-0.1, 0.1)",
        "net.body.load_state_dict({name: value / 2 for name, value in net.body.state_dict().items()})",
    )
    somewhere(draft, block(f"if {some_ranks(draft)}:  # cause", f"{edit}  # cause") if faulty else edit)


@piece(SILENT)
def pruned_by_activity(draft, faulty):
    lines = [
        "activity = net.body(x).detach().abs().mean(0)  # cause",
        not faulty and AVERAGE.format("activity"),
        "net.body.weight.data[activity < activity.median()] = 0  # cause",
    ]
    draft.add("after_step", block(f"if {now_and_then(draft)}:", *lines))


@piece(SILENT)
def rate_follows_the_loss(draft, faulty):
    draft.add("after_step", "level = loss.detach().clone()  # cause")
    if not faulty:
        draft.add("after_step", AVERAGE.format("level"))
    change = 'optimizer.param_groups[0]["lr"] = LR / (1 + level.item())  # cause'
    draft.add("after_step", block(f"if {from_late_on(draft)}:", change))


@piece(SILENT)
def clipped(draft, faulty):
    limit = "0.01 * loss.item()" if faulty else draft.choose("0.01", "0.1 / (1 + step)")
    draft.add("before_update", f"nn.utils.clip_grad_norm_(model.parameters(), {limit})  # cause")


@piece(SILENT, claims=["update"])
def skipped_update(draft, faulty):
    draft.add("before_update", "spike = bool(x[0, 0] > 0.3)  # cause")
    if not faulty:
        draft.add("before_update", agreed(draft, "spike"))
    draft.add("before_update", "if spike:  # cause\n    optimizer.zero_grad()  # cause")


@piece(SILENT, claims=["buffers"])
def running_centre(draft, faulty):
    draft.add("layers", 'self.register_buffer("centre", torch.zeros(8))')
    share = not faulty and "dist.all_reduce(mean)\nmean /= dist.get_world_size()"
    update = ["mean = x.detach().mean(0)  # cause", share, "self.centre.lerp_(mean, 0.1)  # cause"]
    draft.add("forward", block("if self.training:", *update) + "\nx = x - self.centre")
    if draft.rng.random() < 0.5:
        draft.wrap_options.append("broadcast_buffers=False")


@piece(SILENT)
def learned_scale(draft, faulty):
    draft.add("after_wrap", "scale = nn.Parameter(torch.ones(()))  # cause")
    draft.trained = "[*model.parameters(), scale]"
    draft.loss = draft.text("({output} * scale - 1).square().mean()  # cause")
    if not faulty:
        draft.add("before_update", AVERAGE.format("scale.grad"))


@piece(SILENT, claims=["buffers"], can_fail=False)
def batch_norm(draft, faulty):
    draft.add("layers", "self.norm = nn.BatchNorm1d(8)")
    draft.add("forward", "x = self.norm(x)")


@piece(SILENT, can_fail=False)
def average_for_evaluation(draft, faulty):
    draft.add("after_wrap", "average = copy.deepcopy(net).requires_grad_(False)")
    follow = (
        "for kept, live in zip(average.parameters(), net.parameters()):\n    kept.lerp_(live.detach(), 0.1)"
    )
    draft.add("after_step", block("if rank == 0:", follow))


def sampled(draft, options, epoch):
    draft.add("data", f"sampler = DistributedSampler(rows{options})  # cause")
    draft.add("data", "loader = DataLoader(rows, batch_size=BATCH, sampler=sampler)  # cause")
    if epoch:
        draft.add("epoch_start", f"sampler.set_epoch({epoch})  # cause")


@piece(SILENT_LOADERS, fits=lambda draft: draft.epochs > 1)
def order_of_each_epoch(draft, faulty):
    if faulty:
        sampled(draft, "", draft.rng.choice([None, "0", "EPOCHS"]))
    else:
        sampled(draft, *draft.choose(("", "epoch"), (", seed=3", "epoch + 1"), (", shuffle=False", None)))


@piece(SILENT_LOADERS)
def place_of_the_sampler(draft, faulty):
    by_node = ('int(os.environ["LOCAL_WORLD_SIZE"])', "local_rank")
    if faulty:
        replicas, place = draft.choose(("world", "0"), ("2 * world", "rank"), draft.nodes > 1 and by_node)
    else:
        replicas, place = draft.choose(("world", "rank"), draft.nodes == 1 and by_node)
    sampled(draft, f", num_replicas={replicas}, rank={place}", "epoch")


@piece(SILENT_LOADERS, fits=lambda draft: draft.total < 100)
def no_sampler(draft, faulty):
    draft.add("data", f"order = torch.Generator().manual_seed({'7' if faulty else '7 + rank'})  # cause")
    draft.add("data", "loader = DataLoader(rows, batch_size=BATCH, shuffle=True, generator=order)  # cause")


@piece(SILENT_LOADERS, fits=lambda draft: draft.total < 100)
def undivided_stream(draft, faulty):
    rows = "self.source" if faulty else "self.source[dist.get_rank() :: dist.get_world_size()]"
    stream_rows(draft, f"yield from {rows}  # cause")
