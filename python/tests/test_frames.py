"""Frames against pandas, on seeded tables with missing values, repeated keys and awkward text."""

import decimal
import random

import numpy
import pandas
import pytest

from veilram import InvalidInputError, mpc

REGIONS = ["süd", "north", "東"]
STAFF = {
    "email": mpc.Text(24),
    "region": mpc.Category(REGIONS),
    "team": mpc.Text(9),
    "age": mpc.Integer(8),
}
PAY = {
    "email": mpc.Text(24),
    "pay": mpc.Decimal(2, 24),
    "age": mpc.Integer(12),
    "paid": mpc.Boolean(),
}
FIGURES = ["size", "count", "sum", "mean", "var", "min", "max", "median"]
cases = pytest.mark.parametrize(
    ("parties", "seed", "rows"),
    [
        (3, 0, (0, 0)),
        (2, 1, (0, 3)),
        (3, 2, (1, 1)),
        (3, 3, (9, 0)),
        (2, 4, (25, 40)),
        (3, 5, (40, 25)),
        (3, 6, (64, 65)),
        (3, 7, (900, 1500)),
    ],
)


def tables(seed, rows):
    """Keys repeat on the left for an even seed, and on the right for an odd one."""
    draw = random.Random(seed)

    def column(count, make):
        return [None if draw.random() < 0.15 else make() for _ in range(count)]

    def keys(side):
        pool = range(max(rows) + 2)
        repeated = [draw.choice(pool[:9]) for _ in range(rows[side] * (side == seed % 2))]
        chosen = draw.sample([*pool, *repeated], rows[side])
        return pandas.Series(
            [None if draw.random() < 0.1 else f"zoë{key}@例.org" for key in chosen], dtype=object
        )

    left, right = rows
    staff = {
        "email": keys(0),
        "region": pandas.Categorical(column(left, lambda: draw.choice(REGIONS)), REGIONS),
        "team": column(left, lambda: draw.choice(["a", "ab", "Z", "é", "🦀🦀x"])),
        "age": pandas.Series(
            column(left, lambda: draw.choice([-128, 127, 0, 30, 31])), dtype=float
        ),
    }
    pay = {
        "email": keys(1),
        "pay": pandas.Series(column(right, lambda: draw.randrange(-9999, 9999) / 100), dtype=float),
        "age": pandas.Series(column(right, lambda: draw.randrange(29, 33)), dtype=float),
        "paid": pandas.Series([draw.random() < 0.5 for _ in range(right)], dtype=bool),
    }
    return pandas.DataFrame(staff), pandas.DataFrame(pay)


def secretly(parties, staff, pay, queries):
    def program(party, mine):
        frames = party.frame(0, mine, STAFF), party.frame(1, mine, PAY)
        return party.reveal([query(*frames) for query in queries])

    return mpc.run_local(program, [staff, pay, None][:parties])[0]


def assert_same(found, expected, is_ordered=True):
    def plain(cell):
        return None if pandas.isna(cell) else cell if isinstance(cell, str) else float(cell)

    assert all(list(row) == list(expected.columns) for row in found)
    ours = [[plain(cell) for cell in row.values()] for row in found]
    theirs = [[plain(cell) for cell in row] for row in expected.itertuples(index=False)]
    if not is_ordered:
        ours, theirs = (sorted(rows, key=repr) for rows in (ours, theirs))
    assert ours == [pytest.approx(row, abs=1e-6) for row in theirs]


def merged(staff, pay, **options):
    """Unlike pandas, we match no missing key."""
    return staff.merge(pay.dropna(subset="email"), **options)


@cases
def test_merge(parties, seed, rows):
    staff, pay = tables(seed, rows)
    ways = [{"on": "email"}, {"on": "email", "how": "left"}]
    found = secretly(
        parties,
        staff,
        pay,
        [lambda a, b, way=way: a.merge(b, **way) for way in ways] + [lambda a, b: a.merge(b)],
    )
    for ours, way in zip(found, ways, strict=False):
        assert_same(ours, merged(staff, pay, **way), is_ordered=False)
    assert_same(found[2], merged(staff, pay.dropna(subset="age")), is_ordered=False)


@cases
@pytest.mark.parametrize("min_count", [1, 3])
def test_groups(parties, seed, rows, min_count):
    staff, pay = tables(seed, rows)
    figures = {name: ("pay", name) for name in FIGURES}
    figures |= {
        "young": ("age_x", "min"),
        "spread": ("age_x", "var"),
        "share": ("paid", "mean"),
        "teams": ("team", "count"),
    }
    keys = [["region"], ["team", "age_y"], []]

    def grouped(by):
        return lambda a, b: (
            a.merge(b, "left", "email").groupby(by).agg(min_count=min_count, **figures)
        )

    both = merged(staff, pay, how="left", on="email").astype({"paid": float}).assign(all=0)
    for ours, by in zip(
        secretly(parties, staff, pay, [grouped(by) for by in keys]), keys, strict=True
    ):
        groups = both.groupby(by or "all", observed=True)
        expected = groups.agg(**figures)
        for name, (column, statistic) in figures.items():
            if statistic != "size":
                expected[name] = expected[name].where(
                    groups[column].count() >= (min_count > 1) * min_count
                )
        assert_same(ours, expected[groups.size() >= min_count].reset_index(drop=not by))


@cases
def test_filter_assign_sort_and_head(parties, seed, rows):
    queries = [
        lambda a, b: a,
        lambda a, b: a[(a["region"] == "東") | ~(a["age"] > 0)][["team", "email"]],
        lambda a, b: a[a["team"].isin(["é", "ab"]) ^ a["email"].isna()],
        lambda a, b: b[(b["pay"] <= -b["age"]) & b["paid"] | (b["age"] != 30)].head(7),
        lambda a, b: b[(b["pay"] >= 0.5) & b["pay"].notna()].rename(columns={"age": "years"}),
        lambda a, b: b.assign(
            due=1.25 - b["pay"] * b["age"] + b["paid"], twice=lambda t: t["due"] * -2
        ),
        lambda a, b: b.assign(late=b[b["paid"]]["pay"], more=b["age"] + b[b["paid"]]["pay"]),
        lambda a, b: a.sort_values(["team", "age"], ascending=[True, False]),
        lambda a, b: a[a["age"] < 100].sort_values(["region", "email"], ascending=False).head(9),
    ]
    staff, pay = tables(seed, rows)
    for ours, query in zip(secretly(parties, staff, pay, queries), queries, strict=True):
        assert_same(ours, query(staff, pay))


def run(program, *inputs):
    return mpc.run_local(program, [*inputs, None, None, None][:3])[0]


def keyed(party, owner, keys):
    return party.frame(owner, {"k": keys}, {"k": mpc.Integer(8)})


@pytest.mark.parametrize("validate", [None, "one_to_one", "one_to_many", "many_to_one"])
@pytest.mark.parametrize("left", [[1, 2, None, None], [1, 1, 2], [3, 3, 3, 1]])
@pytest.mark.parametrize("right", [[1, 2], [2, 1, 1], [2, 2, 1]])
def test_a_key_that_must_be_unique_is_an_error_and_never_a_wrong_total(validate, left, right):
    def program(party, _):
        both = keyed(party, 0, left).merge(keyed(party, 1, right), on="k", validate=validate)
        return party.reveal(both.agg(n=("k", "size"), min_count=1))

    twice = [{key for key in side if key and side.count(key) > 1} for side in (left, right)]
    strict = [twice[0] and "one_to" in str(validate), twice[1] and "to_one" in str(validate)]
    if all(twice) or any(strict):
        with pytest.raises(InvalidInputError, match="comes twice"):
            run(program)
    else:
        assert run(program) == [{"n": sum(right.count(key) for key in left)}]


@cases
def test_the_rows_of_one_person_count_once(parties, seed, rows):
    figures = {name: ("pay", name) for name in ("size", "sum", "median")}
    staff, pay = tables(seed, rows)
    both = merged(staff, pay, on="email").assign(all=0)
    for by in ["region"], []:

        def query(a, b, by=by):
            return a.merge(b, on="email").groupby(by).agg(min_count=3, per="email", **figures)

        groups = both.assign(known=both["email"].where(both["pay"].notna())).groupby(
            by or "all", observed=True
        )
        expected = groups.agg(**figures)
        expected.loc[groups["known"].nunique() < 3, ["sum", "median"]] = None
        expected = expected[groups["email"].nunique() >= 3].reset_index(drop=not by)
        assert_same(secretly(parties, staff, pay, [query])[0], expected)


def test_five_is_the_least_count_and_results_can_be_joined_and_sorted_again():
    def program(party, _):
        sizes = keyed(party, 0, [1] * 4 + [2] * 5 + [3] * 7).groupby("k").agg(n=("k", "size"))
        prices = party.frame(
            1,
            {"k": [1, 2.0, 3], "p": ["1", "0.10", -7]},
            {"k": mpc.Decimal(1), "p": mpc.Decimal(2)},
        )
        both = sizes.merge(prices, on="k")
        return party.reveal([sizes, both.assign(v=both["n"] * both["p"]).sort_values("v")[["v"]]])

    sizes, values = run(program)
    assert sizes == [{"k": 2, "n": 5}, {"k": 3, "n": 7}]
    assert [str(row["v"]) for row in values] == ["-49.00", "0.50"]


def test_figures_are_exact_at_the_ends_of_the_range():
    low, high = -(2**63), 2**63 - 1

    def program(party, _):
        frame = party.frame(
            0,
            {"n": [low] * 4 + [high], "m": [high - at for at in range(5)]},
            dict.fromkeys("nm", mpc.Integer()),
        )
        return party.reveal(
            frame.agg(var=("m", "var"), **{f: ("n", f) for f in ("sum", "mean", "median")})
        )

    mean = decimal.Decimal(4 * low + high) / 5
    assert run(program) == [{"var": 2.5, "sum": 4 * low + high, "mean": mean, "median": low}]


def test_cells_are_taken_as_people_have_them():
    ours = [
        {"id": " Zoe\u0308 ", "x": numpy.float32(0.1)},
        {"id": 17},
        {"id": "", "x": 1},
        {"id": "x" * 99},
    ]
    theirs = pandas.DataFrame(
        {"id": ["ZOË", 17.0, " ", pandas.NA], "y": pandas.array([1, None, 3, 4])}
    )

    def program(party, mine):
        key = {"id": mpc.Text(fold_case=True)}
        left = party.frame(0, mine, key | {"x": mpc.Decimal(1)})
        return party.reveal(
            left.merge(party.frame(1, mine, key | {"y": mpc.Integer()}))[["x", "y"]]
        )

    assert run(program, ours, theirs) == [
        {"x": decimal.Decimal("0.1"), "y": 1},
        {"x": None, "y": None},
    ]


@pytest.mark.parametrize(
    ("cell", "kind", "cause"),
    [
        (0.1 + 0.2, mpc.Decimal(2), "row 1 .* more than 2 decimal places"),
        (2.0**60, mpc.Integer(), "too large to be exact"),
        (float("inf"), mpc.Decimal(2), "row 1"),
        (128, mpc.Integer(8), "does not fit in 8 bits"),
        ("1,5", mpc.Decimal(2), "not a number"),
        ("west", mpc.Category(["east"]), '"west" is not one of the categories'),
        ("éé", mpc.Text(3), "length of 3 bytes"),
        (1, mpc.Boolean(), "not true or false"),
        ("a", mpc.Category(["a", " a"]), "none twice"),
    ],
)
def test_a_bad_cell_is_named(cell, kind, cause):
    with pytest.raises(InvalidInputError, match=cause):
        run(lambda party, _: party.reveal(party.frame(0, {"c": [None, cell]}, {"c": kind})))


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda party, a: a[keyed(party, 1, [1, 2])["k"] > 1], "other rows"),
        (
            lambda party, a: a.merge(party.frame(1, {"k": ["1"]}, {"k": mpc.Text()})),
            "do not go together",
        ),
        (lambda party, a: a.merge(a).head(), "no order"),
        (lambda party, a: a["k"] == float("nan"), "whether a value is missing"),
        (lambda party, a: a["key"], 'no column "key"'),
        (lambda party, a: a.agg(n=("k", "std")), "none of size"),
        (lambda party, a: a.groupby("k").agg(k=("k", "sum")), "two columns"),
        (lambda party, a: party.reveal(a.agg(n=("k", "sum"), min_count=1 + party.me)), "steps"),
        (lambda party, a: party.frame(1, [{"K": 1}], {"k": mpc.Integer()}), "needs one column 'k'"),
    ],
)
def test_misuse_is_named(misuse, cause):
    with pytest.raises(InvalidInputError, match=cause):
        run(lambda party, _: misuse(party, keyed(party, 0, [1, 2])))


def test_a_study_of_3000_rows_a_side_takes_few_rounds():
    names = [f"region {number}" for number in range(60)]
    staff = [{"email": f"{row}@x", "region": names[row % 60]} for row in range(3000)]
    pay = [{"email": f"{row + 600}@x", "pay": 1.5} for row in range(3000)]

    def program(party, mine):
        left = party.frame(0, mine, {"email": mpc.Text(), "region": mpc.Category(names)})
        right = party.frame(1, mine, {"email": mpc.Text(), "pay": mpc.Decimal(2)})
        groups = left.merge(right).groupby("region").agg(n=("pay", "count"), total=("pay", "sum"))
        return party.reveal(groups), party.stats["rounds"]

    groups, rounds = run(program, staff, pay)
    assert groups == [{"region": name, "n": 40, "total": 60} for name in names]
    assert rounds <= 800
