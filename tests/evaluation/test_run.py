import asyncio
import json
from pathlib import Path

import pytest

from mindgames.core import ContextFull, Deal, InputError, Policy, PolicyError, Reply, Usage, make_policy, read_episodes
from mindgames.core.identity import literal_deal, recorded_options
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.compare import compare
from mindgames.evaluation.folder import EvaluationFolder, Terms
from mindgames.evaluation.plan import Plan
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.run import Unfinished, evaluate
from mindgames.evaluation.stats import mean_interval
from mindgames.evaluation.summary import read_summary, summarize
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed

RACE = f"{Path(__file__).with_name('race.py')}:Race"
DUEL = RACE.replace(":Race", ":Duel")


class Model(Policy):
    """Plays perfectly for 1 a turn, unless `trouble` raises or gives another reply."""

    name = "openai:model"

    def __init__(self, trouble=lambda request: None):
        self.trouble, self.paid = trouble, []

    async def reply(self, request):
        await asyncio.sleep(0)
        reply = self.trouble(request) or Reply(request.game.view(), usage=Usage(10, 2, cost=1.0, seconds=0.5))
        self.paid.append((request.game.seed, request.turn))
        return reply


def raising(error, when):
    def trouble(request):
        if when(request):
            raise error

    return trouble


def deals(count, game=RACE, **options):
    return [Deal(game, seed, options) for seed in range(count)]


def run(deals, policy, out, workers=4, **settings):
    policies = [make_policy(policy)] if isinstance(policy, str) else [policy]
    return asyncio.run(evaluate(deals, policies, out, workers=workers, **settings))


def played(out):
    return sorted((episode.seed, episode.repeat) for episode in read_episodes(out))


def test_a_run_writes_its_episodes_and_summary(tmp_path):
    summary = run(deals(5), Model(), tmp_path, repeats=2)
    assert played(tmp_path) == [(seed, repeat) for seed in range(5) for repeat in range(2)]
    assert (summary.episodes, summary.deals, summary.score.mean, summary.success.mean) == (10, 5, 3, 1)
    assert (summary.prompt_tokens, summary.reasoning_tokens, summary.cost, summary.spent) == (300, None, 30, 30)
    assert summary.latency.p95 == 0.5
    assert read_summary(tmp_path) == summary
    assert not (tmp_path / "unfinished").exists()


def test_asking_for_more_plays_only_the_new_episodes(tmp_path):
    run(deals(3), Model(), tmp_path)
    summary = run(deals(4), model := Model(), tmp_path, repeats=2)
    assert (summary.episodes, len(model.paid), summary.spent) == (8, 5 * 3, 8 * 3)


def test_a_failed_episode_has_no_score_and_continues_from_its_last_paid_turn(tmp_path):
    error = RequestFailed("down", Usage(cost=0.25))
    with pytest.raises(Unfinished, match="2 of 3 episodes are finished; 1 failed.*down") as unfinished:
        run(deals(3), Model(raising(error, lambda r: (r.game.seed, r.turn) == (1, 2))), tmp_path)
    summary = unfinished.value.result
    assert (summary.episodes, summary.failed, summary.score.mean, summary.cost, summary.spent) == (2, 1, 3, 6, 8.25)
    summary = run(deals(3), model := Model(), tmp_path)
    assert model.paid == [(1, 2)]
    assert (summary.episodes, summary.failed, summary.cost, summary.spent) == (3, 0, 9, 9.25)


def test_a_journal_is_not_replayed_to_other_prompts(tmp_path):
    with pytest.raises(Unfinished):
        run(deals(1), Model(raising(PolicyError("down"), lambda r: r.turn == 2)), tmp_path)
    (journal,) = (tmp_path / "unfinished").iterdir()
    first, second = map(json.loads, journal.read_text().splitlines())
    journal.write_text(f"{json.dumps(first)}\n{json.dumps(second | {'prompt': 'other'})}\n" + '{"version": 1, "tu')
    run(deals(1), model := Model(), tmp_path)
    assert model.paid == [(0, 1), (0, 2)]
    assert run(deals(1), Model(), tmp_path).spent == 4


@pytest.mark.parametrize("renamed", [0, 1])
def test_journals_under_their_former_names_are_migrated_even_after_a_kill_midway(tmp_path, renamed):
    with pytest.raises(Unfinished):
        run(deals(2), Model(raising(PolicyError("down"), lambda r: r.turn == 2)), tmp_path)
    folder, plan = EvaluationFolder(tmp_path), Plan(deals(2), 1, [Model()])
    for key, deal in list(plan.pending())[renamed:]:
        former = literal_deal(deal.make().name, deal.seed, recorded_options(deal.make().options))
        folder.journal(key).rename(folder.journal(key._replace(deal=former)))
    assert run(deals(1), first := Model(), tmp_path).spent == 2 + 3  # the other deal's journal waits, and counts
    assert run(deals(2), second := Model(), tmp_path).spent == 6
    assert (first.paid, second.paid, folder.journals()) == ([(0, 2)], [(1, 2)], [])


def test_a_stored_reply_that_was_broken_off_is_not_replayed(tmp_path):
    with pytest.raises(Unfinished, match="broken off"):
        run(deals(1), Model(lambda request: Reply("1", finish_reason="abort")), tmp_path)
    assert run(deals(1), Model(), tmp_path).score.mean == 3


def test_a_cost_that_is_no_number_is_unknown(tmp_path):
    summary = run(deals(1), Model(lambda request: Reply("1", usage=Usage(1, cost=float("nan")))), tmp_path)
    assert (summary.prompt_tokens, summary.spent) == (3, None)
    assert "NaN" not in (tmp_path / "episodes.jsonl").read_text()


@pytest.mark.parametrize(("cut", "replayed"), [(1, 0), (2, 3), (200, 3)])
def test_a_torn_last_line_is_mended(tmp_path, cut, replayed):
    run(deals(3), Model(), tmp_path, workers=1)
    file = tmp_path / "episodes.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[:-cut])
    run(deals(3), model := Model(), tmp_path)
    assert (file.read_bytes(), len(model.paid)) == (whole, replayed)


def test_files_that_an_editor_saved_still_resume(tmp_path):
    run(deals(2), Model(), tmp_path)
    for file in (tmp_path / "episodes.jsonl", tmp_path / "run.json"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n").strip())
    assert run(deals(3), model := Model(), tmp_path).episodes == 3
    assert len(model.paid) == 3


def test_another_configuration_is_refused_with_the_reason(tmp_path):
    run(deals(2), Model(), tmp_path, settings={"temperature": 0.2})
    before = {file: file.read_bytes() for file in tmp_path.glob("*.json*")}
    with pytest.raises(InputError, match="temperature was 0.2 and is now 1"):
        run(deals(2), Model(), tmp_path, settings={"temperature": 1})
    with pytest.raises(InputError, match="policies was .*openai:model.* and is now .*bot:expert"):
        run(deals(2), "bot:expert", tmp_path, settings={"temperature": 0.2})
    for others in (deals(1), deals(2, length=4)):
        with pytest.raises(InputError, match="not among the episodes asked for"):
            run(others, Model(), tmp_path, settings={"temperature": 0.2})
    assert before == {file: file.read_bytes() for file in before}


def test_a_later_format_is_refused(tmp_path):
    run(deals(1), Model(), tmp_path)
    (tmp_path / "run.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="run.json: format version 2"):
        run(deals(1), Model(), tmp_path)


def test_a_second_evaluation_of_a_folder_is_refused(tmp_path):
    with EvaluationFolder(tmp_path).claimed(Terms({}, {}, {})), pytest.raises(InputError, match="another process"):
        run(deals(1), Model(), tmp_path)


def test_a_bad_key_stops_at_once_and_leaves_the_folder_free(tmp_path):
    asked = []
    with pytest.raises(InputError, match="bad key"):
        run(deals(100), Model(raising(InputError("bad key"), lambda r: not asked.append(r))), tmp_path)
    assert len(asked) <= 4
    assert json.loads((tmp_path / "summary.json").read_text())["score"]["mean"] is None
    assert run(deals(2), "bot:expert", tmp_path).episodes == 2


@pytest.mark.parametrize("stop", ["cap", "credit"])
def test_a_stop_for_money_keeps_every_paid_turn(tmp_path, stop):
    first = Model(raising(OutOfCredit("no credit"), lambda r: stop == "credit" and len(first.paid) >= 10))
    with pytest.raises(Unfinished, match=stop):
        run(deals(20), first, tmp_path, max_cost=10 if stop == "cap" else None)
    assert 10 <= len(first.paid) < 10 + 4
    with pytest.raises(Unfinished, match="cap"):
        run(deals(20), idle := Model(), tmp_path, max_cost=10)
    run(deals(20), second := Model(), tmp_path)
    assert not idle.paid
    assert sorted(first.paid + second.paid) == [(seed, turn) for seed in range(20) for turn in range(3)]


def test_a_cap_that_cannot_hold_stops_the_run(tmp_path):
    with pytest.raises(Unfinished, match="reports no cost.*--price"):
        run(deals(20), Model(lambda request: Reply("1")), tmp_path, max_cost=5)


def test_a_fault_in_every_episode_stops_the_run(tmp_path):
    with pytest.raises(Unfinished, match="20 in a row failed") as unfinished:
        run(deals(500), Model(raising(PolicyError("no"), lambda r: True)), tmp_path)
    assert unfinished.value.result.unplayed > 470


def test_invalid_cut_off_and_truncated_are_counted_apart(tmp_path):
    def trouble(request):
        if request.game.seed == 3:
            raise ContextFull
        return {(0, 0): Reply("", finish_reason="length"), (1, 0): Reply("7")}.get((request.game.seed, request.turn))

    summary = run(deals(4), Model(trouble), tmp_path)
    assert (summary.invalid_rate.mean, summary.cut_off_rate.mean) == (2 / 11, 1 / 11)
    assert (summary.truncated_rate.mean, summary.endings) == (1 / 4, {"context": 1, "finished": 3})


def test_each_seat_of_a_contest_has_its_own_reward(tmp_path):
    summary = run([Deal(DUEL, 0, {"players": 2}, ("bot:expert", "model"))], Model(), tmp_path)
    assert summary.policies == ["bot:expert", "openai:model"]
    assert [reward.mean for reward in summary.seat_rewards] == [1, -1]
    assert [seat["win_rate"] for seat in summary.envs[DUEL]["by_player"].values()] == [1, 0]


def test_a_seat_counts_only_in_the_episodes_that_have_it(tmp_path):
    tables = [Deal(RACE, seed, {"players": 1 + seed % 2, "length": 2 + seed}) for seed in range(5)]
    first, second = run(tables, "bot:expert", tmp_path, workers=1).seat_rewards
    assert (first, second) == (mean_interval([2, 3, 4, 5, 6]), mean_interval([3, 5]))


def test_a_deal_listed_twice_is_played_twice(tmp_path):
    run(deals(1) * 2 + [Deal(RACE)], "bot:random", tmp_path)
    assert played(tmp_path) == [(0, 0), (0, 1), (2, 0)]


def test_the_record_shows_the_system_prompt_that_was_sent(tmp_path):
    sent = []
    run(deals(1), Model(lambda request: sent.append(request.messages)), tmp_path, system_prompt="Be brief.")
    assert sent[0][0]["content"] == "Be brief.\n\nCopy the digit."
    assert [turn.messages for turn in next(read_episodes(tmp_path)).turns] == sent


def test_time_left_follows_the_rate_of_turns(monkeypatch):
    progress = Progress(total=10, finished=2, finished_turns=20, turns=20)
    monkeypatch.setattr("time.monotonic", lambda: 0)
    progress.start()
    assert progress.seconds_left() is None
    progress.turns = 60
    monkeypatch.setattr("time.monotonic", lambda: 80)
    assert progress.seconds_left() == 80


def test_baselines_are_the_bots_on_the_same_deals(tmp_path):
    found = baselines(deals(6))
    assert list(found) == ["random", "zero", "expert"]
    run(deals(6), "bot:zero", tmp_path)
    assert found["zero"] == summarize(read_episodes(tmp_path))


def test_baselines_never_spend_money(monkeypatch):
    monkeypatch.setattr(type(deals(1)[0].make()), "paid", True)
    assert baselines(deals(2)) == {}


def test_compare_pairs_by_deal(tmp_path):
    run(deals(30), "bot:zero", tmp_path / "a")
    run(deals(20)[::-1], "bot:expert", tmp_path / "b", repeats=2)
    result = compare(tmp_path / "a", tmp_path / "b")
    assert (result.deals, result.unpaired, result.a.episodes, result.b.episodes) == (20, 10, 20, 40)
    assert (result.score.low, result.score.high) == pytest.approx((3 - result.a.score.high, 3 - result.a.score.low))
    same = compare(tmp_path / "a", tmp_path / "a")
    assert same.score.low == same.score.high == 0 < same.success.high


def test_compare_says_why_nothing_pairs(tmp_path):
    run(deals(2), "bot:zero", tmp_path / "a")
    run(deals(2, length=4), "bot:zero", tmp_path / "b")
    with pytest.raises(InputError, match="option length is 3 in one and 4 in the other"):
        compare(tmp_path / "a", tmp_path / "b")
