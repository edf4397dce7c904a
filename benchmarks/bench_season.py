"""The whole job: a generated season from API to gated analytics, then its last night.

The peer is dlt (parallel requests, Parquet), dbt (incremental models for the large tables) and Great
Expectations (the same suites, once at the end). Both sides must end with the same rows in every derived table.
"""

import math
import shutil
import sys
from datetime import timedelta

import duckdb

from benchmarks.harness import DBT, PROGRAMS, Result, measure, peer_python
from kit.demo import api, scaffold, season

PEER = "dlt + dbt + Great Expectations"
PACKAGES = ("dlt[duckdb,parquet]==1.31.*", *DBT, "great-expectations==1.25.*")
COMPARED = (
    *("staging.games", "staging.player_lines", "staging.plays", "staging.standings"),
    *("curated.games", "curated.player_games", "curated.standings"),
    *("analytics.player_totals", "analytics.league_table", "analytics.leading_scorers"),
)


def run(work, scale):
    seasons = math.ceil(scale)
    start = season.opening_day(2024 - seasons)
    last = season.opening_day(2023) + timedelta(max(3, round(season.DAYS * (scale - seasons + 1))) - 1)
    ours, theirs = work / "kit", work / "peer"
    scaffold.init(ours)
    shutil.copytree(PROGRAMS / "season", theirs)
    python = peer_python(PACKAGES)

    # Finished games are made beforehand, so that neither side waits for the generator.
    played = [
        game for year in range(start.year, 2024) for game in season.games(year).values() if game.day < last
    ]
    paths = [f"gamecenter/{game.id}/{page}" for game in played for page in ("boxscore", "play-by-play")]
    paths += [f"standings/{start + timedelta(days)}" for days in range((last - start).days)]
    ready = {path: api.encoded(path, last) for path in paths}

    for label, end, target in (("first load", last - timedelta(1), 5), ("nightly run", last, 6)):
        with api.serve(end, lambda path, today: ready.get(path) or api.encoded(path, today)) as url:
            params = [f"--param={pair}" for pair in (f"base_url={url}", f"start={start}", f"end={end}")]
            kit = measure(sys.executable, "-m", "kit", "run", *params, cwd=ours)
            kit.megabytes = kit.cpu_seconds = None  # they would leave out the kernels, which do the work
            peer = measure(python, "peer.py", url, start, end, ours / "expectations", cwd=theirs)
        games, plays = verify(ours / ".kit" / "dev.duckdb", theirs / "peer.duckdb", start, end)
        yield Result(f"NHL season, {label} ({games:,} games, {plays:,} plays)", kit, PEER, peer, target)


def verify(ours, theirs, start, end):
    """Both sides hold the same rows, and the generator's own goals and points."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as both:
        both.sql("pragma disable_progress_bar")
        both.sql(f"attach '{ours}' as kit (read_only); attach '{theirs}' as peer (read_only)")
        for table in COMPARED:
            columns = ", ".join(
                name for name in both.sql(f"from peer.{table}").columns if name != "_dlt_load_id"
            )
            one, other = (both.sql(f"select {columns} from {side}.{table}") for side in ("kit", "peer"))
            assert len(one) and not len(one.except_(other)) and not len(other.except_(one)), table
        [(games, plays, goals, points)] = both.sql(
            "select (select count(*) from kit.raw.games), count(*), count(*) filter (kind = 'goal'),"
            " (select sum(points) from kit.analytics.league_table) from kit.staging.plays"
        ).fetchall()
    played = [
        game for year in range(start.year, 2024) for game in season.games(year).values() if game.day <= end
    ]
    assert goals == sum(game.score(game.home) + game.score(game.away) for game in played)
    assert points == sum(record["points"] for _, record in season.records(end))
    return games, plays
