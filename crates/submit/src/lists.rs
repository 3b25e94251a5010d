//! `--each-line`, `--each-row` and `--list-at-start`.

use std::path::{Path, PathBuf};

use rota_model::job::{Command, List, ListFormat, ListSource, Submission};
use rota_model::{ByteString, Invalid, invalid, limits};

use crate::input::read_input;
use crate::options::JobOptions;

/// What a shell leaves as it is.
const SHELL_SAFE: &str = "_-+./:,=@%";

/// The file that gives a job its tasks.
pub(crate) struct ListFile {
    path: PathBuf,
    format: ListFormat,
    is_read_at_start: bool,
}

impl ListFile {
    /// The file that the options name, if any. With `runs_in_copy`, the job's folder is sent.
    pub(crate) fn of(options: &JobOptions, runs_in_copy: bool) -> Result<Option<Self>, Invalid> {
        let (path, format) = match (&options.each_line, &options.each_row) {
            (None, None) if options.list_at_start => {
                return Err(invalid!(
                    "--list-at-start needs a list; add --each-line or --each-row"
                ));
            }
            (None, None) => return Ok(None),
            (Some(path), None) => (path.clone(), ListFormat::Lines),
            (None, Some(path)) => (path.clone(), ListFormat::Rows),
            (Some(_), Some(_)) => {
                return Err(invalid!(
                    "--each-line and --each-row both set the tasks; use only one"
                ));
            }
        };
        let obstacle = if is_a_stream(&path) {
            Some("it cannot read a pipe")
        } else if runs_in_copy && path.is_relative() {
            Some(
                "with --send each job has a copy of its own; give an absolute path that the nodes share",
            )
        } else {
            None
        };
        let is_read_at_start = match obstacle {
            None => options.list_at_start || options.prefers_list_at_start,
            Some(obstacle) if options.list_at_start => {
                return Err(invalid!("--list-at-start reads a file on a node, and {obstacle}"));
            }
            Some(_) => false,
        };
        Ok(Some(Self { path, format, is_read_at_start }))
    }

    /// Gives the job its list, or the file to read that from later.
    pub(crate) fn add_to(
        self,
        job: &mut Submission,
        cautions: &mut Vec<String>,
    ) -> Result<(), Invalid> {
        let argv = &job.command.argv;
        if !self.is_read_at_start {
            let list = self.read(argv, cautions)?;
            cautions.extend(shell_caution(&job.command, &list));
            job.list = Some(list);
            return Ok(());
        }

        // The file may be missing or stale now, which is no error.
        let as_it_is_now =
            self.path.is_file().then(|| self.read(argv, &mut Vec::new()).ok()).flatten();
        let expected_tasks = as_it_is_now.and_then(|list| list.validate().ok());
        let name = self.path.display();
        let path = std::path::absolute(&self.path)
            .map_err(|error| invalid!("cannot find {name}: {error}"))?;
        let source = ListSource { path: path.into(), format: self.format, expected_tasks };
        job.spec.list_at_start = Some(Box::new(source));
        Ok(())
    }

    fn read(&self, argv: &[ByteString], cautions: &mut Vec<String>) -> Result<List, Invalid> {
        let file = read_input(&self.path, limits::LIST_BYTES)?;
        let name = self.path.display();
        let mut own = Vec::new();
        let list =
            self.format.read(&file, argv, &mut own).map_err(|cause| invalid!("{name}: {cause}"))?;
        cautions.extend(own.iter().map(|caution| format!("{name}: {caution}")));
        Ok(list)
    }
}

fn is_a_stream(path: &Path) -> bool {
    ["-", "/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|stream| path.starts_with(stream))
}

/// A cell that is put into a line of shell is code. This says so if any cell would act as such.
fn shell_caution(command: &Command, list: &List) -> Option<String> {
    let columns = list.columns()?;
    let [shell, option, line, ..] = &command.argv[..] else { return None };
    let is_shell = shell.ends_with(b"sh") && option.starts_with(b"-") && option.ends_with(b"c");
    if !is_shell || !columns.are_used_in(line) {
        return None;
    }
    let is_safe = |letter: char| letter.is_alphanumeric() || SHELL_SAFE.contains(letter);
    let mut cells = list.entries().flat_map(|row| columns.variables(row));
    cells.any(|(_, cell)| !cell.chars().all(is_safe)).then(|| {
        "some cells hold spaces or signs that the shell would act on; in a line of shell, write \
         \"$ROTA_ROW_NAME\" in place of {name}"
            .to_owned()
    })
}
