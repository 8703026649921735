"""Time and memory of `mindgames report` and `mindgames view` on Hanabi and on a task with a tool, and in Chromium."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

from mindgames import Task, TaskOptions, make, make_policy, play, tool, tool_call
from mindgames.reports.viewer import write_page

DISTINCT_GAMES = 20  # each episode is read and compressed on its own, so a copy costs what a new game would


def write_run(folder: Path, episodes: int) -> None:
    expert = make_policy("bot:expert")
    games = [asyncio.run(play(make("hanabi", seed), expert)) for seed in range(DISTINCT_GAMES)]
    with (folder / "episodes.jsonl").open("w") as file:
        file.writelines(replace(games[seed % len(games)], seed=seed).to_json() + "\n" for seed in range(episodes))


class Rows(Task):
    bots = {"reader": lambda question, rng: tool_call("read", row=rng.randrange(1000))}

    def question(self) -> str:
        return "Read the table."

    def verify(self, answer: str) -> bool:
        return False

    @tool
    def read(self, row: int) -> str:
        return self.rng.randbytes(100).hex()


def measure_conversations(folder: Path, calls: int, episodes: int = 200) -> str:
    episode = asyncio.run(play(Rows(0, TaskOptions(max_calls=calls)), make_policy("bot:reader")))
    (folder / "episodes.jsonl").write_text((episode.to_json() + "\n") * episodes)
    start = time.process_time()
    write_page([folder], folder / "view.html")
    seconds, size = time.process_time() - start, (folder / "view.html").stat().st_size
    return f"{episodes} episodes of {calls} calls of a tool: {seconds:.2f} CPU s, {size / 1e6:.2f} MB"


def measure_command(*words: str) -> str:
    process = subprocess.Popen([sys.executable, "-m", "mindgames", *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"mindgames {words[0]} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MB"


def measure_page(file: Path) -> dict[str, float]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.set_default_timeout(300_000)
        actions = {
            "load": (lambda: page.goto(file.as_uri()), "#rows tr"),
            "sort": (lambda: page.dispatch_event("th:has-text('score')", "click"), "th[aria-sort]"),
            "open an episode": (lambda: page.keyboard.press("Enter"), ".hanabi"),
            "next turn": (lambda: page.keyboard.press("ArrowRight"), "#position:has-text('Turn 2')"),
        }
        seconds = {}
        for name, (act, result) in actions.items():
            start = time.perf_counter()
            act()
            page.locator(result).first.wait_for()
            seconds[name] = time.perf_counter() - start
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[320, 3200])
    for episodes in parser.parse_args().episodes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_run(folder, episodes)
            print(f"{episodes:,} episodes, {(folder / 'episodes.jsonl').stat().st_size / 1e6:.0f} MB")
            print(f"  report: {measure_command('report', name)}")
            print(f"  view: {measure_command('view', name, '--no-open')}")
            print(f"  page: {(folder / 'view.html').stat().st_size / 1e6:.1f} MB")
            for action, seconds in measure_page(folder / "view.html").items():
                print(f"  {action}: {seconds:.2f} s")
    for calls in (10, 100):
        with tempfile.TemporaryDirectory() as name:
            print(measure_conversations(Path(name), calls))


if __name__ == "__main__":
    main()
