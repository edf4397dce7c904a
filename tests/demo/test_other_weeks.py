"""The notebooks on what the real API does in the rest of the year, written out by hand."""

from datetime import date

import pytest

from tests.demo.pipeline import changes, contents, install, run, warnings
from tests.support import Reply


class League:
    """Serves what a test puts in it: days of games, days of standings, and game details."""

    def __init__(self, server):
        self.url, self.routes, self.games, self.standings = server.url, server.routes, {}, {}
        server.routes["*"] = self.answer

    def answer(self, request):
        _, kind, first = request.path.split("/")[:3]
        if kind == "schedule":
            days = [
                day
                for day in sorted(self.games)
                if 0 <= (date.fromisoformat(day) - date.fromisoformat(first)).days < 7
            ]
            return {"gameWeek": [{"date": day, "games": self.games[day]} for day in days]}
        if kind == "standings":
            return {"standings": [row | {"date": first} for row in self.standings.get(first, [])]}
        return Reply("<html>Not found</html>", 404)

    def details(self, id, home_lines, plays):
        sides = {"homeTeam": {"forwards": home_lines, "defense": [], "goalies": [BACKUP]}, "awayTeam": {}}
        self.routes[f"/gamecenter/{id}/boxscore"] = {"id": id, "playerByGameStats": sides}
        self.routes[f"/gamecenter/{id}/play-by-play"] = {"plays": plays}


BACKUP = {"playerId": 30, "name": {"default": "B. Ench"}, "position": "G", "toi": "00:00"}


@pytest.fixture
def league(server):
    return League(server)


def game(id, state="OFF", home=("TOR", 3), away=("MTL", 2), ending="REG", type=2, **more):
    sides = {
        side: {"id": number, "abbrev": abbrev} | ({} if state == "FUT" else {"score": score})
        for side, number, (abbrev, score) in (("homeTeam", 1, home), ("awayTeam", 2, away))
    }
    outcome = {"gameOutcome": {"lastPeriodType": ending}} if state == "OFF" else {}
    return {"id": id, "season": 20232024, "gameType": type, "gameState": state} | sides | outcome | more


def standing(team, points, season=20232024, **more):
    record = {"gamesPlayed": points // 2, "wins": points // 2, "points": points, "seasonId": season}
    return {"teamAbbrev": {"default": team}, "teamName": {"default": f"The {team}"}} | record | more


def line(goals, name="A. Shot", toi="18:04"):
    return {"playerId": 9, "name": name, "position": "C", "goals": goals, "assists": 0, "toi": toi}


def goal(event, team=1, period=1, type="REG"):
    when = {"periodDescriptor": {"number": period, "periodType": type}}
    return {"eventId": event, "typeDescKey": "goal", "details": {"eventOwnerTeamId": team}} | when


@pytest.mark.parametrize(
    "project", ["duckdb", pytest.param("snowflake", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.slow
def test_from_an_empty_summer_into_an_odd_season(project, league):
    install(project)
    run(league.url, "2023-09-28", "2023-09-29")
    assert not any(contents(project).values())
    assert project.rows("analytics.league_table") == []

    league.games = {
        "2023-10-01": [game(1, "FINAL", ("SCB", 1), ("NSH", 0), type=1, venue="Bern")],
        "2023-10-02": [game(2, home=("TOR", 2), away=("MTL", 1), ending="SO", venue={"default": "Arena"})],
        "2023-10-03": [
            game(3, "FUT", gameScheduleState="PPD"),
            game(4, "FUT", ("TBD", 0), ("TBD", 0), type=3),
        ],
        "2023-10-06": [game(3, "FUT", gameScheduleState="OK")],
    }
    league.details(1, [line(1, toi="--:--")], [goal(1)])
    shoot_out = [goal(event, team, 5, "SO") for event, team in ((3, 1), (4, 2), (5, 1))]
    league.details(2, [line(1, {"default": "A. Shot"}, "102:30")], [goal(1), goal(2, team=2), *shoot_out])
    league.standings["2023-10-02"] = [
        standing("TOR", 2),
        standing("MTL", 1, teamName="Les MTL", teamAbbrev="MTL"),
    ]

    assert warnings(run(league.url, "2023-09-28", "2023-10-06")) == []

    assert project.rows(
        "curated.games", "game_id", "game_date", "venue", "winner", "goals", "home_shots"
    ) == [
        (1, date(2023, 10, 1), "Bern", "SCB", 1, 1),
        (2, date(2023, 10, 2), "Arena", "TOR", 2, 1),
        (3, date(2023, 10, 6), None, None, None, None),
        (4, date(2023, 10, 3), None, None, None, None),
    ]
    assert project.rows("analytics.player_totals", "game_type", "player", "team", "games", "goals") == [
        (1, "A. Shot", "SCB", 1, 1),
        (2, "A. Shot", "TOR", 1, 1),
    ]
    assert (2, 9, 6150) in project.rows("staging.player_lines", "game_id", "player_id", "seconds_on_ice")
    assert project.rows("analytics.leading_scorers", "place", "player", "points") == [(1, "A. Shot", 1)]
    assert project.rows("analytics.league_table", "team_name", "points") == [("Les MTL", 1), ("The TOR", 2)]


@pytest.mark.slow
def test_nightly_runs_follow_corrections_and_end_where_one_run_does(local, league):
    install(local)
    local.configure(targets={"once": {"engine": "duckdb", "path": "once.duckdb"}})
    league.games = {"2024-04-17": [game(1, "LIVE", ("ARI", 2), ("MTL", 0))], "2024-04-18": [game(2, "FUT")]}
    league.details(1, [line(2)], [goal(1), goal(2)])
    league.standings = {"2024-04-17": [standing("ARI", 70), standing("MTL", 60)]}
    run(league.url, "2024-04-17", "2024-04-17")
    assert local.rows("analytics.player_totals") == []

    # A goal is taken back, the day's standings are revised, and the club moves. An earlier day is asked for too.
    league.games["2024-04-17"] = [game(1, home=("ARI", 1), away=("MTL", 0))]
    league.details(1, [line(1)], [goal(1)])
    league.standings = {
        "2024-04-16": [standing("ARI", 70), standing("MTL", 58)],
        "2024-04-17": [standing("ARI", 72), standing("MTL", 60)],
        "2024-04-19": [standing("UTA", 0, 20242025), standing("MTL", 0, 20242025)],
    }
    assert changes(run(league.url, "2024-04-16", "2024-04-20"))["staging.plays"] == 1

    assert local.rows("analytics.player_totals", "team", "goals") == [("ARI", 1)]
    assert local.rows("analytics.league_table", "team", "season") == [("MTL", 20242025), ("UTA", 20242025)]
    run(league.url, "2024-04-16", "2024-04-20", target="once")
    assert contents(local) == contents(local, "once")
