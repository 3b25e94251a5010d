//! A map-reduce word count, as a framework on Rota: `word_count FILE...`
//!
//! Each map counts one file into one part for each reduce, in a folder that every node can see. Each
//! reduce sums its parts. The nodes need `map` and `reduce` slots; see `docs/frameworks.md`.
//! A file may be written `NODE:PATH`, to say which node has it close by.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::Path;

use rota_client::{Ask, Client, Command, Event, Session, SessionOptions, command};

const REDUCES: usize = 3;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
type Counts = BTreeMap<String, u64>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--map", file, prefix] => map(file, prefix),
        ["--reduce", parts @ ..] => reduce(parts),
        [] => Err("usage: word_count FILE...".into()),
        files => drive(files).await,
    }
}

async fn drive(files: &[&str]) -> Outcome {
    let options = SessionOptions { name: "word-count".to_owned(), ..SessionOptions::default() };
    let mut session = Client::from_env()?.start_session(options).await?;
    let (program, scratch) =
        (std::env::current_exe()?.display().to_string(), format!("word-count-{}", session.id()));
    fs::create_dir_all(&scratch)?;

    let maps = files.iter().enumerate().map(|(number, file)| {
        let (node, path) = file.split_once(':').filter(|_| !Path::new(file).exists()).unzip();
        let words = [&program, "--map", path.unwrap_or(file), &format!("{scratch}/{number}")];
        (Ask::slot("map").prefer(node), command(words))
    });
    run_all(&mut session, maps.collect()).await?;

    let reduces = (0..REDUCES).map(|reduce| {
        let parts = (0..files.len()).map(|map| format!("{scratch}/{map}.{reduce}"));
        (
            Ask::slot("reduce"),
            command([program.clone(), "--reduce".to_owned()].into_iter().chain(parts)),
        )
    });
    let mut totals = Counts::new();
    for output in run_all(&mut session, reduces.collect()).await? {
        add(&mut totals, &String::from_utf8(output)?)?;
    }
    session.end().await?;
    fs::remove_dir_all(scratch)?;
    print(&totals)
}

/// Runs each command once to success, and returns what they printed.
async fn run_all(session: &mut Session, work: Vec<(Ask, Command)>) -> Outcome<Vec<Vec<u8>>> {
    let ids = session.ask(work.iter().map(|(ask, _)| ask.clone()));
    let (mut open, mut outputs): (HashMap<_, _>, _) = (ids.zip(work).collect(), Vec::new());
    while !open.is_empty() {
        match session.next().await? {
            Event::Granted(grant) => session.launch(grant.ask, &open[&grant.ask].1)?,
            Event::Exited(exit) if exit.failure.is_none() => {
                outputs.push(session.output(&exit).await?);
                session.release([exit.ask]);
                open.remove(&exit.ask);
            }
            Event::Exited(exit) => return Err(format!("a task failed: {exit:?}").into()),
            Event::Revoked(id, reason) => {
                if let Some((ask, command)) = open.remove(&id) {
                    eprintln!("a grant was revoked ({reason:?}); asking again");
                    open.insert(session.ask([ask.clone()]).start, (ask, command));
                }
            }
            Event::Rejected(_, error) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(outputs)
}

fn map(file: &str, prefix: &str) -> Outcome {
    let mut parts = [const { Counts::new() }; REDUCES];
    for word in String::from_utf8_lossy(&fs::read(file)?).split_ascii_whitespace() {
        let reduce = word.bytes().map(usize::from).sum::<usize>() % REDUCES;
        *parts[reduce].entry(word.to_owned()).or_default() += 1;
    }
    for (reduce, counts) in parts.iter().enumerate() {
        // A map that was revoked may still be writing, so a part appears whole or not at all.
        let draft = format!("{prefix}.draft{}", std::process::id());
        fs::write(&draft, lines(counts))?;
        fs::rename(draft, format!("{prefix}.{reduce}"))?;
    }
    Ok(())
}

fn reduce(parts: &[&str]) -> Outcome {
    let mut totals = Counts::new();
    parts.iter().try_for_each(|part| add(&mut totals, &fs::read_to_string(part)?))?;
    print(&totals)
}

fn add(totals: &mut Counts, text: &str) -> Outcome {
    for (count, word) in text.lines().filter_map(|line| line.split_once(' ')) {
        *totals.entry(word.to_owned()).or_default() += count.parse::<u64>()?;
    }
    Ok(())
}

fn lines(counts: &Counts) -> String {
    counts.iter().map(|(word, count)| format!("{count} {word}\n")).collect()
}

fn print(counts: &Counts) -> Outcome {
    Ok(std::io::stdout().write_all(lines(counts).as_bytes())?)
}
