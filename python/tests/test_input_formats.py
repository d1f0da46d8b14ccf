"""Workbooks, Parquet and compressed files, as other programs write them."""

import datetime
import gzip
import json
import subprocess
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from conftest import COMMAND
from odf import opendocument, table, text

import veilram


def run(line, **options):
    return subprocess.run(COMMAND + line.split(), capture_output=True, **options)


def refuses(line, cause):
    done = run(line)
    assert done.returncode == 2 and cause in done.stderr.decode(), done.stderr


def loaded(file, **options):
    done = run(f"table load demo/client.toml {file} --replace", **options)
    assert done.returncode == 0, done.stderr
    with veilram.Table.connect("demo/client.toml") as client:
        return {key: json.loads(value) for key, value in client.export().items()}


def total(file, *picks):
    Path("picks").write_text("".join(f"{pick}\n" for pick in picks))
    return f"mpc sum --local --min-picks 1 --column amount --picks picks --table {file}"


def workbook(rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, code in dict(formats).items():
        book.active[cell].number_format = code
    return book


def rewrite(name, old, new):
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    assert any(old in content for content in parts.values())
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, content in parts.items():
            archive.writestr(part, content.replace(old, new))


def test_a_workbook_arrives_as_it_is_seen(table_servers):
    cells = [
        (123456789012345, "General", "123456789012345"),
        (777, "General", "12345678901234567891"),
        (501, "00000", "00501"),
        (0.1 + 0.2, "General", "0.3"),
        (1200.5, '"$"#,##0.00', "$1200.50"),
        (0.075, "0.0%", "7.5%"),
        (datetime.date(2024, 2, 29), "dd/mm/yyyy", "2024-02-29"),
        (datetime.datetime(2024, 1, 5, 13, 30), "m/d/yy h:mm", "2024-01-05 13:30:00"),
        (datetime.time(8, 5), "h:mm", "08:05:00"),
        (datetime.timedelta(hours=30), "[h]:mm", "30:00:00"),
        (True, "General", "TRUE"),
        (None, "General", ""),
        ('a "b",\nc', "@", 'a "b",\nc'),
    ]
    rows = [[None, f"k{at}", cell[0], "end"] for at, cell in enumerate(cells)]
    formats = {f"C{at}": cell[1] for at, cell in enumerate(cells, 5)}
    book = workbook([[], [None, "Staff, 2024"], [], [None, "id", "cell", "last"], *rows], formats)
    book.active.merge_cells("B2:D3")
    book.create_sheet("Empty")
    book.save("book.xlsx")
    rewrite("book.xlsx", b"<v>777</v>", b"<v>12345678901234567891</v>")
    expected = [{"id": f"k{at}", "cell": cell[2], "last": "end"} for at, cell in enumerate(cells)]
    assert loaded("book.xlsx") == {row["id"]: row for row in expected}
    assert loaded("-", input=Path("book.xlsx").read_bytes()) == {row["id"]: row for row in expected}


def test_what_a_workbook_leaves_open_is_refused():
    for cells, cause in [
        (["=1+1", 2], "B2 has a formula without a result"),
        ([1.2345678901234567e19, 2], "B2 has a long number"),
        (["#DIV/0!", 2], "is not a number"),
        (["1,5", 1.234], "decimal comma"),
        (["$5", "€5"], "an earlier one in $"),
    ]:
        workbook([["name", "amount"], *(["x", cell] for cell in cells)]).save("book.xlsx")
        refuses(total("book.xlsx", 0, 1), cause)
    formats = {"A2": '"$"#,##0.00', "A3": "[$€-407]#,##0.00"}
    workbook([["amount"], [1], [2]], formats).save("book.xlsx")
    refuses(total("book.xlsx", 0, 1), "an earlier one in $")
    book = workbook([["name", "amount"], ["a", 1.234], ["b", None], [], ["c", 2]])
    book.create_sheet("Other").append(["amount"])
    book.save("book.xlsx")
    refuses(total("book.xlsx", 0), "choose one with --sheet")
    refuses(total("book.xlsx --sheet third", 0), '"Sheet", "Other"')
    assert run(total("book.xlsx --sheet sheet", 0, 1, 2, 3)).stdout == b"3.234\n"
    book.active.merge_cells("B2:B3")
    book.save("book.xlsx")
    refuses(total("book.xlsx --sheet Sheet", 0), "B2 is merged")


def test_an_opendocument_workbook_keeps_what_its_formats_add(table_servers):
    def cell(shown, **attributes):
        made = table.TableCell(**{"valuetype": "string", **attributes})
        made.addElement(text.P(text=shown))
        return made

    cells = {
        "00501": cell("00501", valuetype="float", value="501"),
        "00000": cell("00000", valuetype="float", value="0"),
        "012.345-6": cell("012.345-6", valuetype="float", value="123456"),
        "1200.50 €": cell("1.200,50 €", valuetype="currency", value="1200.5"),
        "3.125": cell("3,1", valuetype="float", value="3.125"),
        "7%": cell("7 %", valuetype="percentage", value="0.07"),
        "2024-02-29": cell("29.02.24", valuetype="date", datevalue="2024-02-29"),
        "08:05:00": cell("08:05", valuetype="time", timevalue="PT08H05M00S"),
        "a < b": cell("a < b"),
        "": table.TableCell(numbercolumnsrepeated=1000),
    }
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="One")
    for pair in [(cell("id"), cell("cell")), *((cell(f"k{key}"), it) for key, it in cells.items())]:
        sheet.addElement(row := table.TableRow())
        for one in pair:
            row.addElement(one)
    sheet.addElement(table.TableRow(numberrowsrepeated=1_000_000))
    book.spreadsheet.addElement(sheet)
    book.save("book.ods")
    assert loaded("book.ods") == {f"k{key}": {"id": f"k{key}", "cell": key} for key in cells}


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip"])
def test_parquet_keeps_every_digit(table_servers, compression):
    moment = datetime.datetime(2024, 1, 5, 13, 30, 0, 5000)
    columns = {
        "id": ([2**63 - 1], None, "9223372036854775807"),
        "amount": ([Decimal("-0.050")], None, "-0.050"),
        "whole": ([2.0], None, "2"),
        "day": ([moment.date()], None, "2024-01-05"),
        "at": ([moment], pyarrow.timestamp("ns"), "2024-01-05 13:30:00.005"),
        "utc": ([moment], pyarrow.timestamp("us", "UTC"), "2024-01-05T13:30:00.005Z"),
        "none": ([None], pyarrow.string(), ""),
    }
    arrays = {name: pyarrow.array(values, kind) for name, (values, kind, _) in columns.items()}
    pyarrow.parquet.write_table(pyarrow.table(arrays), "rows.parquet", compression=compression)
    expected = {columns["id"][2]: {name: column[2] for name, column in columns.items()}}
    assert loaded("rows.parquet") == expected
    assert loaded("-", input=Path("rows.parquet").read_bytes()) == expected


def test_every_form_of_one_table_gives_its_sum_and_none_that_is_cut_off_does():
    frame = pandas.DataFrame({"name": ["a", "b, c", "d"] * 300, "amount": [1.234, None, -7] * 300})
    frame.to_csv("t.tsv.gz", sep="\t", index=False)
    frame.to_excel("t.xlsx")
    frame.to_excel("t.ods", index=False)
    frame.to_parquet("t.parquet")
    frame.fillna(0).to_json("t.json", orient="records", indent=2)
    with pyarrow.CompressedOutputStream("t.csv.zst", "zstd") as packed:
        packed.write(frame.to_csv(index=False).encode())
    for file in "t.tsv.gz", "t.xlsx", "t.ods", "t.parquet", "t.json", "t.csv.zst":
        line = total(file, 0, 1, 899) + " --decimal point"
        assert run(line).stdout == b"-5.766\n", file
        Path(file).write_bytes(Path(file).read_bytes()[:-6])
        refuses(line, "cannot be read")


def test_limits_hold_after_unpacking():
    Path("t.csv.gz").write_bytes(gzip.compress(b"name,amount\n" + b"0" * (20 << 20), 1))
    refuses(total("t.csv.gz", 0), "8 MiB")
    Path("t.json.gz").write_bytes(gzip.compress(b'[{"amount": "' + b"0" * (20 << 20), 1))
    refuses(total("t.json.gz", 0), "8 MiB")
    workbook([["amount"], [1]]).save("book.xlsx")
    whole = bytearray(Path("book.xlsx").read_bytes())
    size = whole.rindex(b"PK\1\2") + 24
    whole[size : size + 4] = (3 << 30).to_bytes(4, "little")
    Path("book.xlsx").write_bytes(whole)
    refuses(total("book.xlsx", 0), "2 GiB")


def test_what_parquet_has_rounded_or_nested_is_refused():
    pandas.DataFrame({"amount": [1234567890123456789, None]}).to_parquet("t.parquet")
    refuses(total("t.parquet", 0), "long number")
    pandas.DataFrame({"amount": [[1, 2]]}).to_parquet("t.parquet")
    refuses(total("t.parquet", 0), "holds lists")
