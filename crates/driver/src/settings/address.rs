//! Store addresses that would silently become some folder, where nobody would look for the work.

use std::net::Ipv4Addr;
use std::path::Path;

use leftoff_core::Registry;

use crate::workspace::project_source;
use crate::{Error, Result};

const DOMAINS: [&str; 5] = [".com", ".org", ".net", ".io", ".dev"];

/// Refuses a path that was meant as something else. `within` is a folder of the repository.
pub(super) fn check_folder(path: &str, within: &Path) -> Result<()> {
    problem(path, || remotes(within)).map(Error::Address).map_or(Ok(()), Err)
}

fn problem(path: &str, remotes: impl FnOnce() -> Vec<String>) -> Option<String> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let scheme = first.split_once(':').map(|(scheme, _)| scheme).filter(|it| is_scheme(it));
    let is_host = || {
        !rest.is_empty() && DOMAINS.iter().any(|domain| first.ends_with(domain))
            || first.parse::<Ipv4Addr>().is_ok()
    };
    Some(match scheme {
        _ if path.contains(char::REPLACEMENT_CHARACTER) => "it is not valid UTF-8".into(),
        _ if ["", ".", "..", "~"].contains(&first) => return None,
        // The rest of the address may hold a password.
        Some(_) if path.contains("://") => "a folder's path cannot be a URL".into(),
        Some(scheme) => format!("it must start with {scheme}://"),
        _ if first.starts_with(['$', '~']) => format!("{first} was not expanded"),
        _ if first.contains(':')
            || first.trim_matches('@').contains('@')
            || first.starts_with(r"\\")
            || is_host() =>
        {
            "it names another machine, not a folder".into()
        }
        _ => {
            let name = Path::new(path.strip_prefix("git+").unwrap_or(path));
            let remote = remotes().into_iter().find(|remote| name.starts_with(remote))?;
            format!("{remote} is a git remote, not a folder; as a store it is git+{remote}")
        }
    })
}

fn is_scheme(word: &str) -> bool {
    Registry::sinks().is_ok_and(|sinks| sinks.iter().any(|sink| sink.schemes.contains(&word)))
}

fn remotes(within: &Path) -> Vec<String> {
    let folder = within.canonicalize().unwrap_or_default();
    let mut names = folder
        .ancestors()
        .find_map(|root| Some(project_source(root)?.remotes(root)))
        .unwrap_or_default();
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(path: &str) -> bool {
        problem(path, || vec!["origin".into(), "team/fork".into()]).is_some()
    }

    #[test]
    fn what_names_no_folder_is_refused() {
        let others = r"me@host:dir host:dir host:/srv/a git@example.com:a/b.git [::1]:dir drive:
            host::module me@host me@host/dir localhost:9000/bucket 10.0.0.7/share example.com/a/b
            \\server\share C:\store s3:bucket s3://bucket $HOME/store ~me/store
            origin origin/ origin/main git+origin team/fork";
        others.split_whitespace().for_each(|path| assert!(refused(path), "{path}"));
    }

    #[test]
    fn a_folder_is_taken() {
        let folders = "store .store ../store a/b:c ./origin ./host:dir /srv/me@host:dir ~ ~/origin
            originals upstream team my.store example.com @work . ..";
        folders.split_whitespace().for_each(|path| assert!(!refused(path), "{path}"));
    }
}
