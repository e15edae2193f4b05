"""The six guarantees, on seeded random cases. ORDER_TEST_SEEDS sets how many."""

import json
import math
import os
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from tests.order.runs import Run, random_case, random_world_size, real_rows, windows_of

SEEDS = int(os.environ.get("ORDER_TEST_SEEDS", "60"))


def for_random_cases(*mixes, share=1.0):
    """One test for many seeds, which names the case that fails."""

    def decorate(check):
        @pytest.mark.parametrize("mix", mixes, ids=["mix" if mix else "plain" for mix in mixes])
        def test(mix):
            for seed in range(int(SEEDS * share)):
                case = random_case(seed, mix=mix)
                try:
                    check(*case)
                except Exception as error:
                    error.add_note(f"seed {seed}: {case[1:]}")
                    raise

        return test

    return decorate


class MixLedger:
    """Checks the guarantee on mixing after every step."""

    def __init__(self, data, weights):
        self.sources = data.source_of_row
        self.shares = np.array(weights) / sum(weights)
        self.draws = np.zeros(data.total, int)

    def follow(self, run, steps):
        """From the run's start or a resize."""
        counts = np.zeros((run.world_size, len(self.shares)))
        for step in steps:
            for rank, batch in enumerate(step):
                assert len(batch.rows) == run.options.batch_size
                assert not batch.step.padding
                for row in batch.rows:
                    self.draws[row] += 1
                    counts[rank, self.sources[row]] += 1
                    assert abs(counts[rank] - self.shares * counts[rank].sum()).max() < 1
            for source, share in enumerate(self.shares):
                own = self.draws[self.sources == source]
                assert own.max() - own.min() <= 1
                assert share or not own.any()


def epochs(run, count):
    for _ in range(count):
        yield from run.steps()


@for_random_cases(False, True)
def test_ranks_take_equal_steps_and_no_batch_is_empty(rng, data, options, world_size):
    run = Run(data, replace(options, equal_steps=True), world_size)
    rounded = math.floor if options.drop_last else math.ceil
    expected = rounded((options.rows_per_epoch or data.total) / (options.batch_size * world_size))
    assert {order.steps_per_epoch for order in run.orders} == {expected}
    for epoch in range(2):
        steps = run.epoch()
        assert len(steps) == expected
        for index, step in enumerate(steps):
            assert all(1 <= len(batch.rows) <= options.batch_size for batch in step)
            assert {(batch.step.epoch, batch.step.index) for batch in step} == {(epoch, index)}


@for_random_cases(False, share=3)
def test_each_row_comes_once_an_epoch(rng, data, options, world_size):
    run = Run(data, options, world_size)
    for _ in range(2):
        steps = run.epoch()
        rows = real_rows(steps)
        assert len(set(rows)) == len(rows)
        assert data.total - len(rows) < (options.batch_size * world_size if options.drop_last else 1)
        for rank, order in enumerate(run.orders):
            batches = [step[rank] for step in steps if step[rank]]
            assert len(steps) - 1 <= len(batches) == order.steps_per_epoch
            full = steps if options.drop_last else steps[:-2]
            assert all(len(step[rank].rows) == options.batch_size for step in full)
            padding = [batch for batch in batches if batch.step.padding]
            pads = options.equal_steps and len(real_rows(steps, rank)) < len(steps)
            assert [len(batch.rows) for batch in padding] == [1] * pads


@for_random_cases(True)
def test_mixing_is_exact_on_each_rank_and_over_rows(rng, data, options, world_size):
    run = Run(data, options, world_size)
    MixLedger(data, options.weights).follow(run, epochs(run, 3))


@for_random_cases(True)
def test_skipped_batches_count_as_drawn(rng, data, options, world_size):
    before = Run(data, options, random_world_size(rng))
    list(islice(before.steps(), rng.randrange(4)))
    whole, skipping = before.resized(world_size), before.resized(world_size)
    first = whole.state()["epoch"]
    expected = {epoch: whole.epoch() for epoch in range(first, first + 4)}
    for epoch in (first + 1, first + 3, first + 3, first + 1, first + 2):
        skipping.jump(epoch)
        taken = rng.randrange(len(expected[epoch]) + 1)
        assert list(islice(skipping.steps(), taken)) == expected[epoch][:taken]


@for_random_cases(False, True)
def test_an_epoch_depends_only_on_data_and_arguments(rng, data, options, world_size):
    run, other = Run(data, options, world_size), Run(data, options, world_size)
    expected = [run.epoch() for _ in range(3)]
    for epoch in (2, 0, 1):
        other.cursors = [order.start(epoch) for order in other.orders]
        assert other.epoch() == expected[epoch]


@for_random_cases(False, True)
def test_a_rank_keeps_its_shard(rng, data, options, world_size):
    run = Run(data, options, world_size)
    steps = list(epochs(run, 3))
    sources = data.source_of_row
    for rank, order in enumerate(run.orders):
        blocks = order.shard()[:, 0].tolist()
        assert blocks == sorted(set(blocks))
        shard = data.rows_in(order.shard())
        assert {row for window in windows_of(steps, rank) for row in data.rows_in(window.pieces)} <= set(shard)
        if options.weights is None:
            assert len(shard) <= math.ceil(data.total / world_size)
        else:
            for source, count in Counter(sources[shard]).items():
                assert options.weights[source]
                assert count <= math.ceil((sources == source).sum() / world_size) + 3


@for_random_cases(False)
def test_without_shuffle_a_rank_gets_its_slice_of_the_stored_order(rng, data, options, world_size):
    run = Run(data, replace(options, shuffle=False), world_size)
    for _ in range(2):
        steps = run.epoch()
        for rank, expected in enumerate(np.array_split(np.arange(data.total), world_size)):
            assert real_rows(steps, rank) == expected.tolist()[: len(steps) * options.batch_size]


@for_random_cases(False, True)
def test_a_pass_reads_each_block_about_once(rng, data, options, world_size):
    # With mix, the ranks' windows of a source's first pass are those that hold its first draws.
    streams = np.unique(data.source) if options.weights else [None]
    for source in streams:
        if options.weights and not options.weights[source]:
            continue
        rows = data.rows if source is None else data.rows[data.source == source]
        length = None
        if options.weights:
            share = options.weights[source] / sum(options.weights)
            length = math.ceil((rows.sum() + 2 * world_size) / share)
            if length > 2000:
                continue
        steps = Run(data, replace(options, rows_per_epoch=length, drop_last=False), world_size).epoch()
        reads, seen = 0, []
        for rank in range(world_size):
            own = len(range(rank, rows.sum(), world_size)) or source is None
            for window in windows_of(steps, rank):
                if own > 0 and source in (None, window.stream):
                    reads += len(window.pieces)
                    own -= window.rows
                    seen += data.rows_in(window.pieces)
        assert len(set(seen)) == rows.sum()
        assert reads <= np.count_nonzero(rows) + world_size - 1


@for_random_cases(False, True)
def test_windows_of_several_blocks_stay_within_the_budget(rng, data, options, world_size):
    steps = Run(data, replace(options, parts=None), world_size).epoch()
    for rank in range(world_size):
        largest = Counter()
        for window in windows_of(steps, rank):
            if len(window.pieces) > 1:
                nbytes = sum(data.nbytes[b] // data.rows[b] * (stop - start) for b, start, stop in window.pieces)
                largest[window.stream] = max(largest[window.stream], nbytes)
        assert largest.total() <= options.window_bytes


@for_random_cases(False, True, share=0.4)
def test_restoring_at_any_step_gives_the_same_rest(rng, data, options, world_size):
    run = Run(data, options, random_world_size(rng))
    list(islice(run.steps(), rng.randrange(3)))
    run = run.resized(world_size)
    end = run.state()["epoch"] + 2

    def rest(run):
        while run.cursors[0].epoch < end:
            yield from run.steps()

    expected, states = [], [run.state()]
    for step in rest(run):
        expected.append(step)
        # A rank that sat a step out has no state for it.
        states.append(next(cursor for cursor, batch in zip(run.cursors, step, strict=True) if batch).to_json())
        assert all(c.to_json() == states[-1] for c, batch in zip(run.cursors, step, strict=True) if batch)
    for done, state in enumerate(states):
        length = None if len(states) < 30 else 4
        assert list(islice(rest(Run(data, options, world_size, state)), length)) == expected[done:][:length]


@for_random_cases(False, share=3)
def test_each_remaining_row_comes_once_through_resizes(rng, data, options, world_size):
    run = Run(data, replace(options, equal_steps=True), world_size)
    for epoch in range(2):
        steps = []
        for _ in range(rng.randint(1, 6)):
            if run.state()["epoch"] == epoch:
                steps += islice(run.steps(), rng.randrange(4))
            if run.state()["epoch"] == epoch:
                run = run.resized(random_world_size(rng), batch_size=rng.choice([1, 2, 5]))
        if run.state()["epoch"] == epoch:
            steps += run.epoch()
        rows = real_rows(steps)
        assert len(set(rows)) == len(rows)
        assert data.total - len(rows) < (run.options.batch_size * run.world_size if options.drop_last else 1)
        assert [{batch.step.index for batch in step} for step in steps] == [{index} for index in range(len(steps))]
        assert all(batch.rows for step in steps for batch in step)


@for_random_cases(True)
def test_each_source_goes_on_with_its_pass_through_resizes(rng, data, options, world_size):
    run, ledger = Run(data, options, world_size), MixLedger(data, options.weights)
    for _ in range(7):
        ledger.follow(run, islice(epochs(run, 3), rng.choice([0, 1, 2, 9])))
        world_size = rng.choice([size for size in (1, 2, 3, 5, 8) if size != run.world_size])
        run = run.resized(world_size, batch_size=rng.choice([1, 2, 5]))
        assert len(json.dumps(run.state())) < 600


@for_random_cases(True)
def test_a_new_batch_size_alone_leaves_each_ranks_rows_as_they_were(rng, data, options, world_size):
    options = replace(options, drop_last=False)
    run, expected = Run(data, options, world_size), list(epochs(Run(data, options, world_size), 3))
    steps = list(islice(run.steps(), rng.randrange(5)))
    steps += epochs(run.resized(world_size, batch_size=rng.choice([1, 4, 9])), 2)
    for rank in range(world_size):
        rows, wanted = real_rows(steps, rank), real_rows(expected, rank)
        assert rows[: len(wanted)] == wanted[: len(rows)]


@for_random_cases(False)
def test_a_rank_numbers_its_windows_afresh_after_resizes(rng, data, options, world_size):
    run = Run(data, replace(options, batch_size=2, drop_last=False, equal_steps=True), world_size)
    for size in rng.sample([1, 2, 3, 7], 3):
        list(islice(run.steps(), 1))
        run = run.resized(size)
    steps = run.epoch()
    for rank in range(run.world_size):
        windows = windows_of(steps, rank)
        assert len({window.key for window in windows}) == len(windows)
        assert [(w.index, w.count) for w in windows] == [(index, len(windows)) for index in range(len(windows))]
