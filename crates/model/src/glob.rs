//! Patterns for names, as a shell has them for files.

/// Whether the whole of `text` fits `pattern`, in which `*` is any letters, `?` is any one, and
/// `[a-c]` is one of a set. A set that begins with `!` or `^` is any letter but those.
pub fn matches(pattern: &str, text: &str) -> bool {
    let mut pattern = pattern;
    let mut text = text;
    // What follows the latest star, and the text that this star has not taken.
    let mut after_star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            after_star = Some((rest, text));
            continue;
        }
        let Some((letter, rest_of_text)) = split_first(text) else { return pattern.is_empty() };
        if let Some(rest) = take_letter(pattern, letter) {
            pattern = rest;
            text = rest_of_text;
            continue;
        }
        let Some((rest, untaken)) = after_star else { return false };
        pattern = rest;
        text = split_first(untaken).map_or("", |(_, later)| later);
        after_star = Some((pattern, text));
    }
}

/// The rest of the pattern, if its first part stands for this letter.
fn take_letter(pattern: &str, letter: char) -> Option<&str> {
    let (first, rest) = split_first(pattern)?;
    if first == '['
        && let Some((set, after)) = rest.split_once(']')
    {
        return is_in_set(set, letter).then_some(after);
    }
    (first == '?' || first == letter).then_some(rest)
}

fn is_in_set(set: &str, letter: char) -> bool {
    if let Some(others) = set.strip_prefix(['!', '^']) {
        return !is_listed(others, letter);
    }
    is_listed(set, letter)
}

fn is_listed(mut list: &str, letter: char) -> bool {
    while let Some((first, rest)) = split_first(list) {
        let (last, rest) = rest.strip_prefix('-').and_then(split_first).unwrap_or((first, rest));
        if (first..=last).contains(&letter) {
            return true;
        }
        list = rest;
    }
    false
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut letters = text.chars();
    Some((letters.next()?, letters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_must_fit_the_whole_name() {
        let fitting = [
            ("sweep", "sweep"),
            ("sweep-*", "sweep-"),
            ("*a*b", "xaaxbb"),
            ("r?n", "rün"),
            ("run[0-9x]", "run7"),
            ("run[!0-9]", "runs"),
            ("a[b", "a[b"),
            ("[*]", "*"),
            ("*", ""),
        ];
        for (pattern, name) in fitting {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in
            [("sweep", "sweep-1"), ("*a", "ab"), ("?", ""), ("run[!0-9]", "run7"), ("", "a")]
        {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
