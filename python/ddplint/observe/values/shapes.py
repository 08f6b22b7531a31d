"""Learns a forward's output shapes from its input shapes, where batches vary in size."""

from __future__ import annotations

Shapes = list[tuple[int, ...]]
MIN_DISTINCT_EXAMPLES = 4


class ShapeRule:
    def __init__(self) -> None:
        self._examples: dict[tuple[int, ...], Shapes] = {}

    def learn(self, inputs: Shapes, outputs: Shapes) -> None:
        self._examples[_sizes(inputs)] = outputs

    def predict(self, inputs: Shapes) -> Shapes | None:
        """None unless each output size has always been one input size, or else a constant."""
        given, examples = _sizes(inputs), self._examples
        if given in examples:
            return examples[given]
        forms = {(len(sizes), *map(len, outputs)) for sizes, outputs in examples.items()}
        if len(examples) < MIN_DISTINCT_EXAMPLES or len(forms) > 1 or len(given) != min(forms)[0]:
            return None
        columns = list(zip(*examples, strict=True))
        # An input size that has never varied could be behind any of the constants.
        if any(
            len(set(column)) == 1 and column[0] != size for column, size in zip(columns, given, strict=True)
        ):
            return None
        predicted = []
        for history in zip(*map(_sizes, examples.values()), strict=True):
            options = {size for column, size in zip(columns, given, strict=True) if column == history}
            if len(options := options or set(history)) > 1:
                return None
            predicted.append(options.pop())
        sizes = iter(predicted)
        return [tuple(next(sizes) for _ in range(length)) for length in min(forms)[1:]]


def _sizes(shapes: Shapes) -> tuple[int, ...]:
    return tuple(size for shape in shapes for size in shape)
