"""A generated job as a small tree, and its source text."""

import re
import textwrap
from dataclasses import dataclass
from string import Template

from differential import pieces


@dataclass(frozen=True)
class Block:
    kind: str  # A key of LEAVES or GROUPS.
    number: int  # Unique in the job.
    layer: int
    condition: str | None = None
    children: tuple["Block", ...] = ()

    @property
    def piece(self):
        return (pieces.GROUPS if self.children else pieces.LEAVES)[self.kind]


@dataclass(frozen=True)
class Job:
    blocks: tuple[Block, ...]
    output: str = "tensor"
    extra_in_loss: bool = True
    loop: str = "plain"
    scripted: bool = False  # Then ddplint is given the archive, not the source.


def walk(blocks):
    for block in blocks:
        yield block
        yield from walk(block.children)


def runs_without_ddp(job):
    """False for the combinations that plain autograd refuses."""
    kinds = {block.kind for block in walk(job.blocks)}
    if job.loop in pieces.LOOPS_WITH_PARTIAL_BACKWARD and any(kind.startswith("reentrant") for kind in kinds):
        return False
    return not (job.loop == "gradient_penalty" and "cut_trunk" in kinds)


def depends_on_luck(job):
    """Whether other random numbers could take the job down another path."""
    return pieces.LOOPS[job.loop].lucky or any(piece.lucky for _, piece in parts_of(job))


def fill(template, block, owner="self"):
    condition = pieces.CONDITIONS[block.condition].code if block.condition else ""
    text = Template(template.replace("$condition", condition)).safe_substitute(
        layer=f"{owner}.layer{block.layer}", own=f"{owner}.own{block.number}", n=block.number
    )
    return re.sub(r"(?m)^( *)\$body", lambda m: textwrap.indent(forward_code(block.children), m[1]), text)


def forward_code(blocks):
    return "\n".join(fill(block.piece.code, block) for block in blocks)


def parts_of(job):
    """Every block with its piece, and again with its condition's."""
    for block in walk(job.blocks):
        yield block, block.piece
        if block.condition:
            yield block, pieces.CONDITIONS[block.condition]


def suite(header, *statements):
    return header + "\n" + textwrap.indent("\n".join(filter(None, statements)), "    ")


def model_class(job):
    output = pieces.OUTPUTS[job.output]
    layers = sorted({block.layer for block, piece in parts_of(job) if "$layer" in piece.code})
    constructor = suite(
        "def __init__(self):",
        "super().__init__()",
        *(f"self.layer{layer} = nn.Linear(4, 4)" for layer in layers),
        *(fill(piece.init, block) for block, piece in parts_of(job)),
        "self.head = nn.Linear(4, 2)",
        output.extra and "self.extra = nn.Linear(4, 1, bias=False)",
    )
    forward = suite(
        "def forward(self, batch):",
        "x = batch",
        forward_code(job.blocks),
        "main = self.head(x)",
        output.extra and "extra = self.extra(x)",
        f"return {output.code}",
    )
    return suite("class Model(nn.Module):", constructor + "\n", forward)


def job_function(job):
    preparations = (fill(piece.before_step, block, "model") for block, piece in parts_of(job))
    statements = [*preparations, pieces.LOOPS[job.loop].code]
    counts = any("number" in statement for statement in statements)
    return suite(
        "def job():",
        "model = torch.jit.script(Model())" if job.scripted else "model = Model()",
        counts and "steps = itertools.count()",
        suite("\ndef step(ddp):", counts and "number = next(steps)", *statements),
        "\nreturn model, step",
    )


def source_of(job):
    output = pieces.OUTPUTS[job.output]
    terms = [output.main, output.extra] if output.extra and job.extra_in_loss else [output.main]
    sections = [
        model_class(job),
        suite("def draw():", "return torch.randn(4, 4)"),
        suite("def loss_of(out):", "return " + " + ".join(f"{term}.square().mean()" for term in terms)),
        job_function(job),
    ]
    definitions = [text for key, text in pieces.DEFINITIONS.items() if key in "".join(sections)]
    body = "\n\n\n".join(definitions + sections)
    imports = "\n".join(line for key, line in pieces.IMPORTS.items() if key in body)
    return f"{imports}\n\n\n{body}\n"
