import json
import os
import subprocess
import sys

import pytest

from mindgames import InputError, make
from mindgames.games.qa import bank, tables
from tests.training.hub_stand_in import Repo, serve_hub

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("math_verify")

CSV = 'question,answer\n"Two, plus two?",4\nWho runs the café?,Zoë\n'
JSONL = '{"question": "Two, plus two?", "answer": 4}\n{"question": "Who runs the café?", "answer": "Zoë"}\n'
PAIRS = [("Two, plus two?", "4"), ("Who runs the café?", "Zoë")]
COLOURS = ["red", "blue", "green"]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def pairs(file, **options):
    states = [
        make("qa", seed, file=file, **options).state()
        for seed in range(make("qa", file=file, **options).held_out_deals)
    ]
    return [(state["question"], state["answer"]) for state in states]


@pytest.fixture
def read(tmp_path):
    def saved_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return pairs(tmp_path / name, **options)

    return saved_and_read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", CSV),
        ("Q.CSV", "\ufeff" + CSV.replace("\n", "\r\n\r\n")),
        ("q.csv", CSV.replace("question,answer", "\n Question , ANSWER ,,") + ",,\nquestion,answer,,\n".upper()),
        ("q.csv", "sep=;\nid;question;answer\n1;Two, plus two?;4\n2;Who runs the cafe\u0301?; Zoë \n"),
        ("q.tsv", "answer\tquestion\r4\tTwo, plus two?\rZoë\tWho runs the café?"),
        ("q.jsonl", JSONL),
        ("q.json", json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2)),
        ("q.json", "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"answer": 4', '" Answer": 4.0')),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, name, content):
    assert read(name, content) == PAIRS


def test_parquet_is_read_and_names_a_wrong_row(tmp_path):
    parquet.write_table(pyarrow.table({"question": ["a", "b"], "answer": [7.0, 0.25]}), file := tmp_path / "q.parquet")
    assert pairs(file) == [("a", "7"), ("b", "0.25")]
    parquet.write_table(pyarrow.table({"question": ["a", "b"], "answer": [7.0, float("nan")]}), file)
    with pytest.raises(InputError, match="row 2: 'answer' is empty"):
        pairs(file)


def test_text_is_not_retyped_and_numbers_become_text(read):
    texts = ["007", "1e5", "NA", "None", "3.10", "TRUE", "null", "2024-01-02"]
    assert read("q.csv", "question,answer\n" + "".join(f"{t},{t}\n" for t in texts)) == [(t, t) for t in texts]
    numbers = {0: "0", -3: "-3", 1e-7: "0.0000001", 1e22: "1" + "0" * 22, 10**30 + 1: str(10**30 + 1)}
    assert read("q.jsonl", lines(*({"question": "q", "answer": n} for n in numbers))) == [
        ("q", t) for t in numbers.values()
    ]


@pytest.mark.parametrize(
    ("row", "options", "answer"),
    [
        ({"question": "q", "answer": "2 * 617 = <<2*617=1234>>1234\n#### 1,234"}, {}, "1,234"),
        (
            {"problem": "q", "solution": r"First $\boxed{1}$, so $\boxed{\frac{1}{\sqrt{2}}}$."},
            {},
            r"\frac{1}{\sqrt{2}}",
        ),
        ({"problem": "q", "solution": r"It is $\boxed 9$."}, {}, "9"),
        ({"problem": "q", "solution": r"It is $\fbox{\{1\}}$."}, {}, r"\{1\}"),
        ({"problem": "q", "solution": r"\boxed{1}", "answer": r"\pi"}, {}, r"\pi"),
        ({"Ask": "q", "2024": "x", "answer": "y"}, {"question_column": "ask", "answer_column": 2024}, "x"),
    ],
)
def test_the_usual_forms_need_no_options_and_others_are_named(read, row, options, answer):
    assert read("q.jsonl", lines(row), **options) == [("q", answer)]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"choices": COLOURS, "answer": 1}, {}),
        ({"choices": COLOURS, "answer": "(b)"}, {}),
        ({"choices": COLOURS, "answer": "Blue"}, {}),
        ({"choices": COLOURS, "answer": 2}, {"answer_form": "position"}),
        ({"choices": {"text": COLOURS, "label": ["A", "B", "C"]}, "answerKey": "B"}, {}),
        ({"choices": {"text": COLOURS, "label": ["1", "2", "3"]}, "answerKey": "2"}, {}),
        ({"choices": dict(zip("ABC", COLOURS, strict=True)), "answer": "B"}, {}),
        ({"options": str(COLOURS), "answer": "B"}, {"choices_column": "options"}),
        ({"A": "red", "B": "blue", "C": "green", "D": "", "answer": "B"}, {"choices_column": "A, B, C, D"}),
    ],
)
def test_choices_are_shown_by_letter(read, row, options):
    assert read("q.jsonl", lines({"question": "Sky?"} | row), **options) == [("Sky?\n\nA. red\nB. blue\nC. green", "B")]


def test_the_whole_file_settles_whether_a_number_is_an_index_or_a_choice(read):
    unclear = {"question": "q", "choices": ["1", "2", "9"], "answer": 1}
    with pytest.raises(InputError, match="line 1: the answer '1' could mean A or B; `answer_form`"):
        read("q.jsonl", lines(unclear))
    assert [answer for _, answer in read("q.jsonl", lines(unclear, unclear | {"answer": 0}))] == ["B", "A"]
    assert [answer for _, answer in read("q.jsonl", lines(unclear, unclear | {"answer": 9}))] == ["A", "C"]


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("q.jsonl", JSONL + "{oops\n", {}, "line 3: not JSON"),
        ("q.json", '[\n{"question": "q", "answer": 1}, 5]', {}, "row 2: expected a JSON object"),
        ("q.json", '[{"question": "q", "answer": 1}]\n[]', {}, "not one JSON array"),
        ("q.jsonl", JSONL + '{"question": "q"}', {}, "line 3: 'answer' is empty or missing"),
        ("q.jsonl", JSONL + '{"question": null, "answer": 1}', {}, "line 3: 'question' is empty"),
        ("q.jsonl", lines({"question": "q", "answer": [["a"]]}), {}, "line 1: 'answer' holds a list"),
        ("q.jsonl", lines({"question": "\ud83d", "answer": 1}), {}, "line 1: .*surrogates"),
        ("q.jsonl", lines({"ask": "q", "answer": 1}), {}, "has 'ask', 'answer', but no 'question'; set"),
        ("q.jsonl", lines({"problem": "q", "solution": "Add them and you will get 7."}), {}, "line 1: .*no final"),
        ("q.jsonl", lines({"question": "q", "answer": "a<think>"}), {}, "line 1: no reply could give"),
        ("q.jsonl", lines({"question": "q", "answer": "9" * 1001}), {}, "line 1: .*longer than 1,000"),
        pytest.param("q.jsonl", lines({"question": "q" * 100_001, "answer": 1}), {}, "limit of 100,000", id="long"),
        ("q.jsonl", lines({"question": "q", "choices": COLOURS, "answer": 3}), {}, "line 1: .*names none"),
        ("q.jsonl", lines({"question": "q", "choices": "red, blue", "answer": 0}), {}, "line 1: .*must be a list"),
        ("q.jsonl", lines({"question": "Sky?", "answer": "B"}), {"compare": "choice"}, "offers no choice 'B'"),
        ("q.jsonl", JSONL, {"split": "test"}, "for a dataset on the Hub"),
        ("q.jsonl", JSONL, {"answer_form": "index"}, "for rows with choices"),
        ("q.jsonl", "\n", {}, "holds no questions"),
        ("q.csv", "", {}, "holds no questions"),
        ("q.csv", '\nquestion,answer\n"Two\nlines",1\nGrams?,1,234\n', {}, "line 5: 3 cells under 2"),
        ("q.csv", 'question,answer\n"Open,1\nq,2\n', {}, "line 2: not CSV"),
        ("q.csv", "My quiz\n" + CSV, {}, "line 1: the first line must name the columns"),
        ("q.csv", "question,answer,Answer\nq,1,2\n", {}, "two columns are called"),
        ("q.csv", "question;answer\nHalf of 7?;3,5\n", {}, "line 2: the comma in '3,5' may be a decimal mark"),
        ("q.csv", CSV.encode("cp1252"), {}, "not UTF-8"),
        ("q.csv", CSV.encode("utf-16"), {}, "not UTF-8"),
        ("q.parquet", CSV, {}, "cannot be read as Parquet"),
        ("q.xlsx", CSV, {}, "must end in one of .jsonl"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place_and_cause(read, name, content, options, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(name, content, **options)


def test_rows_with_no_answer_are_left_out_on_request(read):
    rows = lines({"problem": "a", "solution": r"So $\boxed{}$."}, {"problem": "b", "solution": r"\boxed{2}"})
    assert read("q.jsonl", rows, skip_unanswered=True) == [("b", "2")]


@pytest.mark.parametrize(
    ("module", "limit"), [(bank, "MAX_ROWS"), (bank, "MAX_TOTAL_CHARS"), (tables, "MAX_FILE_BYTES")]
)
def test_limits_of_size_hold(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="the limit of"):
        read("q.jsonl", JSONL)


def test_a_file_is_read_once_until_it_changes(read, monkeypatch, tmp_path):
    readings = []
    monkeypatch.setattr(bank, "records", lambda *given: readings.append(given) or tables.records(*given))
    assert read("q.csv", CSV) == pairs(os.path.relpath(tmp_path / "q.csv")) == PAIRS and len(readings) == 1
    assert read("q.csv", CSV.replace("4", "five"))[0][1] == "five" and len(readings) == 2


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    for file, cause in ((tmp_path / "pipe.csv", "a pipe"), (tmp_path, "a folder"), ("dta/q.csv", "no such file$")):
        with pytest.raises(InputError, match=cause):
            make("qa", file=file)
    with pytest.raises(InputError, match="no such file; for the Hub's dataset, write hf:tester/sums"):
        make("qa", file="tester/sums")


CARD = """---
configs:
- {config_name: main, data_files: [{split: train, path: train.parquet}, {split: test, path: test.parquet}]}
- {config_name: other, data_files: [{split: train, path: train.parquet}]}
---
"""
FROM_THE_HUB = """
import json, sys
import mindgames

strays = []

def only_the_stand_in(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        strays.append(arguments[0])
        raise OSError("not the stand-in")

def outcome(options):
    try:
        return mindgames.make("qa", 1, **options).state()["answer"]
    except mindgames.InputError as error:
        return str(error)

sys.addaudithook(only_the_stand_in)
print(json.dumps([[outcome(options) for options in json.loads(sys.argv[1])], strays]))
"""


@pytest.mark.slow
def test_a_dataset_comes_from_the_hub_and_no_other_host_and_then_from_the_cache(tmp_path):
    pytest.importorskip("datasets")

    def table(*answers):
        parquet.write_table(pyarrow.table({"question": ["a", "b"], "answer": answers}), tmp_path / "made")
        return (tmp_path / "made").read_bytes()

    def outcomes(*asked, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        command = [sys.executable, "-c", FROM_THE_HUB, json.dumps(asked)]
        done = subprocess.run(
            command, env=inherited | hub.environment(tmp_path) | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        found, strays = json.loads(done.stdout.splitlines()[-1])
        assert strays == []
        return found

    sums, codes = {"file": "hf:tester/sums", "subset": "main", "split": "test"}, {"file": "hf://datasets/tester/codes"}
    with serve_hub() as hub:
        files = {"README.md": CARD.encode(), "train.parquet": table("1", "2"), "test.parquet": table("3", "x\n#### 4")}
        hub.repos["datasets/tester/sums"] = Repo(False, files)
        hub.repos["datasets/tester/codes"] = Repo(False, {"train.csv": b"question,answer\nNA,1\nb,007\n"})
        wrong = [sums | {"split": None}, sums | {"split": "tset"}, {"file": "hf:tester/sums"}, {"file": "hf:tester/no"}]
        found = outcomes(sums, codes, *wrong, HF_HUB_DISABLE_TELEMETRY="0")
    assert found[:2] == ["4", "007"]
    assert "one of train, test" in found[2] and "did you mean 'test'" in found[3]
    assert "['main', 'other']" in found[4] and "`subset`" in found[4] and "doesn't exist on the Hub" in found[5]
    cached, absent = outcomes(sums, codes, HF_HUB_OFFLINE="1")
    assert cached == "4" and "Couldn't reach" in absent
