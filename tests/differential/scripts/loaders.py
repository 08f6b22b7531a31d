"""What the training loop iterates. In a faulty form, the ranks get different numbers of batches."""

from differential.scripts.draft import block, piece

LOADERS = []


def deal_rows(draft, faulty):
    """Define `mine`, this rank's rows. Rows that do not divide evenly are cut off in a healthy form."""
    if faulty or draft.rng.random() < 0.5:
        draft.extra_rows = draft.rng.randrange(1, draft.world)
    if faulty or not draft.extra_rows:
        rows = draft.choose(
            "rows[rank::world]",
            "rows.tensor_split(world)[rank]",
            "rows[len(rows) * rank // world : len(rows) * (rank + 1) // world]",
        )
    else:
        rows = draft.choose(
            "rows[: len(rows) - len(rows) % world][rank::world]", "rows.split(len(rows) // world)[rank]"
        )
    draft.add("data", f"mine = {rows}  # cause")


def stream_rows(draft, *iteration):
    """Load `rows` through an IterableDataset, whose `__iter__` has these lines."""
    constructor = block("def __init__(self, source):", "self.source = source\n")
    iterate = block("def __iter__(self):", *iteration)
    draft.add("definitions", block("class Stream(IterableDataset):", constructor, iterate))
    draft.add("data", "loader = DataLoader(Stream(rows), batch_size=BATCH)  # cause")


@piece(LOADERS, can_fail=False)
def distributed_sampler(draft, faulty):
    draft.extra_rows = -draft.rng.randrange(draft.world)  # The sampler pads them.
    workers = draft.choose(", drop_last=False", ", drop_last=True", draft.epochs < 6 and ", num_workers=1")
    draft.add("data", "data = TensorDataset(rows)\nsampler = DistributedSampler(data)")
    draft.add("data", f"loader = DataLoader(data, batch_size=BATCH, sampler=sampler{workers})")
    draft.add("epoch_start", "sampler.set_epoch(epoch)")
    draft.loop = ("(x,)", "loader")


@piece(LOADERS)
def loader_of_own_rows(draft, faulty):
    if faulty or draft.rng.random() < 0.5:
        deal_rows(draft, faulty)
        draft.add("data", "loader = DataLoader(mine, batch_size=BATCH, shuffle=True)  # cause")
    else:
        draft.extra_rows = draft.rng.randrange(1, draft.world)
        draft.add("data", "loader = DataLoader(rows[rank::world], batch_size=BATCH, drop_last=True)")


@piece(LOADERS)
def list_of_batches(draft, faulty):
    deal_rows(draft, faulty)
    batches = draft.choose(
        "list(mine.split(BATCH))", "[mine[at : at + BATCH] for at in range(0, len(mine), BATCH)]"
    )
    draft.add("data", f"loader = {batches}  # cause")


@piece(LOADERS)
def generator(draft, faulty):
    draft.add(
        "definitions",
        """
        def batches(source):
            for start in range(0, len(source), BATCH):  # cause
                yield source[start : start + BATCH]  # cause
        """,
    )
    deal_rows(draft, faulty)
    draft.loop = ("x", "batches(mine)")


@piece(LOADERS)
def iterable_dataset(draft, faulty):
    draft.extra_rows = draft.rng.randrange(1, draft.world)
    end = "len(self.source)" if faulty else "len(self.source) // world * world"
    place = "rank, world = dist.get_rank(), dist.get_world_size()"
    loop = block(
        f"for position in range(rank, {end}, world):  # cause", "yield self.source[position]  # cause"
    )
    stream_rows(draft, place, loop)


@piece(LOADERS, fits=lambda draft: draft.epochs < 5)
def a_file_for_each_worker(draft, faulty):
    """Every rank has as many rows, but each worker ends with a partial batch of its own."""
    draft.add(
        "definitions",
        """
        class Files(IterableDataset):
            def __init__(self, files):
                self.files = files

            def __iter__(self):
                worker = torch.utils.data.get_worker_info()
                for file in self.files[worker.id :: worker.num_workers] if worker else self.files:  # cause
                    yield from file  # cause
        """,
    )
    sizes = [draft.steps // 2 * draft.batch] * draft.world
    sizes[draft.rng.randrange(draft.world)] += 1 if faulty else draft.batch
    draft.add("data", f"files = rows[rank::world].tensor_split([{sizes}[rank]])  # cause")
    draft.add("data", "loader = DataLoader(Files(files), batch_size=BATCH, num_workers=2)  # cause")


@piece(LOADERS)
def endless_iterator(draft, faulty):
    deal_rows(draft, faulty)
    draft.add("data", "loader = DataLoader(mine, batch_size=BATCH)  # cause")
    stream = draft.choose(
        "forever(loader)",
        "itertools.cycle(loader)",
        "itertools.chain.from_iterable(itertools.repeat(loader))",
    )
    if "forever" in stream:
        draft.add("definitions", "def forever(source):\n    while True:\n        yield from source")
    draft.add("data", f"stream = {stream}")
    length = "len(loader)" if faulty else draft.choose("len(loader)", "STEPS")
    if draft.rng.random() < 0.5:
        draft.loop = ("x", f"itertools.islice(stream, {length})")
    else:
        draft.loop = ("_", f"range({length})")
        draft.add("fetch", "x = next(stream)")


@piece(LOADERS)
def loader_that_keeps_its_iterator(draft, faulty):
    draft.add(
        "definitions",
        """
        class Repeating(DataLoader):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)
                self.endless = self.passes()

            def passes(self):
                while True:
                    yield from super().__iter__()

            def __iter__(self):
                for _ in range(len(self)):  # cause
                    yield next(self.endless)  # cause
        """,
    )
    deal_rows(draft, faulty)
    draft.add("data", "loader = Repeating(mine, batch_size=BATCH, shuffle=True)  # cause")
