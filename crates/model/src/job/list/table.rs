//! Reading a table as spreadsheets save it, with any separator, and perhaps a title above its header.
//!
//! The header is the row that has the most of the columns that the command names. If it names none,
//! that is the first row with several cells.

use std::cmp::Reverse;

use encoding_rs::WINDOWS_1252;

use super::columns::{Columns, is_storable, row_of};
use super::entries::List;
use super::placeholders::braced_in;
use super::rows::{Row, Rows};
use crate::{ByteString, Invalid, invalid, text};

/// The last stands for a table of one column.
const SEPARATORS: [Option<char>; 5] = [Some(','), Some('\t'), Some(';'), Some('|'), None];
/// How many rows are looked at to find the separator and the header.
const ROWS_SAMPLED: usize = 200;
/// How the files of Excel and LibreOffice begin: as a zip archive, or as a compound document.
const WORKBOOK_MARKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];
/// What people call the row of sums at the foot of a sheet.
const TOTAL_LABELS: [&str; 4] = ["total", "totals", "sum", "grand total"];

/// One way to read a table. Of two, the greater is the likelier.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reading {
    /// How many of the command's placeholders the header has.
    named: usize,
    /// How many rows have the header's width, with the header. It is zero for one column.
    fitting: usize,
    width: usize,
    rows_above: Reverse<usize>,
    /// Its place in [`SEPARATORS`].
    separator: Reverse<usize>,
}

/// The table's rows, for a command with these arguments. What was passed over, or is probably a
/// mistake, goes in `cautions`.
pub(super) fn read(
    file: &[u8],
    argv: &[ByteString],
    cautions: &mut Vec<String>,
) -> Result<List, Invalid> {
    let text = decode(file, cautions)?;
    let reading = likeliest_reading(&text, &braced_in(argv))?;
    let mut rows = Rows::new(&text, SEPARATORS[reading.separator.0]).skip(reading.rows_above.0);
    let header = rows.next().expect("the header was found before")?;
    if reading.rows_above.0 > 0 {
        let line = header.line;
        cautions
            .push(format!("line {line} is taken for the header, and what is above it is left out"));
    }
    let names = &header.cells[..header.width()];
    check_cells(&header, &header)?;
    let columns = Columns::new(names.to_vec());
    columns.check(argv)?;

    let mut entries = Vec::new();
    let mut last_row = None;
    for row in rows {
        let row = row?;
        check_cells(&row, &header)?;
        let cells = &row.cells[..names.len()];
        if cells == names {
            return Err(invalid!("line {} repeats the header; remove it", row.line));
        }
        entries.push(row_of(cells));
        last_row = Some(row);
    }
    let Some(last_row) = last_row else {
        return Err(invalid!("the table has a header and no rows; it needs one row for each task"));
    };
    cautions.extend(total_caution(&last_row));
    Ok(List::of(Some(&columns), entries))
}

/// Warns of a last row that looks like the sheet's totals. The row is kept, since it may be data.
fn total_caution(last_row: &Row) -> Option<String> {
    let label = last_row.cells.iter().find(|cell| !cell.is_empty())?;
    if !TOTAL_LABELS.iter().any(|total| label.eq_ignore_ascii_case(total)) {
        return None;
    }
    let line = last_row.line;
    Some(format!(
        "line {line} begins with {label:?}, and becomes a task like any other row; remove it if it holds totals"
    ))
}

fn decode(file: &[u8], cautions: &mut Vec<String>) -> Result<String, Invalid> {
    if WORKBOOK_MARKS.iter().any(|mark| file.starts_with(mark)) {
        return Err(invalid!("it is a workbook, and not text; save the sheet as CSV"));
    }
    let bytes = text::normalise(file);
    if bytes.contains(&0) {
        return Err(invalid!("it holds NUL bytes, so it is not text; save it as CSV in UTF-8"));
    }
    let text = String::from_utf8(bytes).unwrap_or_else(|error| {
        cautions.push("it is not UTF-8, and is read as Windows-1252".to_owned());
        WINDOWS_1252.decode(error.as_bytes()).0.into_owned()
    });
    // Excel's first line "sep=;" only says what is found out anyway. A blank keeps the lines' numbers.
    match text.split_once('\n') {
        Some((first, rest)) if first.starts_with("sep=") => Ok(format!("\n{rest}")),
        _ => Ok(text),
    }
}

fn likeliest_reading(text: &str, wanted: &[&str]) -> Result<Reading, Invalid> {
    let mut readings = Vec::new();
    let mut first_error = None;
    for (place, separator) in SEPARATORS.into_iter().enumerate() {
        let mut sample = Vec::new();
        for row in Rows::new(text, separator).take(ROWS_SAMPLED) {
            match row {
                Ok(row) => sample.push(row),
                Err(invalid) => first_error = first_error.or(Some(invalid)),
            }
        }
        let headers = 0..sample.len();
        readings.extend(headers.filter_map(|header| weigh(&sample, header, place, wanted)));
    }
    let empty = || invalid!("the table is empty; it needs a header, and one row for each task");
    readings.into_iter().max().ok_or_else(|| first_error.unwrap_or_else(empty))
}

/// The reading in which this row is the header, unless it cannot be.
fn weigh(sample: &[Row], rows_above: usize, separator: usize, wanted: &[&str]) -> Option<Reading> {
    let (above, from_header) = sample.split_at(rows_above);
    let header = &from_header[0];
    let width = header.width();
    let columns = Columns::new(header.cells[..width].to_vec());
    let named = wanted.iter().filter(|name| columns.has(name)).count();
    let fitting = match SEPARATORS[separator] {
        Some(_) if header.cells.len() == 1 => return None,
        Some(_) => from_header.iter().filter(|row| row.fits(width)).count(),
        None => 0,
    };

    let is_a_title = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count() == 1;
    let heads_most_rows = fitting > 1 && fitting * 2 > from_header.len();
    let follows_a_title = heads_most_rows && !is_a_title(header) && above.iter().all(is_a_title);
    let reading = Reading {
        named,
        fitting,
        width,
        rows_above: Reverse(rows_above),
        separator: Reverse(separator),
    };
    (named > 0 || above.is_empty() || follows_a_title).then_some(reading)
}

fn check_cells(row: &Row, header: &Row) -> Result<(), Invalid> {
    let line = row.line;
    let width = header.width();
    if !row.cells.iter().all(|cell| is_storable(cell)) {
        return Err(invalid!("line {line} holds a control character; remove it"));
    }
    if row.fits(width) {
        return Ok(());
    }
    let (count, advice) = if row.width() > width {
        (
            row.width(),
            "name every column, remove any title, and quote a cell that holds the separator",
        )
    } else {
        (row.cells.len(), "fill the row, or remove it")
    };
    Err(invalid!(
        "line {line} has {count} cell(s), and the header on line {} has {width}; {advice}",
        header.line
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments of each task, or the refusal.
    fn tasks(file: impl AsRef<[u8]>, words: &[&str]) -> Result<Vec<Vec<String>>, String> {
        let argv: Vec<ByteString> = words.iter().map(|&word| word.into()).collect();
        let list = read(file.as_ref(), &argv, &mut Vec::new()).map_err(|Invalid(cause)| cause)?;
        let columns = list.columns().unwrap();
        let as_text = |word: &ByteString| String::from_utf8(word.to_vec()).unwrap();
        Ok(list
            .entries()
            .map(|row| columns.fill(&argv, row).iter().map(as_text).collect())
            .collect())
    }

    #[test]
    fn every_way_to_save_a_sheet_gives_the_same_tasks() {
        let saved = [
            "id,dose\n007,\"1,5\"\né,2\n",
            "\u{feff}id;dose\r\n007;1,5\r\n;\r\né;2\r\n\r\n",
            "ID\tDose\t\n007\t1,5\t\né\t2\t",
            "id | dose\n007 | 1,5\né | 2\n",
            "sep=;\n\"id\";\"dose\"\n\"007\";\"1,5\"\n\"é\";\"2\"\n",
            "Samples of March\n\nid,dose\n007, \"1,5\"\né, 2\n",
            "Samples of March;\nid;dose\n007;1,5\né;2\n",
        ];
        for file in saved {
            let filled = tasks(file, &["{id}", "-d{dose}"]);
            assert_eq!(filled.unwrap(), [["007", "-d1,5"], ["é", "-d2"]], "{file:?}");

            // A script that reads its variables gives no hint of which row is the header.
            let list = read(file.as_bytes(), &[], &mut Vec::new()).unwrap();
            let variables = list.columns().unwrap().variables(list.entries().next().unwrap());
            let expected = [("ROTA_ROW_ID", "007"), ("ROTA_ROW_DOSE", "1,5")];
            assert_eq!(
                variables,
                expected.map(|(name, cell)| (name.into(), cell.into())),
                "{file:?}"
            );
        }
        assert_eq!(tasks(b"id,dose\n\xe9,2\n", &["{id}"]).unwrap(), [["é"]]);
    }

    #[test]
    fn the_header_is_found_by_the_columns_that_the_command_names() {
        let sequencer = "[Header],\nDate,2026-03-01\n,\n[Data],\nSample_ID,Lane\nA,1\n";
        assert_eq!(tasks(sequencer, &["{sample_id}"]).unwrap(), [["A"]]);
        assert_eq!(tasks("Sample\nsample,lane\nA,1\n", &["{sample}"]).unwrap(), [["A"]]);
        assert_eq!(tasks("Sample,\nsample,lane\nA,1\n", &["{sample}"]).unwrap(), [["A"]]);
        assert_eq!(
            tasks("People\nname\nLee, A\nKim\n", &["{name}"]).unwrap(),
            [["Lee, A"], ["Kim"]]
        );
        assert_eq!(tasks("Sample ID,x\nA,1\n", &["{Sample ID}{sample-id}"]).unwrap(), [["AA"]]);
    }

    #[test]
    fn a_last_row_of_totals_is_kept_with_a_caution() {
        for (file, caution) in [
            ("id,reads\nA,1\nTotal,1\n", Some("line 3 begins with \"Total\"")),
            ("id;reads\nA;1\n\n; GRAND TOTAL\n;\n", Some("line 4 begins with \"GRAND TOTAL\"")),
            ("id\nA\nsum", Some("line 3 begins with \"sum\"")),
            ("id,reads\nTotal,1\nA,1\n", None),
            ("id,reads\nA,1\nTotal RNA,1\n", None),
            ("id,kind\nA,x\nB,total\n", None),
        ] {
            let mut cautions = Vec::new();
            let list = read(file.as_bytes(), &["{id}".into()], &mut cautions).unwrap();
            assert_eq!(list.entries().count(), 2, "{file:?}");
            let said = cautions.first().and_then(|text| text.split(',').next());
            assert_eq!(said, caution, "{file:?}");
        }
    }

    #[test]
    fn cells_stay_text() {
        let file = "a,b\n\"{b} $(x) \"\"q\"\"\n \",1e3\n";
        let words = ["{a}", "{b}", "${a}", "{{b}}", "{}", "{print $1}", "{\"k\":{b}}"];
        let filled = ["{b} $(x) \"q\"\n ", "1e3", "${a}", "{b}", "{}", "{print $1}", "{\"k\":1e3}"];
        assert_eq!(tasks(file, &words).unwrap(), [filled]);
    }

    #[test]
    fn a_table_that_cannot_be_read_names_the_cause() {
        let refused = [
            ("", "is empty"),
            ("a,b\n", "no rows"),
            ("x,b\n1,2\n", "{a} is not a column: the header has \"x\", \"b\""),
            ("a,a\n1,2\n", "several columns"),
            ("a,b\n1,2\n3\n", "line 3 has 1 cell(s)"),
            ("a,b\n\"1\n1\",2\n3,4,5\n", "line 4 has 3 cell(s)"),
            ("a,b\n1,\"2\n3,4\n5,\"6\"\n", "line 2 has a quote"),
            ("a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
            ("PK\x03\x04", "workbook"),
        ];
        for (file, cause) in refused {
            let refusal = tasks(file, &["{a}"]).unwrap_err();
            assert!(refusal.contains(cause), "{file:?}: {refusal}");
        }
    }

    #[test]
    fn whatever_is_quoted_comes_back_and_nothing_panics() {
        let letters = [',', ';', '\t', '|', '"', '\n', ' ', 'é', '{', '}', '$', 'a'];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let separator = SEPARATORS[random.usize(..4)].unwrap();
            let mut noise = |most| -> String {
                (0..random.usize(1..most)).map(|_| letters[random.usize(..letters.len())]).collect()
            };
            let rows: Vec<Vec<String>> = (0..4).map(|_| vec![noise(6), noise(6)]).collect();
            let mut file = format!("one{separator}two\n");
            for row in &rows {
                let [one, two] = [&row[0], &row[1]].map(|cell| cell.replace('"', "\"\""));
                file += &format!("\"{one}\"{separator}\"{two}\"\n");
            }
            assert_eq!(tasks(&file, &["{one}", "{two}"]), Ok(rows), "seed {seed}");
            drop(tasks(noise(40), &[&noise(10)]));
        }
    }
}
