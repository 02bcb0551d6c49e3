//! The settings files of `aws`, `gcloud` and `az`, which all read them with Python's `configparser`.

use std::collections::BTreeMap;
use std::path::Path;

/// A setting that is indented under `s3 =` is `s3.name`.
pub(super) type Section = BTreeMap<String, String>;

/// The section with one of these headings, if the file can be read and has one.
pub(super) fn section(file: &Path, headings: &[&str]) -> Option<Section> {
    parse(&String::from_utf8_lossy(&std::fs::read(file).ok()?), headings)
}

fn parse(text: &str, headings: &[&str]) -> Option<Section> {
    let (mut found, mut is_wanted) = (None, false);
    let mut parent: Option<(usize, String)> = None;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            // As in `[profile "two words"]`.
            let words = shlex::split(heading).unwrap_or_default().join(" ");
            (is_wanted, parent) =
                (headings.contains(&heading) || headings.contains(&&*words), None);
            if is_wanted {
                found.get_or_insert_with(Section::new);
            }
        } else if let Some(section) = found.as_mut().filter(|_| is_wanted)
            && !line.starts_with(['#', ';'])
            && let Some((name, value)) = line.split_once(['=', ':'])
        {
            let name = name.trim().to_ascii_lowercase();
            let name = match &parent {
                Some((outer, parent)) if indent > *outer => format!("{parent}.{name}"),
                _ => parent.insert((indent, name)).1.clone(),
            };
            section.extend((!value.is_empty()).then(|| (name, value.trim().into())));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let text = "\u{feff}[default]\r\nregion = no\r\n\r\n[profile  'my work'] # why\r\n  \
            Region=eu-west-1  \r\n  ; role_arn = no\r\n  s3 =\r\n    region = nested\r\n  \
            secret : a=b#c\r\n[empty]\r\n";
        let section = parse(text, &["profile my work"]).unwrap();
        let settings = Vec::from_iter(section.iter().map(|(name, value)| (&**name, &**value)));
        assert_eq!(
            settings,
            [("region", "eu-west-1"), ("s3.region", "nested"), ("secret", "a=b#c")]
        );
        assert_eq!(parse(text, &["empty"]), Some(Section::new()));
        assert_eq!(parse(text, &["my work"]), None);
    }
}
