import pandas as pd


def test_pandas_times_with_and_without_nanoseconds_share_a_spelling(project):
    times = [pd.Timestamp(f"2023-11-14 17:13:20{part}-05:00") for part in ("", ".123456789")]
    project.load("raw.t", [{"at": at, "declared": at} for at in times], types={"declared": "string"})

    assert project.rows("raw.t") == [
        (f"2023-11-14T22:13:20.{part}Z", f"2023-11-14 22:13:20.{part}Z") for part in ("000000", "123456789")
    ]
