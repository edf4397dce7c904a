"""Random queries in which any construct can stand on any other: each gives the columns id, k, g and v."""

from dataclasses import dataclass

# Each has its SQL over {x} and {y}, and whether `id` stays a key where it is one of {x}.
INCREMENTAL = {
    "projection": ("select id, k + 1 as k, upper(g) as g, v * 2 as v from {x} t", True),
    "nulls filled": ("select id, coalesce(k, 0) as k, coalesce(g, 'z') as g, v from {x} t", True),
    "filter": ("select * from {x} t where v > 1 or g = 'a'", True),
    "unnest": ("select id, cast(unnest([k, 2]) as bigint) as k, g, v from {x} t", False),
    "join": ("select l.id, r.k, l.g, l.v + r.v as v from {x} l join {y} r on l.k = r.id", False),
    "join on two": (
        "select l.id, l.k, r.g, r.v from {x} l, {y} r where l.k = r.k and l.g = r.g and l.v <> r.v",
        False,
    ),
    "join on a value": (
        "select l.id, r.k, r.g, l.v from {x} l join {y} r on l.k + 1 = coalesce(r.k, 2)",
        False,
    ),
    "join with nulls": (
        "select l.id, l.k, l.g, r.v from {x} l left join {y} r on l.k is not distinct from r.k and r.id < 4",
        False,
    ),
    "left join": (
        "select l.id, r.k, coalesce(r.g, l.g) as g, r.v from {x} l left join {y} r on l.k = r.id",
        False,
    ),
    "left join, filtered": (
        "select l.id, l.k, r.g, l.v from {x} l left join {y} r on l.k = r.k and r.v > 2 where r.g is null",
        False,
    ),
    "using": (
        "select id, l.k, r.g, s.v from {x} l left join {y} r using (id) join raw.b s using (id)",
        False,
    ),
    "chain": (
        "select l.id, s.k, r.g, l.v from {x} l left join {y} r on l.k = r.id left join raw.b s on r.k = s.id",
        False,
    ),
    "exists": ("select * from {x} t where exists (select 1 from {y} u where u.k = t.k and u.v >= t.v)", True),
    "not exists": (
        "select * from {x} t where not exists (select 1 from {y} u where u.id = t.k and u.v > 1)",
        True,
    ),
    "in": ("select * from {x} t where k in (select k from {y} u where v > 2)", True),
    "not in": (
        "select * from {x} t where k not in (select id from {y} u where v > 3 and id is not null)",
        True,
    ),
    "scalar": ("select id, k, g, (select max(u.v) from {y} u where u.k = t.k) as v from {x} t", True),
    "group": ("select min(id) as id, k, g, sum(v) as v from {x} t group by k, g", True),
    "group, hidden": (
        "select max(id) as id, count(*) as k, min(g) as g, max(v) as v from {x} t group by t.k",
        True,
    ),
    "group of a join": (
        "select min(l.id) as id, count(r.v) as k, r.g, sum(l.v) as v from {x} l left join {y} r on l.k = r.id "
        "group by r.g, l.k % 2 having count(*) < 6",
        False,
    ),
    "distinct": ("select distinct k as id, k, g, 1 as v from {x} t", False),
    "window": ("select id, k, g, sum(v) over (partition by g) as v from {x} t", True),
    "two windows": (
        "select id, count(*) over (partition by k) as k, g, max(v) over (partition by g order by id) as v from {x} t",
        True,
    ),
    "window on groups": (
        "select min(id) as id, k, g, sum(sum(v)) over (partition by g) as v from {x} t group by k, g",
        True,
    ),
    "qualify": (
        "select * from {x} t qualify row_number() over (partition by k order by v desc, id, g) <= 2",
        True,
    ),
    "union all": ("select * from {x} t union all select id, k, g, v from {y} u where v < 4", False),
    "union": ("select * from {x} t union select * from {y} u", False),
    "except": ("select * from {x} t except select * from {y} u", True),
    "cte": (
        "with c as (select * from {x} t) select l.id, l.k, l.g, r.v from c l "
        "join (select g, min(v) as v from c group by g) r on l.g = r.g",
        True,
    ),
}
REBUILT = {
    "total": ("select id, k, g, v - (select min(v) from {y} u) as v from {x} t", True),
    "window over all": ("select id, k, g, sum(v) over () as v from {x} t", True),
    "limit": ("select * from {x} t order by v, id, k, g limit 5", True),
    "full join": ("select l.id, r.k, l.g, r.v from {x} l full join {y} r on l.k = r.id", False),
    "unequal join": ("select l.id, l.k, r.g, r.v from {x} l left join {y} r on l.v > r.v + 3", False),
    "not in, with nulls": ("select * from {x} t where k not in (select k from {y} u where v > 3)", True),
}
TABLES = {"raw.a": True, "raw.b": True, "raw.c": False, "raw.va": True}  # and whether `id` is their key


@dataclass
class Query:
    sql: str
    keyed: bool
    provable: bool = True


def make_query(chance, tables, depth):
    if not depth:
        name = chance.choice(sorted(tables))
        return Query(f"select id, k, g, v from {name}", tables[name])
    kinds = REBUILT if chance.random() < 0.07 else INCREMENTAL
    template, keeps_key = kinds[chance.choice(sorted(kinds))]
    x, y = make_query(chance, tables, depth - 1), make_query(chance, tables, chance.randrange(depth))
    provable = kinds is INCREMENTAL and x.provable and (y.provable or "{y}" not in template)
    return Query(template.format(x=f"({x.sql})", y=f"({y.sql})"), keeps_key and x.keyed, provable)
