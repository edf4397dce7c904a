"""Invented NHL seasons: the real clubs, with made-up players, schedules and results."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from random import Random

ROUNDS, DAYS = 82, 192
FIRST_DAY = date(2023, 10, 10)  # of the season that the demo loads
LAST_DAY = FIRST_DAY + timedelta(DAYS - 1)
CLUBS = {
    ("Eastern", "Atlantic"): "BOS Boston Bruins, BUF Buffalo Sabres, DET Detroit Red Wings, "
    "FLA Florida Panthers, MTL Montréal Canadiens, OTT Ottawa Senators, TBL Tampa Bay Lightning, "
    "TOR Toronto Maple Leafs",
    ("Eastern", "Metropolitan"): "CAR Carolina Hurricanes, CBJ Columbus Blue Jackets, NJD New Jersey Devils, "
    "NYI New York Islanders, NYR New York Rangers, PHI Philadelphia Flyers, PIT Pittsburgh Penguins, "
    "WSH Washington Capitals",
    ("Western", "Central"): "ARI Arizona Coyotes, CHI Chicago Blackhawks, COL Colorado Avalanche, "
    "DAL Dallas Stars, MIN Minnesota Wild, NSH Nashville Predators, STL St. Louis Blues, WPG Winnipeg Jets",
    ("Western", "Pacific"): "ANA Anaheim Ducks, CGY Calgary Flames, EDM Edmonton Oilers, "
    "LAK Los Angeles Kings, SEA Seattle Kraken, SJS San Jose Sharks, VAN Vancouver Canucks, "
    "VGK Vegas Golden Knights",
}
NAME_STARTS = "Alder Birk Carro Dun Elm Falk Gran Hol Isen Jarn Kest Lunde Mor Näs Oster Pell".split()  # noqa: SIM905
NAME_ENDS = "brook by court dal fell gren holt kov mark nen quist sky thorn vale wick".split()  # noqa: SIM905
RECORD = (
    *("gamesPlayed", "wins", "losses", "otLosses", "ties", "points"),
    *("regulationWins", "regulationPlusOtWins", "goalFor", "goalAgainst"),
)
POSITIONS = "CLR" * 4 + "D" * 6 + "G"


@dataclass(frozen=True)
class Player:
    id: int
    name: str
    position: str
    number: int


@dataclass(frozen=True, eq=False)
class Team:
    id: int
    abbrev: str
    name: str
    conference: str
    division: str
    strength: float  # the chance that one of ten good chances goes in
    players: tuple[Player, ...]  # the goalie is last


@dataclass(frozen=True, eq=False)
class Game:
    id: int
    day: date
    home: Team
    away: Team
    regulation: dict[Team, int]  # goals in the three periods
    winner: Team
    ending: str  # REG, OT or SO

    def score(self, team: Team) -> int:
        return self.regulation[team] + (team is self.winner and self.ending != "REG")

    def opponent(self, team: Team) -> Team:
        return self.away if team is self.home else self.home


def opening_day(year: int) -> date:
    return FIRST_DAY.replace(year=year)


def season_year(day: date) -> int:
    return day.year - (day.month < 8)


def _teams() -> list[Team]:
    random = Random(0)
    made: list[Team] = []
    for (conference, division), clubs in CLUBS.items():
        for club in clubs.split(", "):
            team_id = len(made) + 1
            numbers = random.sample(range(2, 98), len(POSITIONS))
            players = tuple(
                Player(9_000_000 + team_id * 100 + number, _name(random), position, number)
                for position, number in zip(POSITIONS, numbers, strict=True)
            )
            strength = random.uniform(0.25, 0.35)
            made.append(Team(team_id, club[:3], club[4:], conference, division, strength, players))
    return made


def _name(random: Random) -> str:
    return f"{random.choice('ABCDEFGHJKLMNOPRSTV')}. {random.choice(NAME_STARTS)}{random.choice(NAME_ENDS)}"


# Made once, here: teams compare by identity, and a cache would let two of the server's threads each make them.
TEAMS = _teams()


@cache
def games(year: int) -> dict[int, Game]:
    """The season that opens in a year, by id and in order of play: each round, every team plays once."""
    circle = Random(year).sample(TEAMS, len(TEAMS))
    made: dict[int, Game] = {}
    for round_ in range(ROUNDS):
        first, last = round_ * DAYS // ROUNDS, (round_ + 1) * DAYS // ROUNDS
        for pair in range(16):
            game_id = year * 1_000_000 + 20_001 + len(made)
            day = opening_day(year) + timedelta(first + pair * (last - first) // 16)
            one, other = circle[pair], circle[-1 - pair]
            home, away = (other, one) if (pair or round_) % 2 else (one, other)
            made[game_id] = _play(game_id, day, home, away)
        circle.insert(1, circle.pop())
    return made


def _play(game_id: int, day: date, home: Team, away: Team) -> Game:
    random = Random(game_id)
    goals = {team: sum(random.random() < team.strength for _ in range(10)) for team in (home, away)}
    if goals[home] != goals[away]:
        return Game(game_id, day, home, away, goals, home if goals[home] > goals[away] else away, "REG")
    return Game(
        game_id, day, home, away, goals, random.choice([home, away]), random.choice(["OT", "OT", "SO"])
    )


def records(day: date) -> list[tuple[Team, Counter[str]]]:
    """Each team's record after a day's games, best first. Between seasons there is none."""
    year = season_year(day)
    if not 0 <= (day - opening_day(year)).days < DAYS:
        return []
    table: dict[Team, Counter[str]] = {team: Counter(dict.fromkeys(RECORD, 0)) for team in TEAMS}
    for game in games(year).values():
        if game.day > day:
            break
        for team in (game.home, game.away):
            record, won, in_regulation = table[team], team is game.winner, game.ending == "REG"
            record["gamesPlayed"] += 1
            record["wins" if won else "losses" if in_regulation else "otLosses"] += 1
            record["regulationWins"] += won and in_regulation
            record["regulationPlusOtWins"] += won and game.ending != "SO"
            record["points"] += 2 if won else not in_regulation
            record["goalFor"] += game.score(team)
            record["goalAgainst"] += game.score(game.opponent(team))
    return sorted(table.items(), key=lambda row: (*_standing(row[1]), row[0].abbrev))


def _standing(record: Counter[str]) -> tuple[int, ...]:
    wins = (-record[kind] for kind in ("regulationWins", "regulationPlusOtWins", "wins"))
    return (
        -record["points"],
        record["gamesPlayed"],
        *wins,
        record["goalAgainst"] - record["goalFor"],
        -record["goalFor"],
    )
