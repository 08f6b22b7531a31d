import json

import pytest

from linter.project import MODEL, job, rules

UNUSED = "unused-parameter"
SPARE = "self.spare = nn.Linear(4, 4)"


def configure(project, text='targets = ["graph.json"]'):
    project.write("pyproject.toml", f"[tool.ddplint]\n{text}\n")


def test_a_bare_check_takes_each_target_with_its_own_setting(broken):
    configure(broken, 'targets = ["graph.json", { target = "graph.json", static-graph = true }]')
    broken.write("deep/er/pyproject.toml", "[tool.other]\nbroken =")
    assert [report["setting"] for report in broken.reports(inside="deep/er")] == ["default", "static_graph"]


def test_a_named_target_keeps_its_settings_until_a_flag_overrides_them(broken):
    configure(broken, '[[tool.ddplint.targets]]\ntarget = "graph.json"\nstatic-graph = true')
    broken.write("sub/empty", "")
    assert broken.reports("../graph.json", inside="sub")[0]["setting"] == "static_graph"
    assert broken.reports("graph.json", "--find-unused-parameters")[0]["setting"] == "find_unused_parameters"
    assert broken.reports("graph.json", "--isolated")[0]["setting"] == "default"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nignor = []", ":3: there is no key `ignor`; the nearest is `ignore`"),
        (
            'ignore = [\n"unused-paramter"]',
            ":3: there is no rule `unused-paramter`; the nearest is `unused-parameter`",
        ),
        (
            'targets = [{ target = "a.py", static_graph = true }]',
            ":2: there is no key `static_graph`; the nearest is `static-graph`",
        ),
        ("targets = [{ timeout = 3 }]", ":2: this entry needs either target ="),
        ('targets = "a.py"', ":2: `targets` must be a list"),
        ('static-graph = "yes"', ":2: `static-graph` must be true or false"),
        ("timeout = 0", ":2: `timeout` must be a positive"),
        ("select = []", ":2: `select` must be left out"),
        ("timeout = = 3", ":2: "),
    ],
)
def test_a_mistake_gets_its_file_and_line(project, text, message):
    configure(project, text)
    done = project.run("check")
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: pyproject.toml{message}")


def test_nothing_to_check_is_not_clean(project):
    done = project.run("check", "--isolated")
    assert done.returncode == 2
    assert "ddplint init" in done.stderr


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (f'ignore = ["{UNUSED}"]', 0),
        (f'ignore = ["{UNUSED}:spare.*"]', 1),
        ('ignore = ["*:spare.weight"]', 2),
        ('ignore = ["*:spare.weight", "*:*.bias"]', 1),
        ('ignore = ["unused-output:spare.*"]', 2),
        ('select = ["*:spare.bias"]', 1),
        ('select = ["unused-output"]', 0),
    ],
)
def test_selection_hides_findings_and_leaves_the_verdict(broken, text, left):
    configure(broken, text)
    (report,) = broken.reports("graph.json")
    assert (len(rules(report)), len(rules(report, "ignored"))) == (left, 2 - left)
    assert report["verdicts"]["default"]["result"] == "fails"
    assert broken.run("check", "graph.json").returncode == min(left, 1)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (SPARE, f"{SPARE}  # ddplint: ignore[{UNUSED}]", [UNUSED]),
        (SPARE, f"{SPARE}  # noqa # ddplint: ignore[unused-output, {UNUSED}]", [UNUSED, "stale-ignore"]),
        ("        if spare:", f"# ddplint: ignore[{UNUSED}]", [UNUSED]),
        (SPARE, f'{SPARE}; "# ddplint: ignore[{UNUSED}]"', [UNUSED, UNUSED]),
        ("return self.body(x)", f"'''\n# ddplint: ignore[{UNUSED}]\n'''", [UNUSED, UNUSED]),
        (SPARE, f"{SPARE}  # ddplint: ignore", [UNUSED, UNUSED, "stale-ignore"]),
    ],
)
def test_comments(broken, old, new, expected):
    configure(broken)
    broken.replace("net.py", old, new)
    assert rules(broken.reports()[0]) == expected


def test_a_shared_files_comment_is_stale_only_when_every_target_was_checked(broken):
    configure(broken)
    broken.replace("net.py", "return self.body(x)", "return self.body(x)  # ddplint: ignore[unused-output]")
    assert "stale-ignore" in rules(broken.reports()[0])
    assert "stale-ignore" not in rules(broken.reports("graph.json")[0])
    configure(broken, 'targets = ["graph.json", "missing.py"]')
    assert "stale-ignore" not in rules(broken.reports()[0])


def test_a_comment_with_a_mistyped_rule_gets_the_nearest(broken):
    broken.replace("net.py", SPARE, f"{SPARE}  # ddplint: ignore[unused-parameters]")
    assert f"the nearest is `{UNUSED}`" in broken.run("check", "graph.json").stdout


def test_a_baseline_survives_moved_lines_and_stops_new_findings(broken):
    configure(broken)
    assert "recorded 2 findings" in broken.run("check", "--write-baseline").stdout
    graph = json.loads((broken.folder / "graph.json").read_text())
    for frame in graph["frames"]:
        frame["line"] += 7
    broken.write("graph.json", json.dumps(graph))
    assert broken.run("check").returncode == 0
    assert broken.reports("./graph.json")[0]["verdicts"]["default"]["result"] == "fails"
    broken.replace("graph.json", "spare.bias", "spare.scale")
    assert rules(broken.reports()[0]) == [UNUSED]


def test_a_baseline_does_not_hide_giving_up(broken):
    configure(broken)
    broken.run("check", "--write-baseline")
    graph = json.loads((broken.folder / "graph.json").read_text())
    broken.write("graph.json", json.dumps(graph | {"limits": [{"message": "too many trials"}]}))
    for options in ([], ["--output-format", "concise"], ["--write-baseline"]):
        done = broken.run("check", *options)
        assert done.returncode == 2
        assert "too many trials" in done.stdout + done.stderr


def test_a_baseline_is_never_lost(broken):
    baseline = broken.folder / "ddplint-baseline.json"
    broken.write("other.json", (broken.folder / "graph.json").read_text())
    for target in ("graph.json", "other.json"):
        broken.run("check", target, "--write-baseline")
    before = baseline.read_text()
    assert len(json.loads(before)["findings"]) == 4
    assert broken.run("check", "missing.py", "--write-baseline").returncode == 2
    assert baseline.read_text() == before
    baseline.write_text(before[:40])
    assert "is no baseline" in broken.run("check", "graph.json").stderr
    assert "does not exist" in broken.run("check", "graph.json", "--baseline", "typo.json").stderr


def test_init_lists_the_jobs_and_keeps_the_file(project):
    project.write("pyproject.toml", '[project]\nname = "mine"')
    for name in ("jobs/a.py", ".venv/b.py"):
        project.write(name, job())
    project.write("net.py", MODEL)
    assert project.run("init").returncode == 0
    text = (project.folder / "pyproject.toml").read_text()
    assert text.startswith('[project]\nname = "mine"\n\n[tool.ddplint]\ntargets = [\n    "jobs/a.py",\n    #')
    assert project.run("init").returncode == 2
    assert (project.folder / "pyproject.toml").read_text() == text


def test_init_in_an_empty_project_gives_a_job_that_runs(project):
    project.run("init")
    done = project.run("check", "--output-format", "concise")
    assert done.returncode == 0
    assert done.stdout.startswith("ddp_job.py: default runs")


def test_a_run_entry_is_a_target_that_is_pinned_to_its_script(project):
    configure(project, """targets = [{ run = "--nproc-per-node 2 'no such.py' --lr 1" }]""")
    line = project.run("check", "--output-format", "github").stdout
    assert line.startswith(
        "::error title=ddplint,file=no such.py,line=1::cannot check run --nproc-per-node 2 "
    )


def test_fixes_become_edits_and_spare_what_is_ignored(project):
    kept = "self.kept = nn.Linear(4, 4)  # ddplint: ignore[unused-parameter]"
    project.write("net.py", MODEL.replace(SPARE, f"{SPARE}\n            {kept}"))
    project.write("job.py", job("True"))
    configure(project, 'targets = ["job.py"]')
    done = project.run("check", "--show-fixes", "--output-format", "sarif")
    (result,) = json.loads(done.stdout)["runs"][0]["results"]
    (change,) = result["fixes"][0]["artifactChanges"]
    inserted = "".join(each["insertedContent"]["text"] for each in change["replacements"])
    assert "spare" in inserted
    assert "kept" not in inserted
