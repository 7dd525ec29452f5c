"""A clean table, saved again in the ways that people and spreadsheets do, gives the same bars."""

import gzip
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foxhunt_lit import BarFiles, InputError
from foxhunt_lit.data.bars import FIELDS
from foxhunt_lit.data.readers import sources

COUNT = 12
TIMES = [datetime(2024, 2, 9, 9, 30, tzinfo=UTC) + timedelta(hours=13 * step) for step in range(COUNT)]
OPENS = 1200 + np.random.default_rng(0).integers(0, 9999, COUNT) / 100
VALUES = np.round(np.column_stack([OPENS, OPENS + 2.5, OPENS - 1.25, OPENS + 0.75, 1500 + 250 * np.arange(COUNT)]), 2)
FRAME = pd.DataFrame(VALUES, columns=FIELDS, index=pd.DatetimeIndex(TIMES, name="timestamp"))
CLEAN = FRAME.to_csv()
seeded = settings(
    derandomize=True, max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)

HEADERS = [
    ("Date", "Open", "High", "Low", "Close", "Volume"),
    ("<DATETIME>", "<O>", "<H>", "<L>", "<C>", "<VOL>"),
    ("Datum", "Eröffnung", "Hoch", "Tief", "Schluss", "Stücke"),
    ("time", "Open ($)", "High ($)", "Low ($)", "Last", "Vol."),
]
TIME_FORMS = [
    *(
        lambda time, form=form: time.strftime(form)
        for form in ("%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p")
    ),
    *(
        lambda time, form=form: time.strftime(form)
        for form in ("%Y%m%d %H%M%S", "%b %d, %Y %H:%M", "%d-%b-%y %H:%M:%S.000")
    ),
    *(lambda time, scale=scale: f"{int(time.timestamp()) * scale}" for scale in (1, 10**3, 10**6, 10**9)),
    lambda time: f"{time.timestamp():.3f}",
    lambda time: time.astimezone(timezone(timedelta(hours=5, minutes=30))).isoformat(),
    lambda time: (time + timedelta(hours=1)).strftime("%d.%m.%Y %H:%M:%S.000 GMT+0100"),
]
NUMBER_FORMS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    "${:,.2f}".format,
    "{:.5E}".format,
    lambda value: f"{value / 1000:.5f}K",
    lambda value: f"{value:.2f}".replace(".", ","),
    lambda value: f"{value:,.2f} €".translate(str.maketrans(",.", ".,")),
    lambda value: f"{value:,.2f}".replace(",", "\u00a0").replace(".", ","),
    lambda value: f"{value:,.2f}".replace(",", "'"),
]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(contents, name="bars.csv", **options):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return BarFiles(path=name, **options).load()


def assert_clean(history):
    (bars,) = history.symbols
    assert bars.time.tolist() == [int(time.timestamp()) * 10**9 for time in TIMES]
    np.testing.assert_array_equal(np.column_stack([getattr(bars, name) for name in FIELDS]), VALUES)


@st.composite
def saved_again(draw):
    pick = lambda options: draw(st.sampled_from(options))  # noqa: E731
    header, time_form, number_form = pick([*HEADERS, None]), pick(TIME_FORMS), pick(NUMBER_FORMS)
    order = draw(st.permutations(range(6))) if header else range(6)
    rows = [[time_form(time), *map(number_form, values)] for time, values in zip(TIMES, VALUES, strict=True)]
    rows = [[row[index] for index in order] for row in [*([header] if header else []), *rows[:: pick([1, -1])]]]
    separator, quote_all, ending = pick(",;\t|"), pick([False, True]), pick(["", "", "separator"])
    lines = [separator.join(f'"{cell}"' if quote_all or separator in cell else cell for cell in row) for row in rows]
    lines = [line + separator * bool(ending) for line in lines]
    lines.insert(5, pick(["", separator * 5, "# a remark", *lines[:1] * bool(header)]))
    lines = [
        *pick([[], ["Price history 2024", ""], [f"sep={separator}"]]),
        *lines,
        *pick([[], [""], ["", "Source: a vendor"]]),
    ]
    return pick(["\n", "\r\n", "\r"]).join(lines).encode(pick(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


@seeded
@given(saved_again())
def test_any_mix_of_spellings_gives_the_same_bars(contents):
    assert_clean(read(contents))


@seeded
@given(
    saved_again(),
    st.integers(0, 10**6),
    st.sampled_from([b"", b"\0", b'"', b"x", b"\n", b",", b"\xff", b"-"]),
    st.booleans(),
)
def test_a_damaged_file_gives_bars_or_a_message_and_never_a_traceback(contents, place, stray, cut_short):
    place %= len(contents)
    try:
        history = read(contents[:place] + stray + (b"" if cut_short else contents[place + 1 :]))
    except InputError as error:
        assert "bars.csv" in str(error)
    else:
        assert cut_short or len(history.timeline) == COUNT or any("footer" in each for each in history.warnings)


def zipped(**members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return packed.getvalue()


def feather():
    FRAME.reset_index().to_feather(packed := io.BytesIO())
    return packed.getvalue()


CONTAINERS = {
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "zstd": lambda: pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": lambda: zipped(bars=CLEAN),
    "zip of months": lambda: zipped(
        **{"a-2024-01": FRAME[:5].to_csv(), "a-2024-02": FRAME[5:].to_csv(), "README": "hello"}
    ),
    "parquet": FRAME.to_parquet,
    "feather": feather,
    **{
        f"json {way}": lambda way=way: FRAME.to_json(orient=way, date_format="iso")
        for way in ("split", "index", "columns", "table")
    },
    **{
        f"json {way}": lambda way=way: FRAME.reset_index().to_json(orient=way, date_format="iso")
        for way in ("records", "values")
    },
    "json lines": lambda: FRAME.reset_index().to_json(orient="records", lines=True, date_format="iso"),
    "json reply": lambda: json.dumps(
        {"status": "OK", "results": json.loads(FRAME.reset_index().to_json(orient="records", date_format="iso"))}
    ),
    "spaces": lambda: CLEAN.replace(",", "   "),
    "no index name": lambda: FRAME.rename_axis(None).to_csv(),
    "row numbers": lambda: FRAME.reset_index().to_csv(),
    "units row": lambda: CLEAN.replace("\n", "\nUTC,USD,USD,USD,USD,shares\n", 1),
    "totals": lambda: CLEAN + "Total,,,,,34500\n",
    "date and time": lambda: CLEAN.replace("timestamp", "date,time").replace(" ", ",").replace("+00:00", ""),
}


@pytest.mark.parametrize("form", CONTAINERS)
def test_every_container_gives_the_same_bars_whatever_its_name(form):
    assert_clean(read(CONTAINERS[form](), "download"))


@pytest.mark.parametrize("swap", [False, True])
def test_a_set_of_columns_for_each_ticker_gives_each_its_bars(swap):
    wide = pd.concat({"A": FRAME, "7203": 2 * FRAME[3:]}, axis=1, names=["Ticker", "Price"]).rename_axis("Date")
    wide = wide.swaplevel(axis=1) if swap else wide
    for contents in (wide.to_csv(), wide.to_parquet()):
        late, whole = read(contents).symbols
        assert (late.symbol, whole.symbol) == ("7203", "A")
        assert (late.close.tolist(), whole.close.tolist()) == ((2 * VALUES[3:, 3]).tolist(), VALUES[:, 3].tolist())


def test_a_partitioned_folder_takes_its_symbols_from_its_folders():
    frame = pd.concat([FRAME.assign(symbol=name, day=FRAME.index.day) for name in ("BTC/USD", "ES")]).reset_index()
    pq.write_to_dataset(pa.Table.from_pandas(frame), "lake", ["symbol", "day"])
    pq.write_to_dataset(pa.Table.from_pandas(frame[:COUNT].drop(columns="symbol")), "plain", ["day"])
    assert [(bars.symbol, len(bars)) for bars in BarFiles(path="lake").load().symbols] == [
        ("BTC/USD", COUNT),
        ("ES", COUNT),
    ]
    assert_clean(BarFiles(path="plain").load())


def test_what_is_truly_ambiguous_is_read_as_the_options_say():
    text = "date;open;high;low;close\n01/02/2024;1,234;1,236;1,233;1,235"
    for options, month, close in (
        ({"day_first": True, "decimal": "comma"}, 2, 1.235),
        ({"day_first": False, "decimal": "point"}, 1, 1235),
    ):
        (bars,) = read(text, **options).symbols
        assert (pd.Timestamp(bars.time[0]).month, bars.close[0]) == (month, close)
    assert pd.Timestamp(read("date,o,h,l,c\n45293.75,1,1,1,1", time_format="excel").timeline[0]) == pd.Timestamp(
        "2024-01-02 18:00"
    )


def test_missing_volume_is_zero_and_counted():
    history = read(CLEAN.replace(",1500.0", ",").replace(",1750.0", ",-"))
    assert history.symbols[0].volume[:3].tolist() == [0, 0, 2000]
    assert "line 2: no volume, taken as zero (2 such rows)" in history.warnings[0]


def test_rounding_noise_is_not_an_impossible_bar():
    assert not read("date,open,high,low,close,volume\n2024-01-02,10,10.000001,9,10.000002,1").warnings


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("order", [1, -1])
def test_local_times_across_both_clock_changes_keep_every_bar_in_order(minutes, order):
    starts = datetime(2024, 3, 10, 3, tzinfo=UTC), datetime(2024, 11, 3, 3, tzinfo=UTC)
    times = [start + timedelta(minutes=minutes * step) for start in starts for step in range(24)]
    local = [f"{time.astimezone(ZoneInfo('America/New_York')):%Y-%m-%d %H:%M}" for time in times]
    rows = [f"{time},{symbol},1,99,1,{index + 1}" for index, time in enumerate(local) for symbol in "AB"]
    for bars in read("\n".join(["time,symbol,o,h,l,c", *rows[::order]]), timezone="America/New_York").symbols:
        assert bars.time.tolist() == [int(time.timestamp()) * 10**9 for time in times]
        assert bars.close.tolist() == list(range(1, 49))


def test_a_local_time_that_the_order_cannot_place_is_not_guessed():
    text, zone = "time,o,h,l,c\n2024-11-03 01:30,1,1,1,1", {"timezone": "America/New_York"}
    with pytest.raises(InputError, match=r"line 2: .* comes twice.*\n.*data.repeated_hour"):
        read(text, **zone)
    assert [pd.Timestamp(read(text, repeated_hour=each, **zone).timeline[0]).hour for each in ("first", "second")] == [
        5,
        6,
    ]
    with pytest.raises(InputError, match="is skipped when the clocks change"):
        read(text.replace("11-03 01", "03-10 02"), **zone)


@pytest.mark.parametrize(
    "pack", [gzip.compress, lambda data: zipped(a=data), lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_an_archive_that_unpacks_past_the_limits_is_refused(pack, monkeypatch):
    monkeypatch.setattr(sources, "ALWAYS_FITS", 10**5)
    with pytest.raises(InputError, match="unpacks to over 200 times its size"):
        read(pack(b"0" * 10**6))
    monkeypatch.setattr(sources, "most_bytes", lambda: 600)
    with pytest.raises(InputError, match="quarter of this machine's memory"):
        read(pack(CLEAN.encode()))
