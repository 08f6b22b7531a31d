from ddplint.observe.values.shapes import ShapeRule

BATCHES = [(8, 10), (4, 20), (6, 12), (2, 40)]


def rule_for(output):
    rule = ShapeRule()
    for batch, length in BATCHES:
        rule.learn([(batch, length, 3)], [output(batch, length), ()])
    return rule


def test_sizes_follow_the_inputs_or_stay():
    assert rule_for(lambda batch, length: (length, batch, 512)).predict([(5, 7, 3)]) == [(7, 5, 512), ()]


def test_no_guess_at_a_computed_size_or_from_an_input_that_never_varied():
    assert rule_for(lambda batch, length: (batch, length // 2)).predict([(5, 8, 3)]) is None
    assert rule_for(lambda batch, length: (batch, 6)).predict([(5, 8, 4)]) is None
