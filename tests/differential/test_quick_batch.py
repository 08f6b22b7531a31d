from differential.bench import Bench
from differential.generate import generate
from differential.job import source_of

JOBS = 10


def test_ddplint_agrees_with_real_ddp(ddp, tmp_path):
    jobs = [generate(0, index) for index in range(JOBS)]
    found = zip(jobs, Bench(ddp, tmp_path).compare(jobs), strict=True)
    assert {source_of(job): disagreements for job, disagreements in found if disagreements} == {}
