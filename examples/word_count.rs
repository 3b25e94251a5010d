//! A map-reduce word count, as a framework on Rota: `word_count FILE...`
//!
//! Each map counts one file into one part for each reduce, in a folder that every node can see.
//! Each reduce sums its parts. The nodes need `map` and `reduce` slots; see `docs/frameworks.md`.
//! A file may be written `NODE:PATH`, to say which node has it close by.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::Path;

use rota_client::{Ask, AskId, Client, Code, Command, Event, Session, SessionOptions, command};

const REDUCES: usize = 3;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;
/// How often each word occurs.
type Counts = BTreeMap<String, u64>;

/// One map or reduce: the grant that it needs, and what to run on it.
struct Task {
    ask: Ask,
    command: Command,
}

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

/// The framework itself: runs the maps, then the reduces, and prints the totals.
async fn drive(files: &[&str]) -> Outcome {
    let options = SessionOptions { name: "word-count".to_owned(), ..SessionOptions::default() };
    let mut session = Client::from_env()?.start_session(options).await?;
    let program = std::env::current_exe()?.display().to_string();
    let scratch = format!("word-count-{}", session.id());
    fs::create_dir_all(&scratch)?;

    let mut maps = Vec::new();
    for (map, file) in files.iter().enumerate() {
        let (node, path) = match file.split_once(':') {
            Some((node, path)) if !Path::new(file).exists() => (Some(node), path),
            _ => (None, *file),
        };
        let words = [&program, "--map", path, &format!("{scratch}/{map}")];
        maps.push(Task { ask: Ask::slot("map").prefer(node), command: command(words) });
    }
    run_all(&mut session, maps).await?;

    let mut reduces = Vec::new();
    for reduce in 0..REDUCES {
        let mut words = vec![program.clone(), "--reduce".to_owned()];
        words.extend((0..files.len()).map(|map| format!("{scratch}/{map}.{reduce}")));
        reduces.push(Task { ask: Ask::slot("reduce"), command: command(words) });
    }
    let mut totals = Counts::new();
    for output in run_all(&mut session, reduces).await? {
        add(&mut totals, &String::from_utf8(output)?)?;
    }
    session.end().await?;
    fs::remove_dir_all(scratch)?;
    print(&totals)
}

/// Runs each task once to success, and returns what they printed.
async fn run_all(session: &mut Session, tasks: Vec<Task>) -> Outcome<Vec<Vec<u8>>> {
    let ids = session.ask(tasks.iter().map(|task| task.ask.clone()));
    let mut unfinished: HashMap<_, _> = ids.zip(tasks).collect();
    let mut outputs = Vec::new();
    while !unfinished.is_empty() {
        match session.next().await? {
            Event::Granted(grant) => session.launch(grant.ask, &unfinished[&grant.ask].command)?,
            Event::Exited(exit) if exit.failure.is_none() => {
                let output = session.output(&exit).await;
                session.release([exit.ask]);
                match output {
                    Ok(output) => {
                        outputs.push(output);
                        unfinished.remove(&exit.ask);
                    }
                    // Output is kept on the node, which may have gone since the exit.
                    Err(error) if error.code == Code::Unavailable => {
                        let cause = format!("an output was lost ({error})");
                        ask_again(session, &mut unfinished, exit.ask, &cause);
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            Event::Exited(exit) => return Err(format!("a task failed: {exit:?}").into()),
            Event::Revoked(id, reason) => {
                let cause = format!("a grant was revoked ({reason:?})");
                ask_again(session, &mut unfinished, id, &cause);
            }
            Event::Rejected(_, error) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(outputs)
}

/// Asks for a new grant for the task of the ask `id`, unless that has finished or has one already.
fn ask_again(session: &mut Session, unfinished: &mut HashMap<AskId, Task>, id: AskId, cause: &str) {
    if let Some(task) = unfinished.remove(&id) {
        eprintln!("{cause}; asking again");
        let new_id = session.ask([task.ask.clone()]).start;
        unfinished.insert(new_id, task);
    }
}

/// Counts the words of one file, into a file `PREFIX.N` for each reduce N.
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

/// Sums one part from each map, and prints the result.
fn reduce(parts: &[&str]) -> Outcome {
    let mut totals = Counts::new();
    for part in parts {
        add(&mut totals, &fs::read_to_string(part)?)?;
    }
    print(&totals)
}

/// Adds counts that [`lines`] wrote.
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
