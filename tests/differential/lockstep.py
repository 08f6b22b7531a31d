"""A Gloo process group whose two ranks compare each collective before they run it.

A real job shows a stall only by timing out, and a mismatch by aborting. Here both are seen at once, and
Gloo never gets a collective that the peer will not match, so one group outlives any number of failed jobs.
"""

import torch.distributed as dist

BACKEND = "lockstep"
ENDED = "ended"


class Peer:
    """The line to the other rank. `stall` is the outcome once the two have parted ways in a run."""

    def __init__(self, connection):
        self.connection = connection
        self.ended = False
        self.stall = None

    def agree_on(self, collective):
        if self.stall is None:
            self.connection.send(collective)
            theirs = self.connection.recv()
            if theirs == ENDED:
                self.ended, self.stall = True, "hang"
            elif theirs != collective:
                self.stall = "collective_mismatch"
        if self.stall:
            raise RuntimeError(f"{self.stall} in {collective}")

    def end_run(self):
        """Wait for the peer to end too, and return this rank's stall, if any."""
        self.connection.send(ENDED)
        while not self.ended:
            self.ended = self.connection.recv() == ENDED
        stall, self.stall, self.ended = self.stall, None, False
        return stall


class LockstepGroup(dist.ProcessGroup):
    def __init__(self, gloo, peer):
        super().__init__(gloo.rank(), gloo.size())
        self.gloo = gloo
        self.peer = peer

    def run(self, operation, tensors, *arguments, root=None):
        sizes = [(str(t.dtype), t.numel(), t.is_sparse) for t in tensors]
        self.peer.agree_on((operation, root, sizes))
        work = getattr(self.gloo, operation)(*(a for a in arguments if a is not None))
        work.wait()
        return work

    def allreduce(self, tensors, opts=None):
        return self.run("allreduce", tensors, tensors, opts)

    def broadcast(self, tensors, opts):
        return self.run("broadcast", tensors, tensors, opts, root=opts.rootRank)

    def reduce(self, tensors, opts):
        return self.run("reduce", tensors, tensors, opts, root=opts.rootRank)

    def allgather(self, outputs, inputs, opts=None):
        return self.run("allgather", inputs, outputs, inputs, opts)

    def all_gather_single(self, output, tensor, opts=None):
        return self.allgather([list(output.view(self.size(), *tensor.shape))], [tensor])

    _allgather_base = all_gather_single

    def gather(self, outputs, inputs, opts):
        return self.run("gather", inputs, outputs, inputs, opts, root=opts.rootRank)

    def scatter(self, outputs, inputs, opts):
        return self.run("scatter", outputs, outputs, inputs, opts, root=opts.rootRank)

    def barrier(self, opts=None):
        return self.run("barrier", [], opts)

    def getBackendName(self):
        return BACKEND


def join_group(store_file, rank, peer):
    """Make the lockstep group this process's default group."""

    def create(store, rank, size, timeout):
        return LockstepGroup(dist.ProcessGroupGloo(store, rank, size, timeout), peer)

    dist.Backend.register_backend(BACKEND, create, devices=["cpu"])
    dist.init_process_group(BACKEND, init_method=f"file://{store_file}", rank=rank, world_size=2)
