"""A run's outcome depends on what its jobs did, not on how or when the manager heard of it."""

import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from pybatchd.common.job.codes import JobStatus
from pybatchd.common.protocol.messages.queue import ChildJobs
from pybatchd.daemons.dagman.steps import Step, StepKind
from support.dag_story import Story

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
seeds = st.integers(0, 2**32)
EXTRAS = [
    *("SCRIPT DEFER 2 1 PRE {} s", "SCRIPT POST {} s", "SCRIPT HOLD {} s", "PRE_SKIP {} 3"),
    *("RETRY {} 2 UNLESS-EXIT 3", "CATEGORY {} narrow"),
]


@st.composite
def dags(draw, extras=EXTRAS):
    count = draw(st.integers(1, 6))
    lines = ["MAXJOBS narrow 1", *draw(st.lists(st.sampled_from(["FINAL Z j", "SERVICE S j"]), unique=True))]
    for node in range(count):
        lines.append(f"JOB N{node} {draw(st.sampled_from(['1', '1', '3', 'broken', '1 NOOP', '1 DONE']))}")
        lines += [extra.format(f"N{node}") for extra in draw(st.lists(st.sampled_from(extras), unique=True))]
        parents = draw(st.lists(st.integers(0, node - 1), max_size=2, unique=True)) if node else []
        lines += [f"PARENT N{parent} CHILD N{node}" for parent in parents]
    return "\n".join(lines)


def move_a_job(story, fate, luck):
    """How a job ends is fixed by `fate`. Only the first job of a cluster fails."""
    job = luck.choice(story.live_jobs())
    if job.status is JobStatus.REMOVED:
        story.change(job, JobStatus.REMOVED, is_active=False)
    elif job.status is JobStatus.RUNNING:
        code = 0 if job.proc else random.Random(f"{fate}{job.key}").choice([0, 0, 0, 1, 2, 3])
        story.change(job, JobStatus.COMPLETED, is_active=False, exit_code=code)
    elif job.status is JobStatus.IDLE and Step.of(job.key).kind is StepKind.JOB and luck.random() < 0.2:
        story.change(job, JobStatus.HELD)
    else:
        story.change(job, JobStatus.RUNNING, is_active=True)


def disturb(story, luck):
    match luck.randrange(12):
        case 0:
            story.restart()
        case 1:
            story.reconnect()
        case 2:
            story.step(is_heard=False)
            story.reconnect()
        case 3 | 4 | 5 if story.facts and story.core.has_begun:
            story.send(ChildJobs(luck.choices(story.facts, k=3), story.is_removed, True))


def play(text, fate, luck, *, is_stormy=False, removed_at=None):
    story = Story(text, max_jobs=2, max_pre=1, max_idle=3)
    for turn in range(20_000):
        story.step(0.5)
        if story.workflow.is_over:
            assert story.live() == []
            return story
        scripts = Counter(name.partition(":")[0] for name in story.live() if ":" in name)
        assert max(scripts.values(), default=0) <= 1
        assert len({name for name in story.live() if name[0] == "N" and ":" not in name}) <= 2
        if turn == removed_at:
            story.remove_dag()
        if story.live_jobs() and luck.random() < 0.7:
            move_a_job(story, fate, luck)
        if is_stormy:
            disturb(story, luck)
    raise AssertionError(f"it hangs with {story.live()}")


def outcome(story):
    """Services and HOLD scripts depend on timing, and decide nothing."""
    counted = {index for index, node in enumerate(story.dag.nodes) if node.name != "S"}
    steps = {
        step
        for step in map(Step.of, story.submits)
        if step.node in counted and step.kind is not StepKind.HOLD
    }
    progress = story.workflow.nodes.progress
    states = {index: (progress[index].state, progress[index].attempt) for index in counted}
    return states, steps, story.workflow.exit_code, story.workflow.status


@quick
@given(dags(), seeds, seeds)
def test_restarts_lost_messages_and_stale_reports_change_nothing_and_submit_nothing_twice(text, fate, seed):
    calm = play(text, fate, random.Random(0))
    stormy = play(text, fate, random.Random(seed), is_stormy=True)
    assert outcome(stormy) == outcome(calm)


@quick
@given(dags([*EXTRAS, "ABORT-DAG-ON {} 1"]), seeds, st.none() | st.integers(0, 30))
def test_any_order_and_repetition_of_a_runs_reports_gives_the_same_outcome(text, seed, removed_at):
    luck = random.Random(seed)
    story = play(text, seed, luck, is_stormy=True, removed_at=removed_at)
    story.restart()
    story.settle()
    expected = outcome(story)

    facts = story.facts + luck.choices(story.facts, k=len(story.facts)) if story.facts else []
    luck.shuffle(facts)
    story.restart()
    story.step(is_heard=False)
    for fact in facts:
        story.send(ChildJobs([fact], story.is_removed, caught_up=False))
        story.step()
    story.send(ChildJobs([], story.is_removed, caught_up=True))
    story.step()
    assert story.workflow.is_over
    assert outcome(story) == expected


@quick
@given(dags(), seeds)
def test_reports_that_arrive_one_at_a_time_in_any_order_give_the_same_outcome(text, seed):
    luck = random.Random(seed)
    story = play(text, seed, luck)
    expected, facts = outcome(story), story.facts * 2
    luck.shuffle(facts)

    story.restart()
    story.step(is_heard=False)
    for batch in [[], *([fact] for fact in facts)]:
        story.send(ChildJobs(batch, False, caught_up=True))
        story.step(is_heard=False)
    assert story.workflow.is_over
    assert outcome(story) == expected
