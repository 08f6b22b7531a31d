"""Reduces a job step by step while it keeps a property."""

from dataclasses import replace

from differential.job import runs_without_ddp


def simpler_forms(block):
    """Sequences of blocks that could stand in for this one."""
    yield ()
    if block.children:
        yield block.children
        for children in simpler_sequences(block.children):
            if children:
                yield (replace(block, children=children),)
    elif block.kind != "layer":
        yield (replace(block, kind="layer"),)


def simpler_sequences(blocks):
    for index, block in enumerate(blocks):
        for form in simpler_forms(block):
            yield blocks[:index] + form + blocks[index + 1 :]


def simpler_jobs(job):
    candidates = [
        replace(job, loop="plain"),
        replace(job, output="tensor"),
        replace(job, extra_in_loss=True),
        *(replace(job, blocks=blocks) for blocks in simpler_sequences(job.blocks)),
    ]
    return [other for other in dict.fromkeys(candidates) if other != job and runs_without_ddp(other)]


def shrink(job, first_with_property):
    """`first_with_property` takes a whole list, because one call of ddplint on many jobs is much cheaper."""
    while smaller := first_with_property(simpler_jobs(job)):
        job = smaller
    return job
