//! The shell command in a harness's settings. Harnesses show a hook's output to the model and act
//! on its exit status, so it has no output and cannot fail, even when the program is gone.

const ENDING: &str = " >/dev/null 2>&1 || true";

pub(crate) fn command(program: &str, harness: &str, event: Option<&str>) -> String {
    let words = [program, "hook", harness].into_iter().chain(event);
    words.map(quote).collect::<Vec<_>>().join(" ") + ENDING
}

/// The program in a [`command`] for this harness, and none for any other text.
pub(crate) fn program_in(text: &str, harness: &str) -> Option<String> {
    let words = shlex::split(text.strip_suffix(ENDING)?)?;
    let program = words.first().filter(|program| program.starts_with('/'))?;
    (command(program, harness, words.get(3).map(String::as_str)) == text).then(|| program.clone())
}

/// Some harnesses expand `$NAME` in their settings before a shell sees the quotes. A library's
/// quoting does not stop that, but a break after each `$` does.
fn quote(word: &str) -> String {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''").replace('$', "$''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_of_the_users_own_is_not_ours() {
        for theirs in
            ["leftoff hook a", "/x hook b", "/x; /y hook a", "/x hook a e more", "/$x hook a"]
        {
            assert_eq!(program_in(&format!("{theirs}{ENDING}"), "a"), None, "{theirs}");
        }
        assert_eq!(program_in("/x hook a", "a"), None);
    }
}
