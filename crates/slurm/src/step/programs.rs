//! The file of `--multi-prog`, in which each line gives some ranks a command of their own.

use std::ffi::OsString;
use std::path::Path;

use rota_model::{Invalid, invalid, text};

use crate::process::read_file;

const FILE_BYTES: usize = 1 << 20;

/// Each rank's words. `words` are the file's name, and arguments for every rank.
pub(super) fn read(words: &[OsString], ranks: u32) -> Result<Vec<Vec<OsString>>, Invalid> {
    let path = Path::new(&words[0]);
    let programs = parse(&text::decode(&read_file(path, FILE_BYTES)?), ranks)
        .map_err(|cause| invalid!("{}: {cause}", path.display()))?;
    let with_shared =
        |own: Vec<String>| own.into_iter().map(OsString::from).chain(words[1..].to_vec());
    Ok(programs.into_iter().map(|own| with_shared(own).collect()).collect())
}

/// A line is ranks such as `0,2-5` or `*`, and then a command. In that, `%t` is the rank and `%o`
/// its place among the line's ranks.
fn parse(text: &str, ranks: u32) -> Result<Vec<Vec<String>>, Invalid> {
    let mut programs: Vec<Option<Vec<String>>> = vec![None; ranks as usize];
    for (line, number) in text.lines().zip(1..) {
        let bad = || invalid!("line {number}: write ranks such as 0,2-5 or *, and then a command");
        let words = shlex::split(line).ok_or_else(bad)?;
        let Some((list, command)) = words.split_first() else { continue };
        if command.is_empty() {
            return Err(bad());
        }
        let chosen: Vec<u32> = match list.as_str() {
            "*" => (0..ranks).filter(|&rank| programs[rank as usize].is_none()).collect(),
            _ => {
                let listed: rota_model::TaskSet = list.parse().map_err(|_| bad())?;
                listed.iter().take_while(|&rank| rank < ranks).collect()
            }
        };
        for (offset, rank) in chosen.into_iter().enumerate() {
            let fill = |word: &String| {
                word.replace("%t", &rank.to_string()).replace("%o", &offset.to_string())
            };
            programs[rank as usize].get_or_insert_with(|| command.iter().map(fill).collect());
        }
    }
    let whole = |(rank, program): (usize, Option<_>)| {
        program.ok_or_else(|| invalid!("no line names rank {rank}"))
    };
    programs.into_iter().enumerate().map(whole).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_gets_the_first_line_that_names_it() {
        let programs = parse("# roles\r\n1,3 work %t:%o\r\n\r\n* 'look on'\r\n", 4).unwrap();
        let lines: Vec<_> = programs.iter().map(|words| words.join("|")).collect();
        assert_eq!(lines, ["look on", "work|1:0", "look on", "work|3:1"]);
        assert_eq!(parse("0 a", 2).unwrap_err().0, "no line names rank 1");
    }
}
