"""How many statements a night of the NHL pipeline sends to Snowflake."""

import re
from datetime import timedelta

from kit.demo.api import serve
from kit.demo.season import FIRST_DAY
from tests.demo.pipeline import changes, install, run

# The claim sends two each 15 s, so their number depends on the clock. Room is left for a 45 s run.
HEARTBEAT, HEARTBEATS = re.compile(r"SHOW TABLES LIKE 'RUN_CLAIM'"), 6


def test_a_night_sends_at_most_160_statements_and_an_idle_one_60(local, emulator, snowflake_target):
    install(local)
    local.configure(targets={"dev": (target := snowflake_target())})

    def night(days):
        before, today = len(emulator.statements(target["database"])), FIRST_DAY + timedelta(days)
        with serve(today) as url:
            changed = changes(run(url, FIRST_DAY, today))
        sent = [one["sql"] for one in emulator.statements(target["database"])[before:]]
        assert not any("INFORMATION_SCHEMA" in sql.upper() for sql in sent)
        return len(changed), len(sent) - 2 * sum(map(bool, map(HEARTBEAT.match, sent))) + HEARTBEATS

    night(2), night(3)  # the first makes the tables, and the second their undo logs
    (busy_tables, busy), (idle_tables, idle) = night(4), night(4)

    print(f"statements: {busy} and {idle}")
    assert (busy_tables, idle_tables) == (12, 0)
    assert busy <= 160 and idle <= 60
