"""The examples on each rule's page, as `ddplint rule` serves them."""

import re

import pytest

from check.running import ROOT, check, ddplint, write_jobs

TABLE = re.findall(r'^RULE\("([^"]+)"(.*)', (ROOT / "rules/rules.def").read_text(), re.MULTILINE)
RULES = [rule for rule, row in TABLE if " silent," not in row]
"""The others' examples are scripts, which script/test_silent_faults.py runs."""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    sources = {}
    for rule in RULES:
        bad, good = re.findall(r"```python\n(.*?)```", ddplint("rule", rule).stdout, re.DOTALL)
        sources |= {f"bad-{rule}": bad, f"good-{rule}": good}
    return check(write_jobs(tmp_path_factory.mktemp("pages"), sources))


def test_the_manual_lists_each_rule_with_its_summary():
    listed = re.findall(r"^\| \[`(\S+)`\]\S+ \| (.*) \|$", (ROOT / "docs/rules.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(
        tuple(line.split(None, 1)) for line in ddplint("rule").stdout.splitlines()
    )


@pytest.mark.parametrize("rule", RULES)
def test_bad_example_earns_the_rule(rule, reports):
    assert rule in {finding["rule"] for finding in reports[f"bad-{rule}"]["findings"]}


@pytest.mark.parametrize("rule", RULES)
def test_good_example_does_not(rule, reports):
    report = reports[f"good-{rule}"]
    assert rule not in {finding["rule"] for finding in report["findings"]}
    setting = "find_unused_parameters" if rule == "needless-find-unused" else "default"
    assert report["verdicts"][setting]["result"] == "ok"


def test_listing_has_every_rule():
    listed = [line.split()[0] for line in ddplint("rule").stdout.splitlines()]
    assert sorted(listed) == sorted([*dict(TABLE), "unexplained-failure"])


def test_a_mistyped_rule_gets_the_nearest():
    done = ddplint("rule", "unused-paramter")
    assert done.returncode == 2
    assert "`unused-parameter`" in done.stderr
