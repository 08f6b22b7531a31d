from ddplint.observe.branches import MAX_LINES_FOR_ITEM, LineTracer


def packs(rounds):
    for _ in range(rounds):
        pass
    yield


def computes(rounds):
    for _ in range(rounds):
        pass


def lines_traced(work):
    tracer = LineTracer()
    with tracer.tracing():
        work()
    return sum(tracer.take_arcs()[__file__].values())


def test_only_a_generator_is_no_longer_traced_after_many_lines():
    rounds = 2 * MAX_LINES_FOR_ITEM
    assert lines_traced(lambda: next(packs(rounds))) < rounds < lines_traced(lambda: computes(rounds))
