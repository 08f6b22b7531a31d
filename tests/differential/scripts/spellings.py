"""Many ways to write the same test. Each function returns an expression, and adds what that needs."""

import math

from differential.scripts.draft import MARK, block


def some_ranks(draft):
    """True on some ranks and false on others."""
    test = draft.choose(
        "rank == 0",
        "not rank",
        "dist.get_rank() == 0",
        'os.environ["RANK"] == "0"',
        "rank == world - 1",
        "rank + 1 == dist.get_world_size()",
        "rank % 2 == 1",
        draft.world > 2 and "rank < 2",
        draft.world > 2 and f"rank == {draft.rng.randrange(draft.world)}",
        draft.world > 3 and "rank in (2, 3)",
        draft.per_node > 1 and "local_rank == 0",
        draft.nodes > 1 and 'int(os.environ["GROUP_RANK"]) == 1',
        draft.nodes > 1 and "rank != local_rank",
    )
    if draft.rng.random() < 0.75:
        return test
    name = draft.fresh("in_charge")
    draft.add("setup", f"{name} = {test}{MARK}")
    return name


def first_rank(draft):
    return draft.choose("rank == 0", "dist.get_rank() == 0", 'int(os.environ["RANK"]) < 1')


def late_step(draft):
    """It leaves a few steps, in which DDP can notice what went wrong."""
    return min(int(draft.total * draft.rng.uniform(0.6, 0.95)), draft.total - 5)


def counted(draft, name, first_value, change):
    name = draft.variable(name, first_value)
    draft.add("count", f"{name} {change}{MARK}")
    return name


def from_late_on(draft):
    """False at first, and true on all ranks from a late step on."""
    at, total = late_step(draft), draft.total

    def history():
        name = draft.variable("history", "[]")
        draft.add("count", f"{name}.append(loss.item()){MARK}")
        return f"len({name}) >= {at}"

    def learning_rate():
        name = draft.fresh("scheduler")
        draft.add("before_loop", f"{name} = torch.optim.lr_scheduler.StepLR(optimizer, {at}, 0.1){MARK}")
        draft.add("count", f"{name}.step()")
        draft.stateful.append(name)
        return f"{name}.get_last_lr()[0] < LR / 2"

    return draft.choose(
        lambda: f"step >= {at}",
        lambda: f"step / (EPOCHS * STEPS) > {at / total:.3f}",
        lambda: f"int(100 * step / {total}) >= {100 * at // total}",
        lambda: f"min(1.0, step / {at}) == 1.0",
        lambda: f"{0.1 ** (1 / at):.6f} ** step < 0.1",
        lambda: f"math.exp(-step / {at / 2}) < 0.135",
        lambda: f"math.cos(math.pi * step / {total}) < {math.cos(math.pi * at / total):.4f}",
        lambda: f"bisect.bisect([{at // 3}, {at}], step) == 2",
        lambda: f"sum(step >= milestone for milestone in ({at // 2}, {at})) > 1",
        lambda: f"step * BATCH * world >= {at * draft.batch * draft.world}",
        lambda: f"{counted(draft, 'weight', '1.0', f'-= {1 / at:.6f}')} <= 0",
        lambda: f"{counted(draft, 'temperature', '2.0', f'*= {0.25 ** (1 / at):.6f}')} < 0.5",
        lambda: f"{counted(draft, 'images', '0', '+= BATCH * world')} >= {at * draft.batch * draft.world}",
        history,
        not draft.names["scheduler"] and learning_rate,
        draft.epochs > 2 and (lambda: f"epoch >= {at // draft.steps}"),
    )()


def now_and_then(draft):
    """True on all ranks in a few steps, of which the first may be late."""
    at = late_step(draft) // draft.choose(1, 1, 2)
    images = draft.batch * draft.world

    def deadline():
        name = draft.variable("due_at", str(at))
        draft.add("count", f"if step >= {name}:\n    {name} += {at}")
        return f"step >= {name}"

    return draft.choose(
        lambda: f"step > 0 and step % {at} == 0",
        lambda: f"(step + 1) % {at} == 0",
        lambda: f"divmod(step, {at})[1] == {at - 1}",
        lambda: f"step in ({at}, {draft.total - 2})",
        lambda: f"step + 1 == int({(at + 1) / draft.total:.3f} * EPOCHS * STEPS)",
        lambda: f"step > {at // 2} and step & (step - 1) == 0",
        lambda: f"(step + 1) // {at} > step // {at}",
        lambda: f"{counted(draft, 'seen', '0', '+= BATCH * world')} % {at * images} == {(at - 1) * images}",
        lambda: f"{counted(draft, 'remaining', str(at), '-= 1')} == 0",
        deadline,
    )()


def in_some_epochs(draft, *lines):
    """The lines, run at the end of every epoch or of a few."""
    period = max(1, draft.epochs * 2 // 3)
    if draft.epochs == 1 or (draft.epochs < 10 and draft.rng.random() < 0.4):
        return "\n".join(lines)
    test = draft.choose(
        f"(epoch + 1) % {period} == 0",
        "epoch == EPOCHS - 1",
        f"epoch in [{period}, {draft.epochs + 10}]",
        f"(epoch + 1) / EPOCHS > {0.7 if draft.epochs < 10 else 0.95}",
    )
    return block(f"if {test}:", *lines)


def exchange(draft, value, group=None):
    """Lines in which the ranks share a tensor of one element, and which leave a result in `shared`."""
    on, size = (f", group={group}", f"dist.get_world_size({group})") if group else ("", "world")
    return draft.choose(
        f"shared = {value}.clone()\ndist.all_reduce(shared{on})",
        f"shared = {value}.clone()\ndist.all_reduce(shared, async_op=True{on}).wait()",
        f"shared = [torch.zeros(1) for _ in range({size})]\ndist.all_gather(shared, {value}.view(1){on})",
        f"shared = [None] * {size}\ndist.all_gather_object(shared, {value}.item(){on})",
        not group and f"shared = {value}.clone()\ndist.reduce(shared, dst=0)",
    )


def agreed(draft, name):
    """Lines after which the truth value `name` is the same on all ranks."""
    return draft.choose(
        f"box = [{name}]\ndist.broadcast_object_list(box, src=0)\n{name} = box[0]",
        f"votes = torch.tensor(int({name}))\ndist.all_reduce(votes)\n{name} = votes.item() > 0",
        f"flag = torch.tensor([float({name})])\ndist.broadcast(flag, 0)\n{name} = bool(flag)",
    )
