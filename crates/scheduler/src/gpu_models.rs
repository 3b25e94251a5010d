//! Which of a node's GPUs are of a model that a job requires.
//!
//! A node's `gpu` label is one model, or if its devices differ, each device's with commas between.
//! A requirement lists the models that will do, with `|` between.

/// Whether any device that the label describes will do.
pub(crate) fn any_suits(label: &str, required: &str) -> bool {
    required.split('|').any(|choice| choice == label) || suitable_devices(label, required) != 0
}

/// A bit for each device that will do, by its place in the label.
pub(crate) fn suitable_devices(label: &str, required: &str) -> u64 {
    let suits = |model: &str| required.split('|').any(|choice| names(choice, model));
    let devices = label.split(',').zip(0..u64::BITS);
    devices.filter(|(model, _)| suits(model)).map(|(_, place)| 1 << place).sum()
}

/// A model as its maker writes it, such as `NVIDIA A100-SXM4-40GB`, is also named by some of its
/// words in any case: `a100` or `A100-SXM4`, but not `a10`. A name with no space is an admin's own,
/// and is matched as it is.
fn names(choice: &str, model: &str) -> bool {
    if choice == model || !model.contains(' ') {
        return choice == model;
    }
    let is_break = |byte: Option<&u8>| byte.is_none_or(|byte| !byte.is_ascii_alphanumeric());
    let model = model.as_bytes();
    let is_named_from = |start: usize| {
        let mut rest = letters(&model[start..]);
        let mut end = None;
        for (_, wanted) in letters(choice.as_bytes()) {
            match rest.next() {
                Some((at, letter)) if letter == wanted => end = Some(start + at + 1),
                _ => return false,
            }
        }
        end.is_some_and(|end| is_break(model.get(end)))
    };
    (0..model.len()).any(|start| is_break(model[..start].last()) && is_named_from(start))
}

/// The letters and digits in lower case, each with its place.
fn letters(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let all = text.iter().map(u8::to_ascii_lowercase).enumerate();
    all.filter(|(_, byte)| byte.is_ascii_alphanumeric() || !byte.is_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_by_whole_words_in_any_case() {
        let label = "NVIDIA A10,NVIDIA A100-SXM4-40GB,MIG 1g.5gb,NVIDIA GeForce RTX 3090,a100-80g";
        for (required, devices) in [
            ("a10", 0b1),
            ("A100", 0b10),
            ("a100_sxm4|1g.5gb", 0b110),
            ("rtx3090", 0b1000),
            ("a100-80g", 0b10000),
            ("100", 0),
            ("", 0),
        ] {
            assert_eq!(suitable_devices(label, required), devices, "{required}");
        }
    }
}
