"""One HTML page that replays episodes. Each is compressed apart, and the browser inflates only the one on show."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mindgames.core import InputError
from mindgames.core.files import drafting
from mindgames.reports.sources import Source, find_metrics, find_sources
from mindgames.reports.viewer.index import Index, point_of
from mindgames.reports.viewer.page import pack, render
from mindgames.reports.viewer.records import record_of
from mindgames.rl.record import read_steps

MAX_PAGE_BYTES = 256_000_000  # shared equally among the runs; a browser holds the whole page in memory


def write_page(paths: Sequence[Path], page: Path, *, limit: int | None = None) -> list[str]:
    """Write the viewer for files of episodes or rollouts, and runs' folders. Returns what it left out."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the page's name must end in .html")
    sources, index = find_sources(paths, rollouts=True), Index()
    index.points += [point_of(line, run) for run, file in find_metrics(paths).items() for line in read_steps(file)]
    with drafting(page) as draft:
        with draft.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(render(paths, _replays(sources, limit, index), index))
        if not index.rows:
            raise InputError(f"{', '.join(map(str, paths))}: no finished episode to show")
    return index.notes


def _replays(sources: list[Source], limit: int | None, index: Index) -> Iterator[str]:
    """The page takes them one at a time, and then the index that has built up meanwhile."""
    for number, source in enumerate(sources):
        room = MAX_PAGE_BYTES // len(sources)
        for count, episode in enumerate(source.episodes()):
            if count == limit or room <= 0:
                cause = "as asked" if room > 0 else f"to keep the page near {MAX_PAGE_BYTES // 10**6} MB"
                shown = "episodes of each seating" if source.seating else f"{count:,} episodes"
                index.note(f"{source.name}: only the first {shown} are shown, {cause}")
                break
            entry, replay = record_of(episode, source.seating)
            index.add(entry, source, number)
            packed = pack(replay)
            room -= len(packed)
            yield packed
        index.note_unscored(source)
