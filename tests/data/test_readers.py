import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from foxhunt_lit import BarFiles, InputError, Synthetic
from foxhunt_lit.data.bars import iso
from tests.making import table_of

HEADER = "timestamp,open,high,low,close,volume"
ROWS = ["2024-01-02 10:00:00,10,12,9,11,100", "2024-01-02 10:01:00,11,13,10,12,200", "2024-01-02 10:02:00,12,12,8,9,50"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    Path("es.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return BarFiles(path="es.csv", **options).load()


def restamped(*stamps):
    return "\n".join([HEADER, *(f"{stamp},{row.partition(',')[2]}" for stamp, row in zip(stamps, ROWS, strict=True))])


def test_parquet_csv_and_gzip_give_the_bars_that_were_saved():
    history = Synthetic(bars=300).load()
    pq.write_table(table_of(history.symbols[0]), "a.parquet")
    pyarrow.csv.write_csv(table_of(history.symbols[0]), "a.csv")
    Path("a.csv.gz").write_bytes(gzip.compress(Path("a.csv").read_bytes()))
    for name in ("a.parquet", "a.csv", "a.csv.gz"):
        assert BarFiles(path=name, extra_features=["signal"]).load().fingerprint == history.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(HEADER, "DateTime, Open, High, Low, Close, Vol"),
        CLEAN.replace("\n", "\n\n") + ",,,,,\n",
        CLEAN.replace("timestamp", "date,time").replace("02 10", "02,10"),
        "\n".join([HEADER, *ROWS[::-1]]),
        "\n".join([HEADER, *ROWS, *ROWS[1:]]),
        restamped(*(f"2024-01-02T05:0{minute}:00-05:00" for minute in range(3))),
        *(restamped(*(f"{1704189600 + 60 * minute}{'000' * unit}" for minute in range(3))) for unit in range(4)),
    ],
)
def test_other_spellings_give_the_same_bars(text):
    assert read(text).fingerprint == read(CLEAN).fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("11,13,10", "11,9.5,10"), "es.csv, line 3: high '9.5' is below low '10'"),
        (CLEAN.replace("\n", "\n\n").replace(",9,50", ",n/a,50"), "line 7: close 'n/a' is not a usable number"),
        (CLEAN.replace(",12,200", ",,200"), "line 3: close .empty. is not a usable number"),
        (CLEAN.replace(",200", ",-1"), "line 3: volume '-1' is negative"),
        (CLEAN.replace("12,8,9", "12,0,9"), "line 4: low '0' is not above zero"),
        (CLEAN.replace(",200", ",200,7"), "line 3: 7 fields, where line 1 has 6"),
        (CLEAN.replace("10:01", "25:01"), "line 3: '2024-01-02 25:01:00' cannot be read as a time"),
        (CLEAN.replace("2024-01-02", "01/02/2024"), "line 2: .* could be day first or month first.*\n.*data.day_first"),
        (restamped(1, 2, 3), "line 2: '1' cannot be read as a time"),
        (restamped(20240228, 20240229, 20240230), "line 4: '20240230' cannot be read as a time"),
        (CLEAN.replace("10:01", "10:00"), "line 2 and es.csv, line 3: two different bars"),
        (CLEAN.replace("close", "final"), "no close column.*\n.*data.columns.close"),
        (CLEAN.replace("volume", "close"), "2 columns called close"),
        ("Dear Sir,\nthe file follows.", "does not start a table"),
        (bytes(range(256)) * 4, "is not text"),
        (CLEAN[:-22], "line 4: 1 fields"),
        (restamped(45293.5, 45294.5, 45295.5), "data.time_format=excel"),
        (
            CLEAN.replace(",", ";").replace(";200", ";1,200"),
            "line 3: '1,200' could have decimals or thousands.*\n.*data.decimal",
        ),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"PAR1 cut short", "cannot be read"),
        (HEADER + "\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_broken_file_is_refused_by_place_and_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_repairs_are_counted():
    history = read("\n".join([HEADER, ROWS[1], ROWS[0], ROWS[0], ROWS[2].replace("12,8", "7,8")]), bad_rows="drop")
    assert history.symbols[0].close.tolist() == [11, 12]
    for repair in ("dropped 1 bad rows", "sorted by time", "merged 1 repeated"):
        assert sum(repair in warning for warning in history.warnings) == 1


def test_options_name_columns_formats_and_zones():
    text = CLEAN.replace("2024-01-02", "02/01/2024").replace("close", "Last")
    history = read(text, columns={"close": "Last"}, time_format="%d/%m/%Y %H:%M:%S", timezone="America/New_York")
    assert iso(history.timeline[0]) == "2024-01-02T15:00:00+00:00"


def test_symbols_come_from_a_column_and_can_be_chosen():
    text = "\n".join([f"{HEADER},Ticker", *(f"{row},{name}" for row in ROWS for name in ("NQ", "007"))])
    assert [(bars.symbol, len(bars)) for bars in read(text).symbols] == [("007", 3), ("NQ", 3)]
    assert [bars.symbol for bars in read(text, symbol="NQ").symbols] == ["NQ"]
    with pytest.raises(InputError, match="no symbol ES"):
        read(text, symbol=["NQ", "ES"])


def test_files_that_differ_by_a_date_join_and_others_are_symbols():
    for name, rows in (
        ("BTC-2024-01", ROWS[:2]),
        ("BTC-2024-02", ROWS[2:]),
        ("ETH", ROWS),
        ("2002", ROWS),
        ("2003", ROWS),
    ):
        Path(f"{name}.csv").write_text("\n".join([HEADER, *rows]))
    expected = [("2002", 3), ("2003", 3), ("BTC", 3), ("ETH", 3)]
    for path in (".", "*.csv"):
        assert [(bars.symbol, len(bars)) for bars in BarFiles(path=path).load().symbols] == expected


def test_resampled_bars_carry_their_start():
    (bars,) = read(CLEAN, resample="2min").symbols
    assert iso(bars.time[1]) == "2024-01-02T10:02:00+00:00"
    assert [values[0] for values in (bars.open, bars.high, bars.low, bars.close, bars.volume)] == [10, 13, 9, 12, 300]


def test_a_parquet_time_that_is_missing_is_named():
    table = table_of(Synthetic(bars=3).load().symbols[0])
    pq.write_table(table.set_column(0, "timestamp", pa.array([1, None, 3], pa.timestamp("s"))), "a.parquet")
    with pytest.raises(InputError, match="row 2"):
        BarFiles(path="a.parquet").load()


def test_the_sample_series_is_the_nasdaq():
    (bars,) = BarFiles().load().symbols
    assert (len(bars), iso(bars.time[0])[:10], np.round(bars.close[-1], 2)) == (5031, "1999-01-04", 6635.28)
