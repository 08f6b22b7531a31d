"""Random scriptable models that mix branches, loops, containers, aliases and attributes.

Every test in them is a coin or a short counter, so a few hundred steps show every behaviour.
"""

import random

import torch

WEIGHTS = 10
HEADER = f"""import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for index in range({WEIGHTS}):
            setattr(self, f"w{{index}}", torch.nn.Parameter(torch.ones(2)))
        self.calls, self.on = 0, True

    def forward(self, x):
        self.calls += 1
        draw, pick = float(torch.rand(1)), int(torch.randint(3, (1,)))
        coin = bool(torch.rand(1) < 0.5)
        a, b, c = x + 1, x + 2, x + 3
        items, table = [x + 4, x + 5], {{"p": x + 6, "q": x + 7}}
"""
TESTS = [
    "coin",
    "not coin",
    "draw < 0.3",
    "draw >= 0.6",
    "pick == 0",
    "pick > 0 and coin",
    "self.calls % 2 == 0",
    "self.on",
    "not self.training",
    "len(items) > 2",
    "'r' in table",
]
STATEMENTS = [
    "{t} = {u} + {w}",
    "{t} = {u} + {w}",
    "{t} = {t} + {u}",
    "{t} = {u}",
    "{t}, {u} = {u}, {t}",
    "{t} = {u}.view(2)",
    "{t} = {u}.detach() + {w}",
    "{t} = {t} + ({w} > 0)",
    "{t}.add_({w})",
    "{t}[0] = {w}[1]",
    "items.append({t} + {w})",
    "items.insert({i}, {t})",
    "items.reverse()",
    "items[{i}] = {t} + {w}",
    "items[{i}].add_({w})",
    "items = items[1:] + [{t}]",
    "{t} = items[{i}]",
    "{t} = torch.stack(items).sum(0)",
    "if len(items) > 2:\n    {t} = items.pop()",
    "for item in items:\n    {t} = {t} + item",
    "table[{k}] = {t} + {w}",
    "table['r'] = {t}",
    "{t} = table[{k}]",
    "{t} = table.get('r', {u})",
    "with torch.no_grad():\n    {t} = {u} + {w}",
]


def indented(lines):
    return ["    " + line for line in lines]


def block(rng, length, depth):
    lines = []
    for _ in range(length):
        kind = rng.random() if depth < 2 else 1
        if kind < 0.22:
            lines += [f"if {rng.choice(TESTS)}:", *indented(block(rng, 2, depth + 1))]
            lines += rng.choice([[], ["else:", *indented(block(rng, 2, depth + 1))], ["    return a + c"]])
        elif kind < 0.3:
            lines += [f"for _ in range({rng.choice(['2', 'pick'])}):", *indented(block(rng, 2, depth + 1))]
            lines += rng.choice([[], indented([f"if {rng.choice(TESTS)}:", "    break"])])
        else:
            t, u = rng.sample("abc", 2)
            index, key = rng.choice(["0", "1", "-1", "-2", "pick % 2"]), rng.choice(["'p'", "'q'"])
            weight = f"self.w{rng.randrange(WEIGHTS)}"
            lines += rng.choice(STATEMENTS).format(t=t, u=u, w=weight, i=index, k=key).split("\n")
    return lines


def source(seed):
    body = [*block(random.Random(seed), 12, 0), "return a + b + items[-1] + table['p']"]
    return HEADER + "".join(f"        {line}\n" for line in body)


def reached_parameters(module, results):
    """The names of the parameters whose accumulator the results' autograd graph holds."""
    pending = [torch.autograd.graph.get_gradient_edge(each).node for each in results if each.requires_grad]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    reached = {id(node.variable) for node in seen if hasattr(node, "variable")}
    return {name for name, parameter in module.named_parameters() if id(parameter) in reached}


def observed_gradients(model, steps=400):
    """Runs the eager model."""
    torch.manual_seed(0)
    runs = [reached_parameters(model, [model(torch.zeros(2))]) for _ in range(steps)]
    counts = {name: sum(name in run for run in runs) for name, _ in model.named_parameters()}
    return {name: {0: "never", steps: "always"}.get(count, "sometimes") for name, count in counts.items()}
