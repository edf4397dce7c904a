import pytest

from kit.stages.data_files import FEW_FILES, data_files

FILES = ("config/eu/rates.json", "config/us.yml", "notebooks/beside.csv", "out.csv", "model [1].pkl")


@pytest.mark.parametrize(
    ("code", "params", "named"),
    [
        ('open("config/us.yml")', {}, ["config/us.yml"]),
        ('HERE = ROOT / "config"\nload(HERE / "eu" / "rates.json")', {}, ["config/eu/rates.json"]),
        ('read(f"{ROOT}/config/{region}.yml")', {}, ["config/us.yml"]),
        ("select * from read_csv('beside.csv')", {}, ["notebooks/beside.csv"]),
        ("load(path)", {"path": "model [1].pkl", "n": 1}, ["model [1].pkl"]),
        ('df = pd.read_csv("beside.csv")\ndf.to_csv("out.csv")', {}, ["notebooks/beside.csv"]),
        ('OUT = ROOT / "out.csv"\nwith open(OUT, "w") as file: pass', {}, []),
        ('open(f"images/{row.id}.png")', {}, []),
        ('stage.table("raw.orders"), "missing.json"', {}, []),
    ],
)
def test_the_files_that_code_may_read(tmp_path, code, params, named):
    for name in (*FILES, *(f"images/{n}.png" for n in range(FEW_FILES + 1))):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    found = data_files(tmp_path, {tmp_path / "notebooks/t.py": code}, params)

    assert found == {tmp_path / name for name in named}
