"""A fleet's decisions under random trouble, with a referee for promise 20."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from offramp.model.blocker import APPROVAL
from offramp.model.fleet_progress import ClusterRow, ClusterState, FleetProgress, StageRow
from offramp.rules.fleet import SILENT_AFTER, advance, current_stage, decide, outcome

MINUTE = timedelta(minutes=1)
TROUBLED_STEPS, CALM_STEPS = 150, 400


class Run:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        stages = [
            StageRow(
                name=f"s{n}",
                soak=dice.choice([0, 5, 20]) * MINUTE,
                max_parallel=dice.choice([1, 2]),
                needs_approval=dice.random() < 0.3,
            )
            for n in range(dice.randint(1, 4))
        ]
        names = [(s.name, f"{s.name}-{n}") for s in stages for n in range(dice.randint(1, 3))]
        rows = [ClusterRow(name=name, uid=name, stage=stage) for stage, name in names]
        self.fleet = FleetProgress(work="", stages=stages, clusters=rows)
        self.now, self.is_paused = datetime(2026, 1, 1, tzinfo=UTC), False
        self.unwell, self.last_trouble, self.stage_ended = set(), {}, {}

    def trouble(self):
        row, roll = self.dice.choice(self.fleet.clusters), self.dice.random()
        if roll < 0.1:
            self.unwell ^= {row.name}
        elif roll < 0.14:
            self.is_paused = not self.is_paused
        elif roll < 0.15:
            row.state = ClusterState.SKIPPED
        elif roll < 0.17 and row.state is ClusterState.UNDER_WAY:
            row.state = ClusterState.FAILED

    def step(self):
        fleet = self.fleet
        self.last_trouble |= dict.fromkeys(self.unwell, self.now)
        for row in decide(fleet, self.now, self.is_paused, False).watch:
            row.well_since = None if row.name in self.unwell else row.well_since or self.now
        moves = decide(fleet, self.now, self.is_paused, False)
        assert (
            moves.blockers or moves.is_over or moves.start or moves.may_advance or self._is_busy()
        )
        for row in moves.start:
            self.judge_start(row)
            row.state = ClusterState.UNDER_WAY
        if moves.may_advance:
            self.judge_advance()
            advance(fleet, self.now)
        for blocker in moves.blockers:
            if blocker.kind == APPROVAL and self.dice.random() < 0.2:
                next(s for s in fleet.stages if s.name == blocker.name).approved_by = "somebody"
        for row in fleet.having(ClusterState.UNDER_WAY):
            if self.dice.random() < 0.3:
                row.state, self.stage_ended[row.stage] = ClusterState.DONE, self.now
        self.now += MINUTE
        return moves.is_over

    def _is_busy(self):
        return self.is_paused or self.unwell or self.fleet.having(ClusterState.UNDER_WAY)

    def judge_start(self, row):
        fleet, stage = self.fleet, current_stage(self.fleet)
        assert row.stage == stage.name and not (self.is_paused or fleet.having(ClusterState.FAILED))
        assert len(fleet.having(ClusterState.UNDER_WAY)) < stage.max_parallel
        assert stage.approved_by or not stage.needs_approval

    def judge_advance(self):
        stage = current_stage(self.fleet)
        earlier = [row for row in self.fleet.clusters if row.stage <= stage.name]
        assert {row.state for row in earlier} <= {ClusterState.DONE, ClusterState.SKIPPED}
        if stage is self.fleet.stages[-1] and not stage.soak:
            return
        for row in (row for row in earlier if row.state is ClusterState.DONE):
            began = self.now - stage.soak
            assert self.last_trouble.get(row.name, began - MINUTE) < began, row.name
            assert row.stage != stage.name or self.stage_ended[stage.name] <= began


@pytest.mark.parametrize("first", range(0, 500, 100))
def test_a_stage_advances_only_on_evidence_and_every_run_ends(first):
    for seed in range(first, first + 100):
        print("seed", seed)
        run = Run(seed)
        for _ in range(TROUBLED_STEPS):
            run.trouble()
            if run.step():
                break
        run.unwell, run.is_paused = set(), False
        assert any(run.step() for _ in range(CALM_STEPS))
        is_whole = all(row.state is ClusterState.DONE for row in run.fleet.clusters)
        assert (outcome(run.fleet, None)[0] == "succeeded") == is_whole


def test_a_canary_that_was_skipped_has_proved_nothing():
    stages = [StageRow(name="canary", soak=MINUTE), StageRow(name="rest")]
    rows = [ClusterRow(name=each.name, uid=each.name, stage=each.name) for each in stages]
    rows[0].state = ClusterState.SKIPPED
    fleet = FleetProgress(work="", stages=stages, clusters=rows)
    moves = decide(fleet, datetime(2030, 1, 1, tzinfo=UTC), False, False)
    assert not moves.may_advance and moves.blockers[0].kind == APPROVAL


def test_a_soak_is_not_over_until_a_silence_in_its_last_moment_would_show():
    since, stages = datetime(2030, 1, 1, tzinfo=UTC), [StageRow(name="canary", soak=MINUTE)]
    row = ClusterRow(name="a", uid="a", stage="canary", state=ClusterState.DONE, well_since=since)
    fleet = FleetProgress(work="", stages=stages, clusters=[row])
    assert not decide(fleet, since + MINUTE + SILENT_AFTER / 2, False, False).may_advance
    assert decide(fleet, since + MINUTE + SILENT_AFTER, False, False).may_advance
