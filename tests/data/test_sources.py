"""Encodings, workbooks and lists of files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars
import pytest

from foxhunt_lit import BarFiles, InputError
from foxhunt_lit.api.tables import as_path
from foxhunt_lit.experiment.config import parse_source, resolve_source
from foxhunt_lit.experiment.overrides import compose
from foxhunt_lit.hosts.job_inputs import checked_inputs
from tests.data.test_spellings import FRAME, assert_clean, in_own_folder, read  # noqa: F401
from tests.making import walk_frame

NAIVE = FRAME.tz_localize(None)


@pytest.mark.parametrize("count", [3, 2000])
@pytest.mark.parametrize(
    ("encoding", "header", "symbol"),
    [
        ("cp1252", "Datum Eröffnung Hoch Tief Schluss Stücke", "MÜV2"),
        ("cp1252", "Fecha Apertura Máximo Mínimo Último Vol.", "SAN"),
        ("cp1252", "DATA ABERTURA MÁXIMO MÍNIMO FECHAMENTO VOLUME", "PETR4"),
        ("cp1251", "Дата open high low close volume", "Сбербанк"),
        ("gbk", "日期 开盘 最高 最低 收盘 成交量", "平安银行"),
        ("cp932", "日付 始値 高値 安値 終値 出来高", "7203"),
        *(
            (name, "date open high low close volume", "Nestlé")
            for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ),
    ],
)
def test_the_usual_encodings_are_detected_however_many_digits_surround_the_letters(encoding, header, symbol, count):
    frame = walk_frame(count).round(4).set_axis(header.split()[1:], axis=1).rename_axis(header.split()[0])
    (bars,) = read(frame.assign(symbol=symbol).to_csv().encode(encoding)).symbols
    assert (bars.symbol, bars.close.tolist(), bars.volume.all()) == (symbol, frame.iloc[:, 3].tolist(), True)


def test_the_encoding_can_be_given():
    data = FRAME.assign(symbol="삼성전자").to_csv().encode("cp949")
    assert read(data, encoding="cp949").symbols[0].symbol == "삼성전자"
    with pytest.raises(InputError, match=r"not text in utf-8: line 2 .*\n.*data\.encoding"):
        read(data, encoding="utf-8")
    with pytest.raises(ValueError, match="name an encoding"):
        BarFiles(encoding="hex")


def test_polars_feather_has_its_symbols_found():
    frame = pd.concat([NAIVE.assign(code="A"), (2 * NAIVE).assign(code="B")]).reset_index()
    polars.from_pandas(frame).write_ipc("a.feather")
    assert [bars.symbol for bars in BarFiles(path="a.feather", symbol="B").load().symbols] == ["B"]


def write_workbook(name, **sheets):
    with pd.ExcelWriter(name) as workbook:
        pd.DataFrame({"Notes": ["Exported on 2024-03-01", "From a vendor"]}).to_excel(workbook, sheet_name="About")
        for sheet, frame in sheets.items():
            frame.to_excel(workbook, sheet_name=sheet, startrow=2, startcol=1)
    return name


def test_a_workbooks_table_is_found_among_notes_and_margins():
    history = BarFiles(path=write_workbook("es.xlsx", Prices=NAIVE)).load()
    assert_clean(history)
    assert (history.name, "left out the sheet 'About'" in history.warnings[0]) == ("es", True)
    with pytest.raises(InputError, match=r"es\.xlsx, row 4: high '1'"):
        BarFiles(path=write_workbook("es.xlsx", Prices=NAIVE.assign(high=1))).load()


def test_sheets_are_symbols_or_years_and_one_can_be_chosen():
    path = write_workbook("book.xlsx", **{"0700": NAIVE, "NA": 2 * NAIVE})
    assert [bars.symbol for bars in BarFiles(path=path).load().symbols] == ["0700", "NA"]
    assert_clean(BarFiles(path=path, sheet="0700").load())
    with pytest.raises(InputError, match=r"Did you mean data\.sheet=0700"):
        BarFiles(path=path, sheet=700).load()
    assert_clean(BarFiles(path=write_workbook("years.xlsx", **{"2023": NAIVE[:5], "2024": NAIVE[5:]})).load())


def test_a_ticker_that_a_workbook_stores_as_a_number_is_warned_of():
    for stored, warned in ((700, True), ("700", False)):
        frame = pd.concat([NAIVE.assign(symbol=stored), NAIVE.assign(symbol="0005")])
        wide = pd.DataFrame({stored: NAIVE["close"], "0005": NAIVE["close"]})
        for sheet in (frame, wide):
            history = BarFiles(path=write_workbook("hk.xlsx", Prices=sheet)).load()
            assert [bars.symbol for bars in history.symbols] == ["0005", "700"]
            assert any("leading zeros that the sheet shows: 700." in each for each in history.warnings) == warned


def test_a_damaged_workbook_is_refused():
    whole = Path(write_workbook("a.xlsx", Prices=NAIVE)).read_bytes()
    for damaged in (whole[:-200], b"\xd0\xcf\x11\xe0" + bytes(600)):
        with pytest.raises(InputError, match=r"a\.xlsx cannot be read"):
            read(damaged, "a.xlsx")


def test_a_list_of_files_is_read_from_a_key_an_argument_or_python(foxhunt):
    paths = ["A.csv", "my B (1).csv"]
    for name in (*paths, "C.csv"):
        FRAME.to_csv(name)
    with as_path([Path(each) for each in paths], "bars") as from_python:
        texts = [f"[{paths[0]}, {paths[1]}]", f"['{paths[0]}','{paths[1]}']", from_python]
    for text in texts:
        saved = resolve_source(parse_source(compose("backtest", [f"data.path={text}"])["data"]))
        assert saved["path"] == [str(Path(each).absolute()) for each in paths]
    assert [bars.symbol for bars in parse_source(saved).load().symbols] == ["A", "my B (1)"]
    assert list(json.loads(foxhunt("inspect", *paths, "--json")[1])["symbols"]) == ["A", "my B (1)"]
    assert "D.csv does not exist" in foxhunt("inspect", "[A.csv,D.csv]")[2]


def test_a_pod_is_sent_every_file_of_a_list(foxhunt):
    for name in ("A.csv", "B.csv"):
        walk_frame(1500).to_csv(name)
    with checked_inputs(["model=linear", "data.path=[A.csv,B.csv]"], "volume", None) as inputs:
        there = parse_source(compose("backtest", inputs.arguments[2:])["data"]).path
    assert [(path.is_absolute(), path.name) for path in there] == [(True, "A.csv"), (True, "B.csv")]


def test_inspect_shows_any_symbol_in_an_ascii_locale():
    FRAME.assign(symbol="平安").to_csv("a.csv")
    FRAME.to_csv("Nestlé.csv")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", "from foxhunt_lit.cli import main; main()", "inspect", "Nestlé.csv", "a.csv"]
    as_json, as_table = (
        subprocess.run([*command, *flags], env=ascii_only, capture_output=True, text=True, check=True).stdout
        for flags in (["--json"], [])
    )
    assert (list(json.loads(as_json)["symbols"]), "\\u5e73" in as_table) == (["Nestlé", "平安"], True)
