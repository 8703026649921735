"""Rows in the layouts of published question sets. The wording of the rows is our own."""

import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from mindgames import InputError, make
from mindgames.games.qa import bank
from mindgames.games.qa.options import QAOptions

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("math_verify")

SKY, COLOURS = {"question": "Sky?"}, ["red", "blue", "green"]
SHOWN = "Sky?\n\nA. red\nB. blue\nC. green"
STORY, ASK = "A crate holds 36 pears in 4 equal layers.", "How many pears are in a layer?"
LABELLED = [{"label": label, "text": text} for label, text in zip("ABC", COLOURS, strict=True)]


def spread(*names):
    return dict(zip(names, COLOURS, strict=True))


def chat(**said):
    return [{"role": role.rstrip("_"), "content": content} for role, content in said.items()]


@pytest.fixture
def saved(tmp_path):
    def save(rows, suffix="jsonl"):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.{suffix}"
        if isinstance(rows, str):
            file.write_text(rows)
        elif suffix == "parquet":
            parquet.write_table(pyarrow.Table.from_pylist(rows), file)
        elif suffix == "csv":
            with file.open("w", newline="") as out:
                csv.writer(out).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return file

    return save


def rows_of(file, **options):
    return bank.bank_of(QAOptions(file=file, **options)).rows


def pairs(file, **options):
    return [row[:2] for row in rows_of(file, **options)]


def paid(file, reply, **options):
    game = make("qa", 0, file=file, **options)
    return game.step(game.parse(reply))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        SKY | {"options": COLOURS, "answer": "B", "answer_index": 1, "cot_content": ""},  # MMLU-Pro
        SKY | {"options": spread(*"ABC"), "answer": "blue", "answer_idx": "B"},  # MedQA
        SKY | {"options": [{"key": each["label"], "value": each["text"]} for each in LABELLED], "answer_idx": "B"},
        SKY | {"options": ["A)red", "B)blue", "C)green"], "rationale": "Look up.", "correct": "B"},  # AQuA
        SKY | {"options": ["(A) red", "(B) blue", "(C) green"], "passage": None, "label": "B", "answer": None},
        SKY | {"options": "a ) red , b ) blue , c ) green", "correct": "b"},  # MathQA
        SKY | {"options": COLOURS, "answer": "B. blue"},
        SKY | spread("choice0", "choice1", "choice2") | {"answer": 1},
        SKY | spread("Option A", "Option B", "Option C") | {"Option D": "", "answer": "B"},
        SKY | spread(*"ABC") | {"answer": "B"},
        {"question": {"stem": "Sky?", "choices": LABELLED}, "answerKey": "B"},  # ARC as first published
        {"question_stem": "Sky?", "choices": {"text": COLOURS, "label": [*"ABC"]}, "answerKey": "B"},  # OpenBookQA
        {"ctx_a": "Sky?", "ctx_b": "", "ctx": "Sky?", "endings": COLOURS, "label": "1"},  # HellaSwag
    ],
)
def test_choices_are_found_wherever_a_set_keeps_them(saved, row, suffix):
    assert pairs(saved([row], suffix)) == [(SHOWN, "B")]


def test_a_row_with_one_choice_is_asked_only_among_rows_with_more(saved):
    lone = SKY | {"options": ["blue"], "answer": "A"}
    assert pairs(saved([lone, lone | {"options": COLOURS, "answer": "B"}])) == [("Sky?\n\nA. blue", "A"), (SHOWN, "B")]
    with pytest.raises(InputError, match="no row has more than one choice"):
        rows_of(saved([lone]))


def test_choices_that_numpy_wrote_with_no_commas_stay_apart(saved):
    assert pairs(saved([SKY | {"options": "['red' 'blue'\n 'green']", "answer": "B"}], "csv")) == [(SHOWN, "B")]


@pytest.mark.parametrize("key", ["B", "(B)", "(B) blue"])
def test_a_question_that_lists_its_own_choices_is_multiple_choice(saved, key):
    file = saved([{"input": "Sky? (A) red (B) blue", "target": key}])
    assert [paid(file, reply) for reply in (r"\boxed{B. blue}", r"\boxed{A}")] == [1, 0]


@pytest.mark.parametrize(
    ("layout", "keys", "letters"),
    [
        (spread("opa", "opb", "opc"), [1, 0, 2], "BAC"),  # MedMCQA on the Hub, and as first published
        (spread("opa", "opb", "opc"), [1, 3, 2], "ACB"),
        (spread("choice1", "choice2", "choice3"), [1, 0], "BA"),
        ({"choices": COLOURS, "subject": "optics"}, [1, 2, 1], "BCB"),  # MMLU
        ({"choices": COLOURS, "subject": "optics"}, [1, 2] * 10, None),
        (spread(*"ABC"), [1, 2, 1], None),
        (spread("option1", "option2", "option3"), [2], None),
        ({"choices": COLOURS}, [1, 2, 1], None),
    ],
)
def test_numbers_are_counted_from_0_or_1_only_on_evidence(saved, layout, keys, letters):
    file = saved([SKY | layout | {"cop": key} for key in keys])
    if letters is None:
        with pytest.raises(InputError, match="line 1: .*from 0 or from 1.*`answer_form`"):
            rows_of(file)
        assert [row.answer for row in rows_of(file, answer_form="position")] == ["ABC"[key - 1] for key in keys]
    else:
        assert "".join(row.answer for row in rows_of(file)) == letters


def sums(count, layout):
    return [{"Question": f"What is {n} + 10?"} | layout([str(n + add) for add in (10, 1, 2, 3)]) for n in range(count)]


def gpqa(texts):
    wrong = {f"Incorrect Answer {number}": text for number, text in enumerate(texts[1:], start=1)}
    return {"Pre-Revision Correct Answer": "0", "Correct Answer": texts[0], **wrong, "Explanation": "Add the two."}


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (gpqa, {}),
        (gpqa, {"answer_column": "Correct Answer", "choices_column": ",".join([*gpqa("abcd")][1:5])}),
        (lambda t: {"distractor3": t[3], "distractor1": t[1], "distractor2": t[2], "correct_answer": t[0]}, {}),
        (lambda texts: {"correct_answer": texts[0], "incorrect_answers": [*texts[1:], texts[0]]}, {}),
        (lambda texts: {"choices": texts, "answer": "A"}, {}),
        (lambda texts: {"choices": texts[::-1], "answer": "D"}, {}),
    ],
)
def test_choices_whose_order_tells_the_answer_are_shuffled_the_same_way_everywhere(saved, layout, options):
    rows = rows_of(saved(sums(200, layout), "csv"), **options)
    assert all(f"\n{row.answer}. {n + 10}\n" in f"{row.question}\n" for n, row in enumerate(rows))
    assert max(Counter(row.answer for row in rows).values()) < 70
    assert "".join(row.answer for row in rows[:8]) == "DBCAABAA"
    assert len({row.answer for row in rows_of(saved(sums(9, layout)), shuffle_choices=False, **options)}) == 1


def test_choices_that_are_referred_to_keep_their_order(saved):
    rows = sums(9, lambda texts: {"choices": [*texts[:3], "None of the above"], "answer": "A"})
    assert {row.choices[3] for row in rows_of(saved(rows), shuffle_choices=True)} == {"None of the above"}
    listing = saved([{"question": SHOWN, "choices": COLOURS, "answer": "B"}])
    assert rows_of(listing, shuffle_choices=True)[0].choices == tuple(COLOURS)


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("Sky?,red,blue,green,B\nGrass?,red,blue,green,C\n", {}, (SHOWN, "B")),
        ('"Sky,\nthen?",red,red,blue,C\n', {}, ("Sky,\nthen?\n\nA. red\nB. red\nC. blue", "C")),
        ("|x| or |y| or |z|?,x,y,A\n", {}, ("|x| or |y| or |z|?\n\nA. x\nB. y", "A")),
        ("One, two, then?\t3\nTen?\t10\n", {"column_names": "question,answer"}, ("One, two, then?", "3")),
        ("Sky?;red;blue;green;b;\n", {}, (SHOWN, "B")),
        ("problem,correct,A,B\nSky?,A,red,B\n", {}, ("Sky?\n\nA. red\nB. B", "A")),
        ("question,answer,A,B,C\nSky?,B,red,blue,green\n", {}, (SHOWN, "B")),
    ],
)
def test_a_csv_file_needs_no_line_of_names(saved, text, options, first):
    assert pairs(saved(text, "csv"), **options)[0] == first


@pytest.mark.parametrize("name", ["Body", "body", "context", "passage", "story", "article"])
def test_a_story_is_asked_with_its_question_in_any_row(saved, name):
    rows = [{"Question": "Six?", "Answer": 6.0}] * 30 + [{"Question": ASK, "Answer": 9.0, name: STORY}]
    assert pairs(saved(rows))[-2:] == [("Six?", "6"), (f"{STORY}\n\n{ASK}", "9")]


@pytest.mark.parametrize(
    ("row", "options", "question"),
    [
        ({"instruction": "Add these.", "input": "4 5"}, {}, "Add these.\n\n4 5"),
        ({"question": ASK, "context": [STORY, "None is bad."]}, {}, f"{STORY}\n\nNone is bad.\n\n{ASK}"),
        ({"question": f"{STORY} {ASK}", "body": STORY}, {}, f"{STORY} {ASK}"),
        ({"question": ASK, "context": "arithmetic", "image": None, "text": f"Q: {ASK} A: 9"}, {}, ASK),
        ({"explanation": "Divide 36 by 4 for it.", "question": ASK}, {}, ASK),
        ({"question": "4 + 5?", "a": 4, "b": 5}, {}, "4 + 5?"),
        ({"Item": {"Parts": [{"t": STORY}]}, "q": ASK}, {"question_column": "item.parts.0.t, q"}, f"{STORY}\n\n{ASK}"),
        ({"a.b, c": ASK}, {"question_column": "a.b, c"}, ASK),
    ],
)
def test_a_question_is_joined_from_what_belongs_to_it_and_nothing_else(saved, row, options, question):
    assert pairs(saved([row | {"answer": 9}]), **options) == [(question, "9")]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"prompt": chat(user=ASK), "reward_model": {"style": "rule", "ground_truth": "9"}, "extra_info": {"index": 0}},
        {"prompt": chat(user=ASK), "label": "9"},
        {"messages": chat(user=ASK), "solution": "9"},
        {"messages": chat(user=ASK, assistant="It is 9."), "answer": "9"},
        {"messages": chat(user=[{"type": "text", "text": ASK}]), "solution": "<think>So</think><answer> 9 </answer>"},
        {"conversations": [{"from": "human", "value": ASK}, {"from": "gpt", "value": "9"}], "answer": 9},
        {"query": ASK, "solution": r"<answer>It is \boxed{9}.</answer>"},
        {"question": ASK, "solution": "Divide the one by the other.", "final_answer": ["9"]},
    ],
)
def test_chats_and_nested_answers_need_no_options(saved, row, suffix):
    assert pairs(saved([row], suffix)) == [(ASK, "9")]


def test_a_chat_keeps_its_system_message_and_its_earlier_turns(saved):
    def game(system):
        messages = chat(system=system, user="One?", assistant="1", user_="Nine?", assistant_=r"\boxed{9}")
        return make("qa", 0, file=saved([{"messages": messages}]), answer_column="messages.-1.content")

    system, user = game("Count in base 12.").prompt()
    assert system["content"].startswith("Count in base 12.")
    assert user["content"] == "User: One?\n\nAssistant: 1\n\nUser: Nine?"
    assert game("Count in base 12.").options.contents != game("Count in base 16.").options.contents


@pytest.mark.parametrize(
    ("row", "options", "right", "wrong"),
    [
        ({"answer": ["the Low Countries", "Benelux"]}, {"compare": "text"}, ["Benelux", "the Low Countries"], "Low"),
        ({"answer": {"value": "Oslo", "aliases": ["Christiania"], "type": "x"}}, {}, ["Oslo", "Christiania"], "x"),
        ({"answers": {"text": ["in 1901", "1901"], "answer_start": [4, 7]}}, {}, ["1901"], "7"),
        ({"possible_answers": '["Oslo", "Christiania"]'}, {}, ["Christiania"], "Bergen"),
        ({"reward_model": {"ground_truth": {"target": ["Oslo"]}}}, {}, ["Oslo"], "Bergen"),
        ({"answer": ["0.5", r"\frac{1}{2}"]}, {}, ["1/2"], "2"),
        ({"solution": ["Halve it."], "final_answer": [r"$\frac{1}{8}$"]}, {}, ["1/8"], "8"),
        ({"final_answer": ["2", "3"], "is_multiple_answer": True}, {}, ["2, 3"], "2"),
        ({"answer": [2, 3]}, {"answer_list": "all"}, ["2, 3"], "2"),
        ({"answer": [2, 3]}, {"answer_list": "any"}, ["2", "3"], "4"),
        ({"answer": "[2, 3]"}, {}, ["[2, 3]"], "2"),
        ({"passage": STORY, "answer": True}, {}, ["yes", "True"], "no"),  # BoolQ
    ],
)
def test_any_accepted_answer_is_paid_but_no_mere_part_of_one(saved, row, options, right, wrong):
    file = saved([{"question": "Which?"} | row])
    assert [paid(file, rf"\boxed{{{each}}}", **options) for each in (*right, wrong)] == [1] * len(right) + [0]


OPEN, PICK = {"question": ASK, "answer": 9}, SKY | {"options": COLOURS, "answer": "B"}
SKIP = {"skip_unanswered": "true"}


@pytest.mark.parametrize(
    ("rows", "given", "remedy"),
    [
        ([SKY | {"answer": "B"}], {}, {"compare": "text"}),
        ([SKY | {"candidates": COLOURS, "answer": 1}], {}, {"choices_column": "candidates"}),
        ([SKY | {"candidates": COLOURS, "answer": "blue"}], {}, {"choices_column": "candidates"}),
        ([SKY | spread("pick0", "pick1", "pick2") | {"answer": 1}], {}, {"choices_column": "pick0,pick1,pick2"}),
        ([SKY | {"answers": COLOURS, "correct": 1}], {}, {"choices_column": "answers", "answer_column": "correct"}),
        ([{"lead": STORY} | OPEN], {}, {"question_column": "lead,question"}),
        ([OPEN | {"given": STORY}], {}, {"question_column": "given,question"}),
        ([OPEN | {"code": "print(9)"}], {}, {"question_column": "code,question"}),
        ([OPEN | {"context": {"title": ["Pears"], "sentences": [[STORY]]}}], {}, {"question_column": "question"}),
        ([OPEN | {"options": "fast"}], {}, {"compare": "math"}),
        ([OPEN | {"answer": ["x = 2", "x = 3"]}], {}, {"answer_list": "all"}),
        ([OPEN | {"answer": ["2 cm", "3 cm"]}], {}, {"answer_list": "all"}),
        ([OPEN | {"answer": "['a', 'b']"}], {"compare": "text"}, {"answer_list": "text"}),
        ([{"question": f"{n}? A. x B. y C. z", "answer": "A"} for n in range(9)], {}, {"shuffle_choices": "false"}),
        ([OPEN] * 30 + [PICK], {}, SKIP),
        ([PICK, OPEN], {}, SKIP),
        ([PICK, PICK | {"answer": ["A", "C"]}, PICK | {"answer": "AC"}], {}, SKIP),
        ([OPEN, OPEN | {"images": ["pears.png"]}], {}, SKIP),
        ([OPEN, OPEN | {"question": "<image> How many?", "image_1": "a.png"}], {"question_column": "question"}, SKIP),
        ([{"messages": chat(user=said), "answer": 9} for said in (ASK, [{"type": "image"}])], {}, SKIP),
    ],
)
def test_a_file_that_stays_unclear_is_refused_with_the_option_that_loads_it(saved, rows, given, remedy):
    with pytest.raises(InputError) as refusal:
        rows_of(file := saved(rows), **given)
    assert all(f"{name}={value}" in str(refusal.value) for name, value in remedy.items())
    assert len(set(rows_of(file, **given, **remedy))) == (9 if "shuffle_choices" in remedy else 1)


def test_no_comparison_hides_the_choices_that_an_answer_names(saved):
    with pytest.raises(InputError, match="compare=text would not show"):
        rows_of(saved([PICK]), compare="text")
    assert pairs(saved([PICK | {"answer": "blue"}]), compare="text") == [("Sky?", "blue")]


def test_a_list_that_marks_its_own_wrong_entries_is_not_taken_for_accepted_answers(saved):
    with pytest.raises(InputError, match="holds a dict"):
        rows_of(saved([SKY | {"answers": [{"text": "red", "right": False}, {"text": "blue", "right": True}]}]))


def test_the_digest_that_stored_runs_hold_is_kept(saved):
    examples = Path(__file__).parents[2] / "examples" / "questions.jsonl"
    digests = [
        make("qa", file=file).options.contents for file in (examples, saved([SKY | {"choices": COLOURS, "answer": 1}]))
    ]
    assert digests == ["30 rows with the digest 580390d39134e163", "1 rows with the digest f6f3f19e5506a504"]


def test_repeated_rows_do_not_count_towards_the_limit_of_characters(saved, monkeypatch):
    monkeypatch.setattr(bank, "MAX_TOTAL_CHARS", 100)
    assert len(rows_of(saved([OPEN] * 100))) == 100


@pytest.mark.parametrize("others", [0, 500])
def test_a_parquet_cell_that_inflates_is_refused_before_it_is_read(tmp_path, monkeypatch, others):
    table = pyarrow.table({"question": ["q"] * others + ["q" * 20_000_000], "answer": ["1"] * (others + 1)})
    parquet.write_table(table, file := tmp_path / "q.parquet", compression="zstd")
    monkeypatch.delattr(parquet.ParquetFile, "iter_batches")
    with pytest.raises(InputError, match="'question' inflates to 20,000,"):
        rows_of(file)
