use std::collections::{HashMap, HashSet};

/// The files that a patch in the `apply_patch` format leaves written, each once and in order.
/// A move counts as its target, and what the patch deletes is left out.
pub fn patched_files(patch: &str) -> Vec<&str> {
    // Each written file, with the step that first wrote it.
    let mut written = HashMap::new();
    for (number, Step { gone, new }) in steps(patch).into_iter().enumerate() {
        if let Some(gone) = gone {
            written.remove(gone);
        }
        if let Some(new) = new {
            written.entry(new).or_insert(number);
        }
    }
    let mut files: Vec<&str> = written.keys().copied().collect();
    files.sort_by_key(|file| written[file]);
    files
}

/// Every file that such a patch writes, moves or deletes, each once and in order.
pub fn touched_files(patch: &str) -> Vec<&str> {
    let mut seen = HashSet::new();
    let files = steps(patch).into_iter().flat_map(|step| [step.gone, step.new]).flatten();
    files.filter(|file| seen.insert(*file)).collect()
}

/// What one marker of a patch removes and writes.
struct Step<'a> {
    gone: Option<&'a str>,
    new: Option<&'a str>,
}

fn steps(patch: &str) -> Vec<Step<'_>> {
    let (mut steps, mut updating) = (Vec::new(), None);
    for line in patch.lines() {
        // In an update, a line that starts with a space is context, whatever it looks like.
        let line = if updating.is_some() { line } else { line.trim_start() };
        let Some(marker) = line.strip_prefix("*** ") else { continue };
        let (action, path) = marker.split_once(':').unwrap_or((marker, ""));
        let path = path.trim();
        let (gone, new) = match action.trim_end() {
            "Add File" | "Update File" => (None, Some(path)),
            "Move to" if updating.is_some() => (updating, Some(path)),
            "Delete File" => (Some(path), None),
            "End Patch" => break,
            _ => continue,
        };
        updating = new.filter(|_| action.trim_end() != "Add File");
        steps.push(Step { gone, new });
    }
    steps
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_wrapper_line_ends_and_spaces_around_markers_are_tolerated() {
        let patch = "<<EOF\r\n *** Begin Patch\r\n  *** Add File: a: b \r\n+x\r\n*** End Patch \r\n\
                     *** Add File: after\r\nEOF";
        assert_eq!(patched_files(patch), ["a: b"]);
    }

    #[test]
    fn random_patches_yield_the_files_that_they_leave_and_touch() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut patch = String::from("*** Begin Patch\n");
            let (mut left, mut touched) = (BTreeSet::new(), BTreeSet::new());
            for _ in 0..random.usize(..6) {
                let [from, to] = [(); 2].map(|()| random.choice(["a", "b c", "/é"]).unwrap());
                let body =
                    "@@\n *** Add File: no\n-*** Move to: no\n *** End Patch\n*** End of File";
                let (section, written) = match random.u8(..4) {
                    0 => (format!("Add File: {from}\n+*** Add File: no"), Some(from)),
                    1 => (format!("Update File: {from}\n{body}"), Some(from)),
                    2 => (format!("Update File: {from}\n*** Move to: {to}\n{body}"), Some(to)),
                    _ => (format!("Delete File: {from}"), None),
                };
                patch += &format!("*** {section}\n");
                left.remove(from);
                left.extend(written);
                touched.extend(written.into_iter().chain([from]));
            }
            for (mut files, wanted) in
                [(patched_files(&patch), left), (touched_files(&patch), touched)]
            {
                files.sort_unstable();
                assert_eq!(files, Vec::from_iter(wanted), "{patch}");
            }
        }
    }
}
