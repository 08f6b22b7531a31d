"""Puts a draft's slots in order, in one of several layouts, and adds the imports."""

import re
import textwrap

from differential.scripts.draft import MARK, block

LAYOUTS = ("flat", "main", "epoch_function", "state_object")
COUNTERS = ("incremented", "derived", "enumerated")
STANDARD_MODULES = ("bisect", "contextlib", "copy", "itertools", "math", "os", "random", "time", "types")
TORCH_NAMES = {
    "torch": ["nn"],
    "torch.distributed.checkpoint.state_dict": ["StateDictOptions", "get_model_state_dict"],
    "torch.distributed.device_mesh": ["init_device_mesh"],
    "torch.distributed.fsdp": ["FullyShardedDataParallel", "fully_shard"],
    "torch.distributed.fsdp.wrap": ["CustomPolicy"],
    "torch.nn.parallel": ["DistributedDataParallel"],
    "torch.utils.data": ["DataLoader", "DistributedSampler", "IterableDataset", "TensorDataset"],
}


def lines(*parts):
    return "\n".join(filter(None, parts))


def imports(code):
    standard = [f"import {name}" for name in STANDARD_MODULES if re.search(rf"(?<![.\w]){name}\.", code)]
    used = {
        module: [n for n in names if re.search(rf"\b{n}\b", code)] for module, names in TORCH_NAMES.items()
    }
    named = [f"from {module} import {', '.join(names)}" for module, names in used.items() if names]
    engine = "deepspeed." in code and "import deepspeed"
    return lines(*standard, "\nimport torch", engine, "import torch.distributed as dist", *named).lstrip()


class Frame:
    def __init__(self, draft):
        self.draft = draft
        self.layout = "main" if draft.resume else draft.choose(*LAYOUTS)
        self.counter = draft.choose(*COUNTERS)
        self.state = draft.state | ({"step": "0"} if self.counter == "incremented" else {})
        # Only plain SGD treats a gradient of zeros and no gradient alike, which the reference relies on.
        self.optimizer = "SGD" if draft.wrap else draft.choose("SGD", "SGD", draft.total < 500 and "AdamW")
        self.ends_group = not draft.wrap and draft.rng.random() < 0.6
        self.batches_mark = MARK if draft.loop_is_cause else ""
        self.epochs_mark = MARK if MARK in (draft.resume or "") else ""

    def slot(self, *names):
        return lines(*(text for name in names for text in self.draft.slots[name]))

    def model_class(self):
        parameters = "".join(f", {flag}=False" for flag in self.draft.flags)
        layers = ["self.body = nn.Linear(8, 8)", self.slot("layers"), "self.head = nn.Linear(8, 2)\n"]
        forward = ["x = self.body(x).tanh()", self.slot("forward"), "return self.head(x)"]
        return block(
            "class Net(nn.Module):",
            block("def __init__(self):", "super().__init__()", *layers),
            block(f"def forward(self, x{parameters}):", *forward),
        )

    def setup(self):
        draft = self.draft
        return lines(
            'dist.init_process_group("gloo")',
            "rank, world = dist.get_rank(), dist.get_world_size()",
            "local_rank" in self.slot(*draft.slots) and 'local_rank = int(os.environ["LOCAL_RANK"])',
            self.slot("setup"),
            "torch.manual_seed(0)",
            f"rows = torch.randn({draft.steps * draft.batch * draft.world + draft.extra_rows}, 8)",
            self.slot("rows", "data"),
        )

    def build(self, wrap):
        options = "".join(f", {option}" for option in self.draft.wrap_options)
        return lines(
            "net = Net()",
            wrap or f"model = DistributedDataParallel(net{options})",
            "torch.manual_seed(1 + rank)",
            self.slot("after_wrap"),
            not self.draft.engine_update
            and f"optimizer = torch.optim.{self.optimizer}({self.draft.trained}, lr=LR)",
            self.slot("before_loop"),
        )

    def update(self):
        output = "model(x" + "".join(f", {flag}={flag}" for flag in self.draft.flags) + ")"
        parts = {
            "forward": "loss = " + self.draft.loss.format(output=output),
            "before_update": self.slot("before_update"),
        }

        def fill(found):
            return parts[found[2]] and textwrap.indent(parts[found[2]], found[1]) + "\n"

        return re.sub(r"(?m)^( *)\{(\w+)\}\n", fill, self.draft.engine_update or self.draft.update)

    def batch_loop(self):
        target, source = self.draft.loop
        header = {
            "incremented": f"for {target} in {source}:",
            "derived": f"for index, {target} in enumerate({source}):",
            "enumerated": f"for step, {target} in enumerate({source}, epoch * STEPS):",
        }[self.counter]
        loop = block(
            header + self.batches_mark,
            self.counter == "derived" and "step = epoch * STEPS + index",
            self.slot("fetch", "before_forward"),
            self.update(),
            self.slot("after_step", "last_in_step", "count"),
            self.counter == "incremented" and "step += 1",
        )
        return lines(self.slot("epoch_start"), loop)

    def first_values(self):
        return lines(*(f"{name} = {value}" for name, value in self.state.items()))

    def epoch_loop(self, epoch, epochs="EPOCHS", save=None):
        return block(
            f"for epoch in range({epochs}):{self.epochs_mark}",
            epoch,
            self.slot("epoch_end"),
            save,
            self.slot("last"),
        )

    def in_two_stages(self, wrap):
        """The script trains for a while, and then starts afresh from its own checkpoint."""
        objects = ["net", *self.draft.stateful]
        fields = [f'"{name}": {name}.state_dict()' for name in objects]
        fields += [f'"{name}": {name}' for name in ["epoch", *self.state]]
        save = block("if rank == 0:", f'torch.save({{{", ".join(fields)}}}, "checkpoint.pt")')
        restore = block(
            f"if saved:{self.epochs_mark}",
            *(f'{name}.load_state_dict(saved["{name}"])' for name in objects),
            *(f'{name} = saved["{name}"]' for name in self.state),
            'first = saved["epoch"] + 1',
        )
        at_end = block("if epoch == until - 1:", save, "dist.barrier()")
        loop = self.epoch_loop(self.batch_loop(), "first, until", at_end)
        train = block(
            "def train(until):",
            self.build(wrap),
            self.first_values(),
            "first = 0",
            self.draft.resume,
            restore,
            loop,
        )
        return lines(f"\n{train}\n", f"train({max(1, self.draft.epochs // 3)})", "train(EPOCHS)")

    def training(self, wrap):
        if self.draft.resume:
            return self.in_two_stages(wrap)
        if self.layout == "epoch_function":
            shared = self.state and f"global {', '.join(self.state)}"
            function = block("def train_one_epoch(epoch):", shared, self.batch_loop(), "return loss")
            loop = self.epoch_loop("loss = train_one_epoch(epoch)")
            return lines(self.build(wrap), self.first_values(), f"\n\n{function}\n\n", loop)
        loop = self.epoch_loop(self.batch_loop())
        if self.layout == "state_object" and self.state:
            fields = ", ".join(f"{name}={value}" for name, value in self.state.items())
            loop = re.sub(rf"(?<![.\w])({'|'.join(self.state)})\b", r"progress.\1", loop)
            return lines(self.build(wrap), f"progress = types.SimpleNamespace({fields})\n", loop)
        return lines(self.build(wrap), self.first_values(), "\n" + loop)

    def source(self, wrap):
        draft = self.draft
        program = lines(self.setup(), self.training(wrap), self.ends_group and "dist.destroy_process_group()")
        if self.layout == "main":
            program = block("def main():", program) + '\n\n\nif __name__ == "__main__":\n    main()'
        constants = f"EPOCHS = {draft.epochs}\nSTEPS = {draft.steps}\nBATCH = {draft.batch}\nLR = 0.01"
        code = "\n\n\n".join([constants, *draft.slots["definitions"], self.model_class(), program])
        return f"{imports(code)}\n\n{code}\n"
