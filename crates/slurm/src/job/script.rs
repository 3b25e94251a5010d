//! The `#SBATCH` lines of a script.

use std::ffi::OsString;

use rota_model::job::Submission;
use rota_model::{Invalid, invalid};

use super::size::WholeNode;
use super::submission::{ScriptOutput, submission};
use crate::options::{Options, Syntax};

/// The options that `sbatch` has and the other commands that make a job do not.
pub(crate) const SBATCH_SYNTAX: Syntax =
    Syntax { with_value: &["array/a", "wrap"], switches: &["parsable", "wait/W"] };

/// For `rota submit`: the job that the script's `#SBATCH` lines describe, if it has any.
pub fn from_script(script: &[u8], words: &[OsString]) -> Result<Option<Submission>, Invalid> {
    let directives = directives(script)?;
    if directives.is_empty() {
        return Ok(None);
    }
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, directives)?;
    options.warn_of_ignored(&["wait", "parsable"]);
    if WholeNode::asked_in(&options)?.is_any() {
        return Err(invalid!(
            "#SBATCH --exclusive and --mem=0 need sbatch; see `rota slurm install`"
        ));
    }
    submission(&options, script, words.to_vec(), ScriptOutput::KeptByAgent).map(Some)
}

/// The words of the `#SBATCH` lines that come before the script's first command.
pub(crate) fn directives(script: &[u8]) -> Result<Vec<OsString>, Invalid> {
    let mut words = Vec::new();
    for (line, number) in String::from_utf8_lossy(script).lines().zip(1..) {
        let is_command = !line.trim().is_empty() && !line.trim_start().starts_with('#');
        if is_command {
            break;
        }
        if let Some(options) = line.strip_prefix("#SBATCH")
            && options.starts_with(char::is_whitespace)
        {
            let options = shlex::split(options)
                .ok_or_else(|| invalid!("line {number}: a quote is not closed"))?;
            words.extend(options.into_iter().map(OsString::from));
        }
    }
    if let Some(stray) = Options::for_job("sbatch", &SBATCH_SYNTAX, words.clone())?.words().first()
    {
        return Err(invalid!(
            "{stray:?} in an #SBATCH line is no option; put `#` before a comment"
        ));
    }
    Ok(words)
}
