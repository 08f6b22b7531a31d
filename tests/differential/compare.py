"""Where a target's entry in `ddplint check --output-format json` disagrees with the oracle."""

from typing import NamedTuple


class Disagreement(NamedTuple):
    kind: str  # "miss", "false alarm", "wrong kind", "parameters", "unknown" or "no answer"
    subject: str  # The setting, where there is one.
    detail: str


def verdict_disagreements(seen, report):
    for setting, outcomes in seen.outcomes.items():
        result, failures = (report["verdicts"][setting][field] for field in ("result", "failures"))
        detail = f"predicted {' '.join([result, *failures])}, really {' or '.join(outcomes)}"
        if result == "unknown":
            yield Disagreement("unknown", setting, detail)
        elif result == "ok" and outcomes != ["ok"]:
            yield Disagreement("miss", setting, detail)
        elif result != "ok" and outcomes == ["ok"]:
            yield Disagreement("false alarm", setting, detail)
        elif result != "ok" and not set(outcomes) <= set(failures):
            yield Disagreement("wrong kind", setting, detail)
    if seen.outcomes["default"] == ["ok"]:
        for finding in report["findings"]:
            if finding["severity"] == "error" and "default" in finding["settings"]:
                yield Disagreement("false alarm", "default", f"error[{finding['rule']}] on a job that runs")


def allowed_gradients(seen, name):
    """What may be reported for a parameter. Where use varies, a few dozen steps can miss a rare side."""
    anything = {"always", "sometimes", "never", "unknown"}
    if "unfinished_reduction" not in seen.outcomes["default"]:
        # The lists describe a run without DDP, which only these two outcomes are sure to resemble.
        is_free = seen.outcomes["default"] != ["ok"] or name in seen.never
        return anything if is_free else anything - {"never"}
    if name in seen.sometimes:
        return {"sometimes"}
    if {"hang", "collective_mismatch"} & {each for found in seen.outcomes.values() for each in found}:
        # The run that makes the lists may have stopped at the same collective, after a step or two.
        return {"sometimes", "never" if name in seen.never else "always"}
    if name in seen.never:
        return {"never", "sometimes"} if seen.sometimes else {"never"}
    return anything - ({"never", "sometimes"} if seen.never and not seen.sometimes else {"never"})


def parameter_disagreements(seen, report):
    reported = {parameter["name"]: parameter for parameter in report["parameters"]}
    for name in sorted(reported.keys() | seen.indices.keys()):
        index, real_index = reported.get(name, {}).get("index"), seen.indices.get(name)
        if index != real_index:
            yield Disagreement("parameters", "", f"{name} has index {index}, really {real_index}")
        elif (gradient := reported[name]["gradient"]) not in allowed_gradients(seen, name):
            real = "never" if name in seen.never else "sometimes" if name in seen.sometimes else "always"
            yield Disagreement("parameters", "", f"{name} is {gradient}, really {real}")


def disagreements(seen, report):
    if "verdicts" not in report:
        return [Disagreement("no answer", "", str(report.get("error"))[:200])]
    return [*verdict_disagreements(seen, report), *parameter_disagreements(seen, report)]
