//! Examples, and properties of parts and searches over seeded output.

use super::*;

/// As small as a window may be, so that the tests cross many.
const WINDOW_BYTES: usize = 200 << 10;

fn window(output: &[u8], start: usize, end: usize) -> Window<'_> {
    let end = end.min(output.len());
    Window { offset: start as u64, bytes: &output[start..end], is_last: end == output.len() }
}

fn text_of(part: &Part) -> String {
    let with_end = |line: &Line| line.text() + if line.is_wrapped { "" } else { "\n" };
    part.lines.iter().map(with_end).collect()
}

fn forwards(output: &[u8]) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    while parts.last().is_none_or(|last| !last.is_last) {
        let from = parts.last().map_or(0, |last| last.to);
        let start = from.saturating_sub(CONTEXT_BYTES) as usize;
        let part = Part::starting(from, &window(output, start, start + WINDOW_BYTES));
        assert!(part.is_last || part.to > from, "it is stuck at {from}");
        parts.push(part);
    }
    parts
}

fn backwards(output: &[u8]) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    let mut end = output.len();
    while end > 0 {
        let part = Part::ending(&window(output, end.saturating_sub(WINDOW_BYTES), end));
        assert!(part.from < end as u64, "it is stuck at {end}");
        end = part.from as usize;
        parts.insert(0, part);
    }
    parts
}

fn shown(output: impl AsRef<[u8]>) -> String {
    forwards(output.as_ref()).iter().map(text_of).collect()
}

/// Lines of every length, some in colour and some written over, and the text that they leave.
fn seeded_output(seed: u64) -> (Vec<u8>, String) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut output = String::new();
    let mut text = String::new();
    for number in 0..3000 {
        let repeats = if random.u8(..100) == 0 { random.usize(..3000) } else { random.usize(..9) };
        let line = match random.u8(..20) {
            0 => String::new(),
            _ => format!("line {number} {}", "aé日".repeat(repeats)),
        };
        match random.u8(..4) {
            0 => output += &format!("\x1b[1;31m{line}\x1b[0m\n"),
            1 => output += &format!("10%\r50%\r\x1b[K{line}\r\n"),
            _ => output += &format!("{line}\n"),
        }
        text += &format!("{line}\n");
    }
    (output.into_bytes(), text)
}

#[test]
fn lines_are_written_over_as_in_a_terminal() {
    for (output, text) in [
        ("", ""),
        ("10%\r100%\rdone", "done\n"),
        ("a long line\rshort\n", "shortg line\n"),
        ("a long line\r\x1b[Kshort\r\n", "short\n"),
        ("ab\x08c\td\n", "ac      d\n"),
        ("one\ntwo\n\x1b[2A\x1b[2KONE\n\x1b[1BTHREE", "ONE\ntwo\nTHREE\n"),
        ("日本語\rabc", "abc 語\n"),
        ("e\u{301}x\re\u{300}", "e\u{300}x\n"),
        ("kept\n\x1b[H\x1b[2Jfirst\x1b[H\x1b[2Jlast\n", "kept\nlast\n"),
        ("\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\\x1b[?25l\0", "link\n"),
        ("\x1b]never ended\nnext", "\nnext\n"),
    ] {
        assert_eq!(shown(output), text, "{output:?}");
    }
    assert_eq!(shown(b"a\xffb\xe6\x97"), "a\u{fffd}b\n");
}

#[test]
fn colours_are_read_in_each_of_their_forms() {
    for (codes, colour) in [
        ("31", Colour::Named(1)),
        ("1;92", Colour::Named(10)),
        ("38;5;9", Colour::Named(9)),
        ("38;5;208", Colour::Rgb(255, 135, 0)),
        ("38:5:244", Colour::Rgb(128, 128, 128)),
        ("38;2;1;2;3;48;5;31", Colour::Rgb(1, 2, 3)),
        ("38:2::1:2:3", Colour::Rgb(1, 2, 3)),
    ] {
        let runs = forwards(format!("\x1b[{codes}mx\x1b[my").as_bytes())[0].lines[0].runs();
        assert_eq!(runs[0].0.foreground, Some(colour), "{codes}");
        assert_eq!(runs[1], (Pen::default(), "y".to_owned()));
    }
}

#[test]
fn parts_join_up_in_either_direction() {
    for seed in 0..3 {
        let (output, text) = seeded_output(seed);
        for parts in [forwards(&output), backwards(&output)] {
            assert!(parts.len() > 3);
            let joined: String = parts.iter().map(text_of).collect();
            // A part may end within a line that is wrapped, which adds a line feed.
            assert!(joined.replace('\n', "") == text.replace('\n', ""), "seed {seed}");
            assert!(joined.lines().count().abs_diff(text.lines().count()) < parts.len());
        }
    }
}

#[test]
fn a_colour_and_a_progress_display_carry_over_to_the_next_part() {
    let mut output = String::new();
    for step in 0..3000 {
        output += &format!("\x1b[32m{step}: a\n{step}: b\n\x1b[2A{step}: A\n{step}: B\n");
    }
    let parts = forwards(output.as_bytes());
    assert!(parts.len() > 2);
    for line in parts.iter().flat_map(|part| &part.lines) {
        assert!(line.text().ends_with(['A', 'B']), "{}", line.text());
        assert_eq!(line.runs()[0].0.foreground, Some(Colour::Named(2)));
    }
}

#[test]
fn any_bytes_give_parts_of_a_bounded_size() {
    let pieces = b"\x1b[ \x1b[999C \x1b[60;9H \x1b[2J \x1b[J \x1b[1K \x1b[9A \n \r \t ; 9 x \xff \xe6\x97\xa5 \xcc\x81";
    let pieces: Vec<_> = pieces.split(|&byte| byte == b' ').collect();
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let output = (0..8000).flat_map(|_| pieces[random.usize(..pieces.len())]);
        let output: Vec<u8> = output.copied().collect();
        for part in forwards(&output).iter().chain(&backwards(&output)) {
            assert!(text_of(part).len() < 1 << 20, "seed {seed}");
        }
    }
}

#[test]
fn a_search_that_is_resumed_finds_each_line_once() {
    let (output, text) = seeded_output(7);
    let mut found = Vec::new();
    let mut rest = Some(0);
    while let Some(offset) = rest {
        let mut search = Search::new("9 AÉ", offset, 40);
        let window = window(&output, offset as usize, offset as usize + 30_000);
        search.feed(window.bytes);
        let has_all = window.is_last && !search.is_full();
        let (hits, next) = search.finish(has_all);
        found.extend(hits.into_iter().map(|hit| hit.before));
        rest = next;
    }
    let wanted = text.lines().filter_map(|line| Some(line.split_once("9 aé")?.0));
    assert_eq!(found, wanted.collect::<Vec<_>>());
}

#[test]
fn a_search_sees_through_colours_and_wrapping() {
    let mut search = Search::new("needle", 0, 10);
    search.feed(format!("nee\x1b[31mdle\nneedle\rhay   \n{}needle", "x".repeat(1021)).as_bytes());
    let (hits, rest) = search.finish(true);
    assert_eq!(hits.iter().map(|hit| &hit.found).collect::<Vec<_>>(), ["needle", "needle"]);
    assert_eq!(rest, None);
}
