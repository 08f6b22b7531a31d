import pytest

from differential.scripts.bench import is_as_meant, predict, real_outcome
from differential.scripts.compare import Grade, grade
from differential.scripts.generate import generate


@pytest.mark.parametrize("number", range(5, 9))
def test_ddplint_agrees_with_real_ranks(number, oracle, tmp_path):
    script = generate("launch", 0, number)
    outcome = real_outcome(oracle, tmp_path, script)
    assert is_as_meant(script, outcome), script.source
    assert grade(outcome, script.causes, *predict(script)) == Grade("right"), script.source
